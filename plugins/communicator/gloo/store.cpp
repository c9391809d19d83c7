// The store's listening sockets and its event loop.
#include "store.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>

namespace m3d::tcp {
namespace {

using Kind = Frame::Kind;

std::string request_prefix(const Rendezvous& rendezvous) { return concat("address-", rendezvous.port, "-"); }

}  // namespace

PrivateFile request_addresses(const Rendezvous& rendezvous) {
  std::string error;
  std::string addresses;
  for (const std::string& address : resolve(rendezvous.host, error)) {
    if (!is_loopback(address)) addresses += address + "\n";
  }
  return addresses.empty() ? PrivateFile()
                           : rendezvous.folders.write(request_prefix(rendezvous) + random_name(), addresses);
}

Store::Store(const Rendezvous& rendezvous, int ranks, double timeout)
    : rendezvous_(rendezvous), timeout_(timeout), listener_(secret_, ranks), ranks_(ranks) {
  listen();
  secret_file_ = publish_secret(rendezvous, secret_);
  thread_ = std::jthread([this](const std::stop_token& stop) {
    try {
      serve(stop);
    } catch (const std::exception& error) {
      abort_job(M3D_FAILED, error.what());
    }
  });
}

void Store::listen() {
  std::string error;
  std::vector<std::string> addresses;
  // A name may appear only once its node is up.
  for (const collectives::Deadline deadline(timeout_);
       (addresses = resolve(rendezvous_.host, error)).empty();) {
    if (deadline.passed())
      throw failure("rank 0 tried for ", timeout_, " s (run.timeout) to resolve ", rendezvous_.host, ": ",
                    error);
    std::this_thread::sleep_for(5 * collectives::Deadline::tick);
  }
  int code = 0;
  const auto listen_on = [&](const std::string& address) {
    if (code == EADDRINUSE) return;
    code = listener_.listen(address, rendezvous_.port);
    if (code == 0 && address_.empty()) address_ = address;
  };
  std::ranges::for_each(addresses, listen_on);
  // An address that is not this node's may be translated to it, as a cloud's or a Kubernetes service's is.
  if (address_.empty()) listen_on(address_towards(addresses.front()));
  if (address_.empty() || code == EADDRINUSE) {
    throw failure("rank 0 cannot listen on port ", rendezvous_.port, " of ", rendezvous_.host, " (",
                  std::strerror(code), "); change MASTER_PORT, or set parallel.communicator.port");
  }
}

void Store::listen_on_requested_addresses() {
  for (const std::string& request : rendezvous_.folders.read_all(request_prefix(rendezvous_))) {
    std::istringstream lines(request);
    for (std::string address; lines >> address;) {
      if (tried_.insert(address).second) listener_.listen(address, rendezvous_.port);
    }
  }
}

void Store::serve(const std::stop_token& stop) {
  constexpr double poll_seconds = 0.5;
  for (collectives::Deadline next_poll(poll_seconds); !stop.stop_requested();) {
    if (joined_ < ranks_.size() && next_poll.passed()) {
      listen_on_requested_addresses();
      next_poll = collectives::Deadline(poll_seconds);
    }
    std::vector<pollfd> watched;
    watched.reserve(clients_.size());
    for (const Client& client : clients_) watched.push_back({client.socket.descriptor(), POLLIN, 0});
    std::vector<Listener::Arrival> arrivals = listener_.poll(watched);
    auto client = clients_.begin();
    for (const pollfd& entry : watched)
      client = entry.revents == 0 || read_from(*client) ? std::next(client) : clients_.erase(client);
    for (Listener::Arrival& arrival : arrivals) admit(std::move(arrival));
  }
}

bool Store::read_from(Client& client) {
  Frame frame;
  Socket::Read result{};
  while ((result = client.socket.read(frame)) == Socket::Read::frame) handle(client, frame);
  if (result == Socket::Read::incomplete) return true;
  ranks_[client.rank] = nullptr;
  if (!client.leaving) abort_job(M3D_FAILED, concat("rank ", client.rank, " has ended unexpectedly"));
  return false;
}

void Store::handle(Client& client, const Frame& frame) {
  if (frame.kind == Kind::message) {
    Client* to = frame.rank >= 0 && frame.rank < std::ssize(ranks_) ? ranks_[frame.rank] : nullptr;
    if (to != nullptr) to->socket.write({Kind::message, client.rank, frame.number, frame.text});
  } else if (frame.kind == Kind::abort) {
    abort_job(frame.number, frame.text);
  } else if (frame.kind == Kind::timeout && joined_ < ranks_.size()) {
    std::vector<int32_t> missing;
    for (int32_t rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (ranks_[rank] == nullptr) missing.push_back(rank);
    }
    abort_job(M3D_FAILED, concat(collectives::timed_out(client.rank, timeout_, missing).what(), " to join"));
  } else if (frame.kind == Kind::leave) {
    client.leaving = true;
    if (++leaving_ == ranks_.size()) broadcast({Kind::leave});
  }
}

void Store::admit(Listener::Arrival arrival) {
  auto& [socket, hello] = arrival;
  const int32_t rank = hello.rank;
  if (hello.text != rendezvous_.job || rank < 0 || rank >= std::ssize(ranks_)) {
    return socket.write({Kind::abort, 0, M3D_BAD_INPUT,
                         concat("rank ", rank, " is one of ", hello.text,
                                ", but the rank 0 that it reached is one of ", rendezvous_.job)});
  }
  if (ranks_[rank] != nullptr) {
    const std::string reason = concat("two processes are rank ", rank, " of ", rendezvous_.job);
    if (joined_ < ranks_.size()) abort_job(M3D_BAD_INPUT, reason);  // A job that is running goes on.
    return socket.write({Kind::abort, 0, M3D_BAD_INPUT, reason});
  }
  if (abort_frame_.number != M3D_OK) return socket.write(abort_frame_);
  clients_.push_back({std::move(socket), rank});
  ranks_[rank] = &clients_.back();
  if (++joined_ == ranks_.size()) announce_ready();
}

// A node's own name often resolves to loopback there. So the ranks on this one take the address by
// which another node reached it.
void Store::announce_ready() {
  listener_.close();
  secret_file_ = {};
  std::string address;
  for (const Client* client : ranks_) {
    if (address.empty() || is_loopback(address)) address = client->socket.address();
  }
  broadcast({Kind::ready, 0, 0, address});
}

// Rank 0 comes last, since it stops this thread once it has the frame.
void Store::broadcast(const Frame& frame) {
  for (std::size_t rank = ranks_.size(); rank-- > 0;) {
    if (ranks_[rank] != nullptr) ranks_[rank]->socket.write(frame);
  }
}

void Store::abort_job(m3d_status status, const std::string& reason) {
  if (abort_frame_.number != M3D_OK) return;
  abort_frame_ = {Kind::abort, 0, status, reason};
  broadcast(abort_frame_);
}

}  // namespace m3d::tcp
