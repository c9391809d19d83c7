// The store: the rendezvous server, a thread of rank 0 to which every rank connects. See rendezvous.hpp.
#pragma once

#include <list>
#include <set>
#include <thread>

#include "handshake.hpp"
#include "rendezvous.hpp"

namespace m3d::tcp {

/// Admits the ranks, relays their messages, and tells all when one aborts or disconnects. Its port and
/// the secret's file are there only until all ranks have joined.
class Store {
 public:
  Store(const Rendezvous& rendezvous, int ranks, double timeout);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  const Secret& secret() const { return secret_; }
  /// A numeric address that it listens on.
  const std::string& address() const { return address_; }

 private:
  struct Client {
    Socket socket;
    int32_t rank;
    bool leaving = false;
  };

  void listen();
  void listen_on_requested_addresses();
  void serve(const std::stop_token& stop);
  /// Returns false if the client has disconnected.
  bool read_from(Client& client);
  void handle(Client& client, const Frame& frame);
  void admit(Listener::Arrival arrival);
  void announce_ready();
  void broadcast(const Frame& frame);
  void abort_job(m3d_status status, const std::string& reason);

  Rendezvous rendezvous_;
  double timeout_;
  Secret secret_;
  PrivateFile secret_file_;
  Listener listener_;
  std::string address_;
  std::set<std::string> tried_;  ///< The addresses that ranks have asked it to listen on.
  std::list<Client> clients_;
  std::vector<Client*> ranks_;
  std::size_t joined_ = 0;
  std::size_t leaving_ = 0;
  Frame abort_frame_{Frame::Kind::abort};  ///< The first, which later clients get too.
  std::jthread thread_;                    ///< Last, so that it ends first.
};

/// Asks the store to listen on the addresses by which this node knows rank 0's, for as long as the result
/// lives. A node's own name often resolves to loopback there, so rank 0 cannot tell what the others use.
PrivateFile request_addresses(const Rendezvous& rendezvous);

}  // namespace m3d::tcp
