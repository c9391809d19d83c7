// How both ends of a connection prove that they know the secret, without sending it.
//
//   listener -> client    challenge: a nonce, and the secret's name
//   client -> listener    challenge: a nonce
//   client -> listener    hello
//   listener -> client    ack
//
// Each direction's key is an HMAC of both nonces under the secret, and authenticates every frame from the
// hello on. So a recorded or reflected frame is worthless, and whoever relays a connection cannot add to it.
#pragma once

#include <poll.h>

#include <list>

#include "secret.hpp"
#include "socket.hpp"

namespace m3d::tcp {

/// Takes connections, and hands over those that prove the secret. It never waits for any one of them.
class Listener {
 public:
  struct Arrival {
    Socket socket;
    Frame hello;
  };

  /// Borrows the secret. `expected` clients may all connect at once.
  Listener(const Secret& secret, std::size_t expected) : secret_(secret), expected_(expected) {}

  /// Adds a numeric address. Returns 0, or the errno.
  int listen(const std::string& address, int port);
  int port() const { return sockets_.front().port(); }
  /// Waits up to a tick for its own connections and for `others`, whose `revents` it sets.
  std::vector<Arrival> poll(std::vector<pollfd>& others);
  /// Stops listening, and drops the connections that are not authenticated yet.
  void close();

 private:
  struct Pending {
    Socket socket;
    std::string nonce;  ///< The listener's. Empty once the client's has arrived.
  };

  void accept(const Socket& listening);
  /// Returns whether the handshake goes on.
  bool read_from(Pending& pending, std::vector<Arrival>& arrivals);

  const Secret& secret_;
  std::size_t expected_;
  std::vector<Socket> sockets_;
  std::list<Pending> pending_;  ///< The oldest first.
};

enum class Handshake {
  accepted,
  refused,  ///< The ends have different secrets.
  broken    ///< It is worth another try.
};

/// The client's side. `find_key` gets the name that the listener gives its secret.
Handshake handshake(Socket& socket, const Frame& hello,
                    const std::function<std::string(const std::string& name)>& find_key,
                    const std::function<bool()>& give_up);

}  // namespace m3d::tcp
