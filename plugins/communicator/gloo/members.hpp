// The connections for a group's data.
#pragma once

#include "line.hpp"

namespace m3d::tcp {

/// Returns a socket for each member, on which that one has proved the secret. This member's own is closed.
/// Each listens on `address` until the later members have called, and calls the earlier ones.
std::vector<Socket> connect_members(Line& line, const std::string& address, int32_t id,
                                    std::span<const int32_t> ranks, int member);

}  // namespace m3d::tcp
