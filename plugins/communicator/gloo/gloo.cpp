// Gloo's TCP transport carries the messages, on a thread of its own. Ranks learn each other's
// addresses through rank 0, and give Gloo only connections whose other end has proved the job's secret.
#include <gloo/transport/context.h>

#include <csignal>
#include <m3d/collectives/group.hpp>
#include <m3d/communicator.hpp>

#include "members.hpp"
#include "pairs.hpp"

namespace {

using gloo::transport::UnboundBuffer;
using m3d::exchange::Deadline;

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

class GlooLink : public m3d::exchange::Link {
 public:
  GlooLink(std::shared_ptr<gloo::transport::Context> context, std::span<const int32_t> ranks,
           m3d::tcp::Line& line, Waiters& waiters)
      : context_(std::move(context)), ranks_(ranks.begin(), ranks.end()), line_(line), waiters_(waiters) {}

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
      while (!line_.alarm().raised()) {
        if (waiters_.block(buffer, wait)) return true;
      }
    } catch (const std::exception& error) {
      if (!deadline.passed()) throw lost(request.member, error.what());
    }
    return false;
  }

  void cancel(const char* reason) noexcept override {
    line_.abort(M3D_FAILED, reason);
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
    Request& request = m3d::exchange::entry(requests_, number);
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

  m3d::Error lost(int member, const char* cause) { return line_.lost(ranks_[member], cause); }

  std::shared_ptr<gloo::transport::Context> context_;
  std::vector<int32_t> ranks_;
  m3d::tcp::Line& line_;
  Waiters& waiters_;
  std::vector<Request> requests_;
};

class Gloo : public m3d::exchange::Communicator {
 public:
  using Communicator::Communicator;

  ~Gloo() override {
    if (device_ && std::uncaught_exceptions() == 0) line_->leave();
    drop_groups();
  }

  void connect(const m3d_job& job) {
    if (job.shared != nullptr) throw m3d::declined("it joins processes, and these ranks are threads");
    const m3d::tcp::Venue venue = m3d::tcp::find_venue(context(), job);
    std::signal(SIGPIPE,
                SIG_IGN);  // Gloo's writes to a rank that has died would end this one without a word.
    line_ = std::make_unique<m3d::tcp::Line>(venue, job);
    address_ = line_->meet();
    try {
      if (!venue.interface.empty()) address_ = m3d::tcp::address_of_interface(venue.interface);
      device_ = m3d::tcp::create_unreachable_device();
    } catch (const std::exception& error) {
      const std::string reason =
          m3d::concat("rank ", job.rank, " cannot use the network interface ",
                      venue.interface.empty() ? "lo" : venue.interface, ": ", error.what());
      line_->abort(M3D_BAD_INPUT, reason);
      throw m3d::bad_input(reason);
    }
    join(job, line_->alarm());
  }

  void abort(m3d_status status, const char* reason) {
    if (line_) line_->abort(status, reason);
  }

 private:
  std::unique_ptr<m3d::exchange::Link> link(int32_t id, std::span<const int32_t> ranks, int member) override {
    std::vector<m3d::tcp::Socket> sockets = m3d::tcp::connect_members(*line_, address_, id, ranks, member);
    return std::make_unique<GlooLink>(m3d::tcp::create_context(*device_, member, std::move(sockets)), ranks,
                                      *line_, waiters_);
  }

  Waiters waiters_;
  std::unique_ptr<m3d::tcp::Line> line_;
  std::shared_ptr<gloo::transport::Device> device_;
  std::string address_;  ///< Where this rank takes connections for data.
};

}  // namespace

M3D_COMMUNICATOR("gloo", Gloo);
