// The listener's and the client's side of the handshake.
#include "handshake.hpp"

#include <cstring>

namespace m3d::tcp {
namespace {

/// The unfinished handshakes that are kept besides the ranks' own. Beyond that the oldest is dropped, so idle
/// connections cannot use up the descriptors. A rank that is dropped reconnects.
constexpr std::size_t most_unauthenticated = 64;

void derive_keys(Socket& socket, bool listens, const std::string& secret, const std::string& listener_nonce,
                 const std::string& client_nonce) {
  const auto key = [&](bool of_listener) {
    return hmac(secret, concat(of_listener ? "listener " : "client ", listener_nonce, client_nonce));
  };
  socket.authenticate(key(listens), key(!listens));
}

}  // namespace

int Listener::listen(const std::string& address, int port) {
  int error = 0;
  if (Socket socket = Socket::listen(address, port, error)) sockets_.push_back(std::move(socket));
  return error;
}

void Listener::close() {
  sockets_.clear();
  pending_.clear();
}

std::vector<Listener::Arrival> Listener::poll(std::vector<pollfd>& others) {
  std::vector<pollfd> watched = others;
  for (const Pending& pending : pending_) watched.push_back({pending.socket.descriptor(), POLLIN, 0});
  for (const Socket& socket : sockets_) watched.push_back({socket.descriptor(), POLLIN, 0});
  std::vector<Arrival> arrivals;
  if (::poll(watched.data(), watched.size(), collectives::Deadline::tick.count()) <= 0) return arrivals;
  auto entry = watched.begin();
  for (pollfd& other : others) other = *entry++;
  for (auto pending = pending_.begin(); pending != pending_.end(); ++entry)
    pending =
        entry->revents == 0 || read_from(*pending, arrivals) ? std::next(pending) : pending_.erase(pending);
  for (const Socket& socket : sockets_) {
    if ((entry++)->revents != 0) accept(socket);
  }
  return arrivals;
}

void Listener::accept(const Socket& listening) {
  int error = 0;
  Socket socket = listening.accept(error);
  const bool full = error == EMFILE || error == ENFILE;
  if (full && pending_.empty())
    throw failure("a rank cannot take another connection (", std::strerror(error), "); raise ulimit -n");
  if (full || (socket && pending_.size() >= expected_ + most_unauthenticated)) pending_.pop_front();
  if (!socket) return;
  pending_.push_back({std::move(socket), random_name()});
  pending_.back().socket.write({Frame::Kind::challenge, 0, 0, pending_.back().nonce + secret_.name});
}

bool Listener::read_from(Pending& pending, std::vector<Arrival>& arrivals) {
  Frame frame;
  const Socket::Read result = pending.socket.read(frame);
  if (result == Socket::Read::forged) {
    pending.socket.authenticate("", "");  // An unauthenticated peer gets no HMAC to test guesses against.
    pending.socket.write({Frame::Kind::ack});
  }
  if (result != Socket::Read::frame) return result == Socket::Read::incomplete;
  if (!pending.nonce.empty()) {
    derive_keys(pending.socket, true, secret_.key, std::exchange(pending.nonce, {}), frame.text);
    return frame.kind == Frame::Kind::challenge && frame.text.size() == name_length;
  }
  if (frame.kind == Frame::Kind::hello) {
    pending.socket.write({Frame::Kind::ack});
    arrivals.push_back({std::move(pending.socket), std::move(frame)});
  }
  return false;
}

Handshake handshake(Socket& socket, const Frame& hello,
                    const std::function<std::string(const std::string& name)>& find_key,
                    const std::function<bool()>& give_up) {
  Frame frame;
  if (socket.await(frame, give_up) != Socket::Read::frame || frame.kind != Frame::Kind::challenge ||
      frame.text.size() < name_length) {
    return Handshake::broken;
  }
  const std::string secret = find_key(frame.text.substr(name_length));
  const std::string nonce = random_name();
  socket.write({Frame::Kind::challenge, 0, 0, nonce});
  derive_keys(socket, false, secret, frame.text.substr(0, name_length), nonce);
  socket.write(hello);
  const Socket::Read result = socket.await(frame, give_up);
  if (result == Socket::Read::forged) return Handshake::refused;
  return result == Socket::Read::frame && frame.kind == Frame::Kind::ack ? Handshake::accepted
                                                                         : Handshake::broken;
}

}  // namespace m3d::tcp
