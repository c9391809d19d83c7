// Gloo's pairs, on sockets that are already authenticated. Gloo itself would trust whoever connects first.
#pragma once

#include <gloo/transport/device.h>

#include "socket.hpp"

namespace m3d::tcp {

/// A device whose own ports nobody can connect to.
std::shared_ptr<gloo::transport::Device> create_unreachable_device();

/// A group's context on such a device. `sockets` has one for each member but this one.
std::shared_ptr<gloo::transport::Context> create_context(gloo::transport::Device& device, int member,
                                                         std::vector<Socket> sockets);

/// The numeric address that Gloo would take for a network interface.
std::string address_of_interface(const std::string& name);

}  // namespace m3d::tcp
