// A rank's connection to the store. It stays open, so that an abort reaches every rank. See rendezvous.hpp.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>

#include "store.hpp"

namespace m3d::tcp {

class Connection {
 public:
  /// On rank 0 it starts the store.
  Connection(const Rendezvous& rendezvous, const m3d_job& job);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { socket_.shut_down(); }

  /// Waits until all ranks have joined, and returns an address of this one that they can reach.
  std::string join();
  /// Sends a short message to another rank, through the store.
  void send(int32_t to, int32_t group, const std::string& text);
  std::string receive(int32_t from, int32_t group);
  /// Raises the abort flag on all ranks.
  void abort(m3d_status status, const std::string& reason);
  /// The error of a broken connection to `other`. If the store soon reports an abort, it throws that instead.
  Error lost(int32_t other, const std::string& cause);
  /// Waits until no rank needs this one's connections.
  void leave();

  const collectives::AbortFlag& abort_flag() const { return abort_flag_; }
  const Secret& secret() const { return secret_; }
  double timeout() const { return timeout_; }

 private:
  void connect_to_store(bool first_on_node);
  void read_frames();
  void write(const Frame& frame);
  /// Waits until `done`, or until the store's last frame. Returns false on a timeout.
  bool await(
      double seconds, const std::function<bool()>& done = [] { return false; });

  Rendezvous rendezvous_;
  int32_t rank_;
  double timeout_;
  std::unique_ptr<Store> store_;
  Secret secret_;
  Socket socket_;
  collectives::AbortFlag abort_flag_;
  std::mutex writing_;

  std::mutex mutex_;
  std::condition_variable received_;
  std::string address_;
  std::map<std::pair<int32_t, int32_t>, std::string> messages_;  ///< By sender and group.
  bool over_ = false;
  std::jthread thread_;  ///< Last, so that it ends first.
};

/// Connects the members of a process group, and returns an authenticated socket for each. This member's own
/// is closed. Each listens on `address` until the later members have connected, and connects to the earlier
/// ones.
std::vector<Socket> connect_full_mesh(Connection& connection, const std::string& address, int32_t id,
                                      std::span<const int32_t> ranks, int member);

}  // namespace m3d::tcp
