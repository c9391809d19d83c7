// A sender offers its own memory, and the receiver copies from it. Nothing is buffered, so an order
// of messages that could deadlock elsewhere does so here.
#include <bit>
#include <condition_variable>
#include <cstring>
#include <m3d/collectives/group.hpp>
#include <m3d/communicator.hpp>
#include <map>

namespace {

using m3d::exchange::Clock;
using namespace std::chrono_literals;

/// The messages from one member to another.
struct Channel {
  std::mutex mutex;  ///< Held during a copy, so that a sender that fails can withdraw its memory.
  std::vector<std::span<const std::byte>> offers;
  std::atomic<uint64_t> taken = 0;
  uint64_t sends = 0;     ///< The sender's own.
  uint64_t open = 0;      ///< The sender's own: those that it has not seen end.
  uint64_t receives = 0;  ///< The receiver's own.
};

/// Wakes a member when a message to or from it has moved on.
class Bell {
 public:
  void ring() {
    {
      const std::lock_guard lock(mutex_);
      rung_ = true;
    }
    changed_.notify_one();
  }
  void wait(Clock::duration most) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, most, [&] { return rung_; });
    rung_ = false;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool rung_ = false;
};

/// What the members of a group share.
struct Room {
  explicit Room(std::size_t members) : channels(members * members), bells(members) {}
  Channel& channel(int from, int to) { return channels[from * bells.size() + to]; }

  std::vector<Channel> channels;
  std::vector<Bell> bells;
};

/// What all ranks share. The last to leave deletes it.
struct World {
  explicit World(int ranks) : left(ranks), staying(ranks) {}

  m3d::exchange::Alarm alarm;
  std::vector<std::atomic<bool>> left;
  std::atomic<int> staying;
  std::mutex mutex;
  std::map<std::pair<int32_t, int32_t>, Room> rooms;  ///< By id and first rank.
};

class LocalLink : public m3d::exchange::Link {
 public:
  LocalLink(const World& world, Room& room, std::span<const int32_t> ranks, int member)
      : world_(world), room_(room), ranks_(ranks.begin(), ranks.end()), member_(member) {}

  void send(std::size_t request, int member, std::span<const std::byte> bytes) override {
    Channel& channel = room_.channel(member_, member);
    m3d::exchange::entry(requests_, request) = {member, channel.sends++, {}};
    {
      const std::lock_guard lock(channel.mutex);
      // Room for the slowest receiver, so that timing cannot make a later step allocate.
      channel.offers.reserve(std::bit_ceil(++channel.open));
      channel.offers.push_back(bytes);
    }
    room_.bells[member].ring();
  }

  void receive(std::size_t request, int member, std::span<std::byte> bytes) override {
    m3d::exchange::entry(requests_, request) = {member, room_.channel(member, member_).receives++, bytes};
  }

  bool test(std::size_t request, const m3d::exchange::Deadline& /*deadline*/) override {
    const auto& [member, number, to] = requests_[request];
    const bool gone = world_.left[ranks_[member]];
    if (Channel& channel = room_.channel(member_, member); to.empty() && channel.taken > number) {
      --channel.open;
      return true;
    }
    if (!to.empty() && take(member, number, to)) return true;
    if (gone)
      throw m3d::failure("rank ", ranks_[member], " ended while rank ", ranks_[member_], " waited for it");
    return false;
  }

  void idle(Clock::duration waited) override {
    if (waited > 5us) room_.bells[member_].wait(10ms);  // The alarm rings no bell.
  }

  void cancel(const char* /*reason*/) noexcept override {
    for (int other = 0; other < std::ssize(ranks_); ++other) {
      Channel& channel = room_.channel(member_, other);
      const std::lock_guard lock(channel.mutex);
      channel.offers.clear();
    }
  }

 private:
  struct Request {
    int member;
    uint64_t number;          ///< Its place among the channel's messages.
    std::span<std::byte> to;  ///< Empty for a send.
  };

  bool take(int member, uint64_t number, std::span<std::byte> to) {
    Channel& channel = room_.channel(member, member_);
    {
      const std::lock_guard lock(channel.mutex);
      if (channel.taken != number || channel.offers.empty()) return false;
      const std::span<const std::byte> offer = channel.offers.front();
      if (offer.size() != to.size()) {
        throw m3d::failure("rank ", ranks_[member], " sent ", offer.size(), " bytes, but rank ",
                           ranks_[member_], " expected ", to.size());
      }
      std::memcpy(to.data(), offer.data(), to.size());
      channel.offers.erase(channel.offers.begin());
      ++channel.taken;
    }
    room_.bells[member].ring();
    return true;
  }

  const World& world_;
  Room& room_;
  std::vector<int32_t> ranks_;
  int member_;
  std::vector<Request> requests_;
};

class Local : public m3d::exchange::Communicator {
 public:
  using Communicator::Communicator;
  ~Local() override {
    if (world_ == nullptr) return;
    world_->left[rank_] = true;
    if (--world_->staying == 0) delete world_;
  }

  void connect(const m3d_job& job) {
    if (job.shared == nullptr) {
      throw m3d::declined("it joins only the threads of --ranks, and these ranks are processes of ",
                          job.launcher);
    }
    auto fresh = std::make_unique<World>(job.ranks);
    void* found = nullptr;
    const bool first = std::atomic_ref(*job.shared).compare_exchange_strong(found, fresh.get());
    world_ = first ? fresh.release() : static_cast<World*>(found);
    rank_ = job.rank;
    join(job, world_->alarm);
  }

  void abort(m3d_status status, const char* reason) {
    if (world_ != nullptr) world_->alarm.raise(status, reason);
  }

 private:
  std::unique_ptr<m3d::exchange::Link> link(int32_t id, std::span<const int32_t> ranks, int member) override {
    const std::lock_guard lock(world_->mutex);
    Room& room = world_->rooms.try_emplace({id, ranks.front()}, ranks.size()).first->second;
    if (room.bells.size() != ranks.size())
      throw m3d::failure("the members of group ", id, " disagree on its size");
    return std::make_unique<LocalLink>(*world_, room, ranks, member);
  }

  World* world_ = nullptr;
  int32_t rank_ = 0;
};

}  // namespace

M3D_COMMUNICATOR("local", Local);
