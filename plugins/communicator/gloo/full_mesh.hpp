// Connects each member of a process group to every other, for the group's data.
#pragma once

#include "connection.hpp"

namespace m3d::tcp {

/// Returns a socket for each member, which is authenticated. This member's own is closed.
/// Each listens on `address` until the later members have connected, and connects to the earlier ones.
std::vector<Socket> connect_full_mesh(Connection& connection, const std::string& address, int32_t id,
                                      std::span<const int32_t> ranks, int member);

}  // namespace m3d::tcp
