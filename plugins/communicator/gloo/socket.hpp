// TCP sockets, and the frames of the rendezvous that they carry.
#pragma once

#include <sys/socket.h>

#include <functional>
#include <m3d/collectives/transport.hpp>
#include <m3d/support/io/file.hpp>
#include <utility>
#include <vector>

namespace m3d::tcp {

struct Frame {
  enum class Kind : int32_t {
    challenge = 0x6D336411,  ///< A nonce. The magic number tells it from another protocol's bytes.
    hello,    ///< From `rank`: to the store with Rendezvous::job, or to a member with a group's `number`.
    ack,      ///< The answer to a hello. It is authenticated only if the hello was.
    ready,    ///< From the store: all ranks have joined. The text is the address for the rank's data.
    timeout,  ///< To the store: a rank has waited too long for `ready`.
    message,  ///< For `rank` when sent to the store, and from `rank` when relayed. `number` is the group.
    abort,    ///< `number` is the status, and the text the reason.
    leave     ///< To the store: this rank is done. From it: all are.
  };
  Kind kind = Kind::challenge;
  int32_t rank = 0;
  int32_t number = 0;
  std::string text;
};

/// One thread may write while another reads.
class Socket {
 public:
  enum class Read {
    frame,
    incomplete,
    closed,  ///< Also after bytes that are no frame.
    forged   ///< A frame whose HMAC is wrong.
  };

  explicit Socket(int descriptor = -1) : descriptor_(descriptor) {}

  /// Listens on one numeric address. If that fails, the socket is closed and `error` is the errno.
  static Socket listen(const std::string& address, int port, int& error);
  /// Tries each of the host's addresses once. If all fail, the socket is closed and `error` says why.
  static Socket connect(const std::string& host, int port, std::string& error);
  /// If there is none to take, the socket is closed and `error` is the errno.
  Socket accept(int& error) const;

  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  int descriptor() const { return descriptor_.get(); }
  /// Gives the descriptor to the caller. Nothing beyond the last frame has been read from it.
  int release() { return descriptor_.release(); }
  /// @{ Of this end, in numbers.
  std::string address() const;
  int port() const;
  /// @}
  /// Wakes whoever is reading.
  void shut_down() const;

  /// From now on each frame carries an HMAC of itself and its place in the stream, under that direction's
  /// key.
  void authenticate(std::string sending_key, std::string receiving_key);
  /// A failure shows when the socket is next read.
  void write(const Frame& frame);
  /// Takes what has arrived of the next frame, without waiting.
  Read read(Frame& frame);
  /// Waits for the next frame. It is incomplete if `give_up`, which is asked at every tick, says so first.
  Read await(Frame& frame, const std::function<bool()>& give_up);

 private:
  struct Direction {
    std::string key;  ///< Empty until `authenticate`.
    uint64_t frames = 0;

    std::string next_tag(std::string_view bytes);
  };

  io::Descriptor descriptor_;
  std::string unread_;
  Direction sending_, receiving_;
};

/// The host and the port.
std::pair<std::string, int> numeric_address(const sockaddr* address, socklen_t size);
bool is_loopback(const std::string& address);
/// A host's numeric addresses. If there are none, `error` says why. A wildcard gives loopback.
std::vector<std::string> resolve(const std::string& host, std::string& error);
/// This node's address on the route to another, or "". It sends nothing.
std::string address_towards(const std::string& address);

}  // namespace m3d::tcp
