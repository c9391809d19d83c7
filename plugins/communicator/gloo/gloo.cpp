// The communicator for torchrun and srun. Ranks find each other as rendezvous.hpp describes. Gloo's TCP
// transport then carries point-to-point messages, on which m3d/collectives/group.hpp builds.
#include <gloo/transport/context.h>

#include <csignal>
#include <m3d/collectives/group.hpp>
#include <m3d/communicator.hpp>

#include "full_mesh.hpp"
#include "pairs.hpp"

namespace {

using gloo::transport::UnboundBuffer;
using m3d::collectives::Deadline;

/// The buffers that threads are blocked on. Gloo cannot poll, since a wait that times out closes the group's
/// connections. So the waits have no timeout, and are woken at every tick instead.
class Waiters {
 public:
  /// Returns what `wait` does, which is false if it was woken.
  template <class Wait>
  bool block(UnboundBuffer& buffer, const Wait& wait) {
    {
      const std::lock_guard lock(mutex_);
      buffers_.push_back(&buffer);
    }
    const auto forget = [this](UnboundBuffer* done) {
      const std::lock_guard lock(mutex_);
      std::erase(buffers_, done);
    };
    const std::unique_ptr<UnboundBuffer, decltype(forget)> registered(&buffer, forget);
    return wait();
  }

 private:
  void wake_at_every_tick(const std::stop_token& stop) {
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex_);
    while (!stopped.wait_for(lock, stop, Deadline::tick, [&] { return stop.stop_requested(); })) {
      for (UnboundBuffer* buffer : buffers_) {
        buffer->abortWaitRecv();
        buffer->abortWaitSend();
      }
    }
  }

  std::mutex mutex_;
  std::vector<UnboundBuffer*> buffers_;
  std::jthread waker_{[this](const std::stop_token& stop) { wake_at_every_tick(stop); }};
};

class GlooTransport : public m3d::collectives::Transport {
 public:
  GlooTransport(std::shared_ptr<gloo::transport::Context> context, std::span<const int32_t> ranks,
                m3d::tcp::Connection& connection, Waiters& waiters)
      : context_(std::move(context)),
        ranks_(ranks.begin(), ranks.end()),
        connection_(connection),
        waiters_(waiters) {}

  void send(std::size_t request, int member, std::span<const std::byte> bytes) override {
    UnboundBuffer& buffer = add(request, member, {const_cast<std::byte*>(bytes.data()), bytes.size()}, true);
    reach(member, [&] { buffer.send(member, 0); });
  }
  void receive(std::size_t request, int member, std::span<std::byte> bytes) override {
    UnboundBuffer& buffer = add(request, member, bytes, false);
    reach(member, [&] { buffer.recv(member, 0); });
  }

  bool test(std::size_t number, const Deadline& deadline) override {
    const Request& request = requests_[number];
    UnboundBuffer& buffer = *request.buffer;
    const auto wait = [&] {
      constexpr std::chrono::milliseconds for_ever = std::chrono::years(10);
      const std::chrono::milliseconds most = deadline.passed() ? std::chrono::milliseconds(0) : for_ever;
      return request.sends ? buffer.waitSend(most) : buffer.waitRecv(most);
    };
    try {
      while (!connection_.abort_flag().raised()) {
        if (waiters_.block(buffer, wait)) return true;
      }
    } catch (const std::exception& error) {
      if (!deadline.passed()) throw lost(request.member, error.what());
    }
    return false;
  }

  void cancel(const char* reason) noexcept override {
    connection_.abort(M3D_FAILED, reason);
    for (int member = 0; member < context_->size; ++member) {
      if (member != context_->rank) context_->getPair(member)->close();
    }
  }

 private:
  struct Request {
    std::unique_ptr<UnboundBuffer> buffer;
    int member;
    bool sends;
  };

  UnboundBuffer& add(std::size_t number, int member, std::span<std::byte> bytes, bool sends) {
    Request& request = m3d::collectives::entry(requests_, number);
    request = {context_->createUnboundBuffer(bytes.data(), bytes.size()), member, sends};
    return *request.buffer;
  }

  template <class Body>
  void reach(int member, const Body& body) {
    try {
      body();
    } catch (const std::exception& error) {
      throw lost(member, error.what());
    }
  }

  m3d::Error lost(int member, const char* cause) { return connection_.lost(ranks_[member], cause); }

  std::shared_ptr<gloo::transport::Context> context_;
  std::vector<int32_t> ranks_;
  m3d::tcp::Connection& connection_;
  Waiters& waiters_;
  std::vector<Request> requests_;
};

class Gloo : public m3d::collectives::Communicator {
 public:
  using Communicator::Communicator;

  ~Gloo() override {
    if (device_ && std::uncaught_exceptions() == 0) connection_->leave();
    drop_groups();
  }

  void connect(const m3d_job& job) {
    if (job.shared != nullptr) throw m3d::declined("it joins processes, and these ranks are threads");
    const m3d::tcp::Rendezvous rendezvous = m3d::tcp::find_rendezvous(context(), job);
    // Otherwise Gloo's writes to a rank that has died would kill this one, with no message.
    std::signal(SIGPIPE, SIG_IGN);
    connection_ = std::make_unique<m3d::tcp::Connection>(rendezvous, job);
    address_ = connection_->join();
    try {
      if (!rendezvous.interface.empty()) address_ = m3d::tcp::address_of_interface(rendezvous.interface);
      device_ = m3d::tcp::create_unreachable_device();
    } catch (const std::exception& error) {
      const std::string reason =
          m3d::concat("rank ", job.rank, " cannot use the network interface ",
                      rendezvous.interface.empty() ? "lo" : rendezvous.interface, ": ", error.what());
      connection_->abort(M3D_BAD_INPUT, reason);
      throw m3d::bad_input(reason);
    }
    join(job, connection_->abort_flag());
  }

  void abort(m3d_status status, const char* reason) {
    if (connection_) connection_->abort(status, reason);
  }

 private:
  std::unique_ptr<m3d::collectives::Transport> create_transport(int32_t id, std::span<const int32_t> ranks,
                                                                int member) override {
    std::vector<m3d::tcp::Socket> sockets =
        m3d::tcp::connect_full_mesh(*connection_, address_, id, ranks, member);
    return std::make_unique<GlooTransport>(m3d::tcp::create_context(*device_, member, std::move(sockets)),
                                           ranks, *connection_, waiters_);
  }

  Waiters waiters_;
  std::unique_ptr<m3d::tcp::Connection> connection_;
  std::shared_ptr<gloo::transport::Device> device_;
  std::string address_;  ///< Where this rank takes connections for data.
};

}  // namespace

M3D_COMMUNICATOR("gloo", Gloo);
