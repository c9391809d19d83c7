// Hands authenticated sockets to Gloo's TCP transport.
#include "pairs.hpp"

#include <fcntl.h>
#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/tcp/pair.h>
#include <sys/epoll.h>

namespace m3d::tcp {
namespace {

namespace transport = gloo::transport;

class ConnectedPair : public transport::tcp::Pair {
 public:
  ConnectedPair(transport::Context& context, transport::Device& device, int member, Socket socket)
      : Pair(&static_cast<transport::tcp::Context&>(context), &static_cast<transport::tcp::Device&>(device),
             member, gloo::kNoTimeout) {
    const std::lock_guard lock(m_);
    // Before 2023 each pair had a port of its own. It never has an event, so closing is enough to unregister
    // it.
    if (fd_ >= 0) ::close(fd_);
    fd_ = socket.release();
    fcntl(fd_, F_SETFL, O_NONBLOCK);
    peer_ = transport::tcp::Address::fromPeerName(fd_);  // For its messages.
    device_->registerDescriptor(fd_, EPOLLIN, this);
    state_ = CONNECTED;
  }
};

}  // namespace

std::shared_ptr<transport::Device> create_unreachable_device() {
  // Loopback's broadcast address: TCP lets a socket listen there, and lets none connect.
  return transport::tcp::CreateDevice("127.255.255.255");
}

std::shared_ptr<transport::Context> create_context(transport::Device& device, int member,
                                                   std::vector<Socket> sockets) {
  std::shared_ptr<transport::Context> context =
      device.createContext(member, static_cast<int>(sockets.size()));
  for (int other = 0; other < context->size; ++other) {
    if (other != member)
      context->getPair(other) =
          std::make_unique<ConnectedPair>(*context, device, other, std::move(sockets[other]));
  }
  return context;
}

std::string address_of_interface(const std::string& name) {
  transport::tcp::attr wanted;
  wanted.iface = name;
  const transport::tcp::attr found = transport::tcp::CreateDeviceAttr(wanted);
  return numeric_address(reinterpret_cast<const sockaddr*>(&found.ai_addr), found.ai_addrlen).first;
}

}  // namespace m3d::tcp
