// The thread of rank 0 that every rank connects to, rank 0 included.
#pragma once

#include <list>
#include <set>
#include <thread>

#include "handshake.hpp"
#include "venue.hpp"

namespace m3d::tcp {

/// Lets the ranks in, passes their mail on, and tells all when one fails or disappears. Its port and
/// the secret's file are there only until all ranks have joined.
class Hub {
 public:
  Hub(const Venue& venue, int ranks, double timeout);
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub();

  const Secret& secret() const { return secret_; }
  /// A numeric address that it listens on.
  const std::string& address() const { return address_; }

 private:
  struct Guest {
    Socket socket;
    int32_t rank;
    bool leaving = false;
  };

  void listen();
  void listen_where_ranks_call();
  void serve();
  /// Returns false if the guest is gone.
  bool hear(Guest& guest);
  void handle(Guest& guest, const Frame& frame);
  void admit(Listener::Arrival arrival);
  void welcome();
  void broadcast(const Frame& frame);
  void raise(m3d_status status, const std::string& reason);

  Venue venue_;
  double timeout_;
  Secret secret_;
  PrivateFile secret_file_;
  Listener listener_;
  std::string address_;
  std::set<std::string> tried_;  ///< The addresses that ranks have asked it to listen on.
  std::list<Guest> guests_;
  std::vector<Guest*> ranks_;
  std::size_t admitted_ = 0;
  std::size_t leaving_ = 0;
  Frame alarm_{Frame::Kind::alarm};  ///< The first, which latecomers get too.
  std::atomic<bool> closing_ = false;
  std::thread thread_;
};

/// Asks the hub to listen on the addresses by which this node knows rank 0's, for as long as the result
/// lives. A node's own name often resolves to loopback there, so rank 0 cannot tell what the others call.
PrivateFile request_addresses(const Venue& venue);

}  // namespace m3d::tcp
