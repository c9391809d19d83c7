// Members swap their ports through the store, and then connect to each other.
#include <algorithm>
#include <cstring>
#include <sstream>

#include "connection.hpp"

namespace m3d::tcp {
namespace {

Socket connect_to_member(Connection& connection, int32_t id, int32_t rank, int32_t other) {
  std::string address;
  int port = 0;
  std::istringstream(connection.receive(other, id)) >> address >> port;
  const collectives::Deadline deadline(connection.timeout());
  const auto give_up = [&] {
    connection.abort_flag().check();
    return deadline.passed();
  };
  // The other is known to listen, so more failures than a full backlog explains mean a network fault.
  constexpr int most_failures = 10;
  for (int failures = 0; !give_up(); std::this_thread::sleep_for(collectives::Deadline::tick)) {
    std::string error;
    Socket socket = Socket::connect(address, port, error);
    if (!socket) {
      if (++failures == most_failures)
        throw connection.lost(other, concat(address, ", port ", port, ": ", error));
      continue;
    }
    const auto key = [&](const std::string& /*name*/) { return connection.secret().key; };
    if (handshake(socket, {Frame::Kind::hello, rank, id}, key, give_up) == Handshake::accepted) return socket;
  }
  throw collectives::timed_out(rank, connection.timeout(), {&other, 1});
}

}  // namespace

std::vector<Socket> connect_full_mesh(Connection& connection, const std::string& address, int32_t id,
                                      std::span<const int32_t> ranks, int member) {
  const int32_t rank = ranks[member];
  std::vector<int32_t> awaited(ranks.begin() + member + 1, ranks.end());
  Listener listener(connection.secret(), awaited.size());
  if (const int error = awaited.empty() ? 0 : listener.listen(address, 0); error != 0)
    throw failure("rank ", rank, " cannot listen on ", address, ": ", std::strerror(error));
  for (const int32_t other : awaited) connection.send(other, id, concat(address, " ", listener.port()));

  std::vector<Socket> sockets(ranks.size());
  for (int other = 0; other < member; ++other)
    sockets[other] = connect_to_member(connection, id, rank, ranks[other]);
  for (const collectives::Deadline deadline(connection.timeout()); !awaited.empty();) {
    connection.abort_flag().check();
    if (deadline.passed()) throw collectives::timed_out(rank, connection.timeout(), awaited);
    std::vector<pollfd> nothing_else;
    for (auto& [socket, hello] : listener.poll(nothing_else)) {
      if (hello.number == id && std::erase(awaited, hello.rank) == 1)
        sockets[std::ranges::find(ranks, hello.rank) - ranks.begin()] = std::move(socket);
    }
  }
  return sockets;
}

}  // namespace m3d::tcp
