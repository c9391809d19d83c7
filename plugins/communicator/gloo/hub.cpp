#include "hub.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>

namespace m3d::tcp {
namespace {

using Kind = Frame::Kind;

std::string request_prefix(const Venue& venue) { return concat("address-", venue.port, "-"); }

}  // namespace

PrivateFile request_addresses(const Venue& venue) {
  std::string error;
  std::string addresses;
  for (const std::string& address : resolve(venue.host, error)) {
    if (!is_loopback(address)) addresses += address + "\n";
  }
  return addresses.empty() ? PrivateFile()
                           : venue.folders.write(request_prefix(venue) + random_name(), addresses);
}

Hub::Hub(const Venue& venue, int ranks, double timeout)
    : venue_(venue), timeout_(timeout), listener_(secret_, ranks), ranks_(ranks) {
  listen();
  secret_file_ = publish_secret(venue, secret_);
  thread_ = std::thread([this] {
    try {
      serve();
    } catch (const std::exception& error) {
      raise(M3D_FAILED, error.what());
    }
  });
}

Hub::~Hub() {
  closing_ = true;
  thread_.join();
}

void Hub::listen() {
  std::string error;
  std::vector<std::string> addresses;
  // A name may appear only once its node is up.
  for (const exchange::Deadline deadline(timeout_); (addresses = resolve(venue_.host, error)).empty();) {
    if (deadline.passed())
      throw failure("rank 0 tried for ", timeout_, " s (run.timeout) to resolve ", venue_.host, ": ", error);
    std::this_thread::sleep_for(5 * exchange::Deadline::tick);
  }
  int code = 0;
  const auto listen_on = [&](const std::string& address) {
    if (code == EADDRINUSE) return;
    code = listener_.listen(address, venue_.port);
    if (code == 0 && address_.empty()) address_ = address;
  };
  std::ranges::for_each(addresses, listen_on);
  // An address that is not this node's may be translated to it, as a cloud's or a Kubernetes service's is.
  if (address_.empty()) listen_on(address_towards(addresses.front()));
  if (address_.empty() || code == EADDRINUSE) {
    throw failure("rank 0 cannot listen on port ", venue_.port, " of ", venue_.host, " (",
                  std::strerror(code), "); change MASTER_PORT, or set parallel.communicator.port");
  }
}

void Hub::listen_where_ranks_call() {
  for (const std::string& request : venue_.folders.read_all(request_prefix(venue_))) {
    std::istringstream lines(request);
    for (std::string address; lines >> address;) {
      if (tried_.insert(address).second) listener_.listen(address, venue_.port);
    }
  }
}

void Hub::serve() {
  constexpr double seconds_between_looks = 0.5;
  for (exchange::Deadline look(seconds_between_looks); !closing_;) {
    if (admitted_ < ranks_.size() && look.passed()) {
      listen_where_ranks_call();
      look = exchange::Deadline(seconds_between_looks);
    }
    std::vector<pollfd> watched;
    watched.reserve(guests_.size());
    for (const Guest& guest : guests_) watched.push_back({guest.socket.descriptor(), POLLIN, 0});
    std::vector<Listener::Arrival> arrivals = listener_.poll(watched);
    auto guest = guests_.begin();
    for (const pollfd& entry : watched)
      guest = entry.revents == 0 || hear(*guest) ? std::next(guest) : guests_.erase(guest);
    for (Listener::Arrival& arrival : arrivals) admit(std::move(arrival));
  }
}

bool Hub::hear(Guest& guest) {
  Frame frame;
  Socket::Read result{};
  while ((result = guest.socket.read(frame)) == Socket::Read::frame) handle(guest, frame);
  if (result == Socket::Read::incomplete) return true;
  ranks_[guest.rank] = nullptr;
  if (!guest.leaving) raise(M3D_FAILED, concat("rank ", guest.rank, " has ended unexpectedly"));
  return false;
}

void Hub::handle(Guest& guest, const Frame& frame) {
  if (frame.kind == Kind::mail) {
    Guest* to = frame.rank >= 0 && frame.rank < std::ssize(ranks_) ? ranks_[frame.rank] : nullptr;
    if (to != nullptr) to->socket.write({Kind::mail, guest.rank, frame.number, frame.text});
  } else if (frame.kind == Kind::alarm) {
    raise(frame.number, frame.text);
  } else if (frame.kind == Kind::impatience && admitted_ < ranks_.size()) {
    std::vector<int32_t> missing;
    for (int32_t rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (ranks_[rank] == nullptr) missing.push_back(rank);
    }
    raise(M3D_FAILED, concat(exchange::timed_out(guest.rank, timeout_, missing).what(), " to join"));
  } else if (frame.kind == Kind::goodbye) {
    guest.leaving = true;
    if (++leaving_ == ranks_.size()) broadcast({Kind::goodbye});
  }
}

void Hub::admit(Listener::Arrival arrival) {
  auto& [socket, greeting] = arrival;
  const int32_t rank = greeting.rank;
  if (greeting.text != venue_.job || rank < 0 || rank >= std::ssize(ranks_)) {
    return socket.write({Kind::alarm, 0, M3D_BAD_INPUT,
                         concat("rank ", rank, " is one of ", greeting.text,
                                ", but the rank 0 that it reached is one of ", venue_.job)});
  }
  if (ranks_[rank] != nullptr) {
    const std::string reason = concat("two processes are rank ", rank, " of ", venue_.job);
    if (admitted_ < ranks_.size()) raise(M3D_BAD_INPUT, reason);  // A job that is running goes on.
    return socket.write({Kind::alarm, 0, M3D_BAD_INPUT, reason});
  }
  if (alarm_.number != M3D_OK) return socket.write(alarm_);
  guests_.push_back({std::move(socket), rank});
  ranks_[rank] = &guests_.back();
  if (++admitted_ == ranks_.size()) welcome();
}

// A node's own name often resolves to loopback there. So the ranks on this one take the address by
// which another node reached it.
void Hub::welcome() {
  listener_.close();
  secret_file_ = {};
  std::string address;
  for (const Guest* guest : ranks_) {
    if (address.empty() || is_loopback(address)) address = guest->socket.address();
  }
  broadcast({Kind::welcome, 0, 0, address});
}

// Rank 0 comes last, since it ends this thread once it has heard.
void Hub::broadcast(const Frame& frame) {
  for (std::size_t rank = ranks_.size(); rank-- > 0;) {
    if (ranks_[rank] != nullptr) ranks_[rank]->socket.write(frame);
  }
}

void Hub::raise(m3d_status status, const std::string& reason) {
  if (alarm_.number != M3D_OK) return;
  alarm_ = {Kind::alarm, 0, status, reason};
  broadcast(alarm_);
}

}  // namespace m3d::tcp
