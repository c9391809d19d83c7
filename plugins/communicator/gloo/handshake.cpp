#include "handshake.hpp"

#include <algorithm>
#include <cstring>

namespace m3d::tcp {
namespace {

/// The unfinished handshakes that are kept besides the ranks' own. Beyond that the oldest is dropped, so
/// silent strangers cannot use up the descriptors. A rank that is dropped calls again.
constexpr std::size_t most_strangers = 64;

void derive_keys(Socket& socket, bool listens, const std::string& secret, const std::string& listener_nonce,
                 const std::string& caller_nonce) {
  const auto key = [&](bool of_listener) {
    return hmac(secret, concat(of_listener ? "listener " : "caller ", listener_nonce, caller_nonce));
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
  callers_.clear();
}

std::vector<Listener::Arrival> Listener::poll(std::vector<pollfd>& others) {
  std::vector<pollfd> watched = others;
  for (const Caller& caller : callers_) watched.push_back({caller.socket.descriptor(), POLLIN, 0});
  for (const Socket& socket : sockets_) watched.push_back({socket.descriptor(), POLLIN, 0});
  std::vector<Arrival> arrivals;
  if (::poll(watched.data(), watched.size(), exchange::Deadline::tick.count()) <= 0) return arrivals;
  auto entry = watched.begin();
  for (pollfd& other : others) other = *entry++;
  for (auto caller = callers_.begin(); caller != callers_.end(); ++entry)
    caller = entry->revents == 0 || hear(*caller, arrivals) ? std::next(caller) : callers_.erase(caller);
  for (const Socket& socket : sockets_) {
    if ((entry++)->revents != 0) accept(socket);
  }
  return arrivals;
}

void Listener::accept(const Socket& listening) {
  int error = 0;
  Socket socket = listening.accept(error);
  const bool full = error == EMFILE || error == ENFILE;
  if (full && callers_.empty())
    throw failure("a rank cannot take another connection (", std::strerror(error), "); raise ulimit -n");
  if (full || (socket && callers_.size() >= expected_ + most_strangers)) callers_.pop_front();
  if (!socket) return;
  callers_.push_back({std::move(socket), random_name()});
  callers_.back().socket.write({Frame::Kind::challenge, 0, 0, callers_.back().nonce + secret_.name});
}

bool Listener::hear(Caller& caller, std::vector<Arrival>& arrivals) {
  Frame frame;
  const Socket::Read result = caller.socket.read(frame);
  if (result == Socket::Read::forged) {
    caller.socket.authenticate("", "");  // A stranger gets no HMAC to test guesses against.
    caller.socket.write({Frame::Kind::verdict});
  }
  if (result != Socket::Read::frame) return result == Socket::Read::incomplete;
  if (!caller.nonce.empty()) {
    derive_keys(caller.socket, true, secret_.key, std::exchange(caller.nonce, {}), frame.text);
    return frame.kind == Frame::Kind::challenge && frame.text.size() == name_length;
  }
  if (frame.kind == Frame::Kind::hello) {
    caller.socket.write({Frame::Kind::verdict});
    arrivals.push_back({std::move(caller.socket), std::move(frame)});
  }
  return false;
}

Handshake shake_hands(Socket& socket, const Frame& hello,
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
  return result == Socket::Read::frame && frame.kind == Frame::Kind::verdict ? Handshake::accepted
                                                                             : Handshake::broken;
}

}  // namespace m3d::tcp
