// Name resolution, sockets and the frames' encoding.
#include "socket.hpp"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "secret.hpp"

namespace m3d::tcp {
namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;
using Header =
    std::array<int32_t, 4>;  // Kind, rank, number and the text's length. The text and a tag follow.

constexpr int32_t longest_text = 1 << 16;

Addresses look_up(const std::string& host, int port, std::string& error) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const char* name = host == "localhost" || host == "0.0.0.0" ? "127.0.0.1"
                     : host == "::"                           ? "::1"
                                                              : host.c_str();
  const int code = getaddrinfo(name, concat(port).c_str(), &hints, &found);
  if (code != 0) error = gai_strerror(code);
  return {found, freeaddrinfo};
}

std::pair<std::string, int> own_end(int descriptor) {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  getsockname(descriptor, own, &size);
  return numeric_address(own, size);
}

template <class Value>
void set(const Socket& socket, int level, int option, const Value& value) {
  setsockopt(socket.descriptor(), level, option, &value, sizeof(value));
}

Socket prepared(int descriptor) {
  Socket socket(descriptor);
  set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set(socket, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = 3});  // It bounds connecting too.
  return socket;
}

}  // namespace

std::pair<std::string, int> numeric_address(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{'0'};
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), std::stoi(port.data())};
}

bool is_loopback(const std::string& address) { return address == "::1" || address.starts_with("127."); }

std::vector<std::string> resolve(const std::string& host, std::string& error) {
  std::vector<std::string> all;
  const Addresses addresses = look_up(host, 0, error);
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    std::string text = numeric_address(address->ai_addr, address->ai_addrlen).first;
    if (std::ranges::find(all, text) == all.end()) all.push_back(std::move(text));
  }
  return all;
}

std::string address_towards(const std::string& address) {
  std::string error;
  const Addresses other = look_up(address, 1, error);
  if (!other) return "";
  const Socket probe(::socket(other->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ::connect(probe.descriptor(), other->ai_addr, other->ai_addrlen) == 0 ? probe.address() : "";
}

Socket Socket::listen(const std::string& address, int port, int& error) {
  std::string unknown;
  const Addresses own = look_up(address, port, unknown);
  error = EADDRNOTAVAIL;
  if (!own) return Socket();
  Socket socket(::socket(own->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket) set(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  const bool listens = socket && bind(socket.descriptor(), own->ai_addr, own->ai_addrlen) == 0 &&
                       ::listen(socket.descriptor(), SOMAXCONN) == 0;
  error = listens ? 0 : errno;
  return listens ? std::move(socket) : Socket();
}

Socket Socket::connect(const std::string& host, int port, std::string& error) {
  const Addresses addresses = look_up(host, port, error);
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    Socket socket = prepared(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (::connect(socket.descriptor(), address->ai_addr, address->ai_addrlen) == 0) return socket;
    error = std::strerror(errno == EINPROGRESS ? ETIMEDOUT : errno);
  }
  return Socket();
}

Socket Socket::accept(int& error) const {
  const int accepted = accept4(descriptor(), nullptr, nullptr, SOCK_CLOEXEC);
  error = accepted < 0 ? errno : 0;
  return accepted < 0 ? Socket() : prepared(accepted);
}

std::string Socket::address() const { return own_end(descriptor()).first; }

int Socket::port() const { return own_end(descriptor()).second; }

void Socket::shut_down() const { shutdown(descriptor(), SHUT_RDWR); }

void Socket::authenticate(std::string sending_key, std::string receiving_key) {
  sending_ = {std::move(sending_key)};
  receiving_ = {std::move(receiving_key)};
}

std::string Socket::Direction::next_tag(std::string_view bytes) {
  return key.empty() ? std::string(digest_bytes, '\0') : hmac(key, concat(frames++, ":").append(bytes));
}

void Socket::write(const Frame& frame) {
  const std::string text = frame.text.substr(0, longest_text);
  const Header header{static_cast<int32_t>(frame.kind), frame.rank, frame.number,
                      static_cast<int32_t>(text.size())};
  std::string bytes = std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + text;
  try {
    bytes += sending_.next_tag(bytes);
  } catch (const Error&) {
    return shut_down();
  }
  for (std::size_t sent = 0; sent < bytes.size();) {
    const ssize_t count = send(descriptor(), bytes.data() + sent, bytes.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    sent += std::max<ssize_t>(count, 0);
  }
}

Socket::Read Socket::read(Frame& frame) {
  while (true) {
    std::size_t wanted = sizeof(Header);
    if (unread_.size() >= wanted) {
      Header header;
      std::memcpy(&header, unread_.data(), sizeof(header));
      const auto& [code, rank, number, length] = header;
      const auto kind = static_cast<Frame::Kind>(code);
      if (kind < Frame::Kind::challenge || kind > Frame::Kind::leave || length < 0 || length > longest_text)
        return Read::closed;
      wanted += length + digest_bytes;
      if (unread_.size() == wanted) {
        const std::string_view body(unread_.data(), wanted - digest_bytes);
        if (!same_digest(receiving_.next_tag(body), unread_.substr(body.size()))) return Read::forged;
        frame = {kind, rank, number, std::string(body.substr(sizeof(header)))};
        unread_.clear();
        return Read::frame;
      }
    }
    std::array<char, 4096> buffer;
    const ssize_t count =
        recv(descriptor(), buffer.data(), std::min(buffer.size(), wanted - unread_.size()), MSG_DONTWAIT);
    if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR) ? Read::incomplete : Read::closed;
    unread_.append(buffer.data(), count);
  }
}

Socket::Read Socket::await(Frame& frame, const std::function<bool()>& give_up) {
  while (true) {
    const Read result = read(frame);
    if (result != Read::incomplete || give_up()) return result;
    pollfd watched{descriptor(), POLLIN, 0};
    poll(&watched, 1, collectives::Deadline::tick.count());
  }
}

}  // namespace m3d::tcp
