// The collectives, on host memory, for any Link.
#pragma once

#include <array>
#include <deque>
#include <m3d/collectives/messages.hpp>
#include <m3d/collectives/piece.hpp>
#include <m3d/collectives/staging.hpp>

namespace m3d::exchange {

/// Every member sends straight to every other, and whoever owns a part adds its terms in member
/// order. So a sum's bits depend on neither the link, the kind of collective nor the size of a bucket.
///
/// An exchange is cut into rounds that fit in the cache. A round is one piece of a large transfer,
/// sent from where it lies, or many small transfers packed into one message for each member.
class Group {
 public:
  Group(std::unique_ptr<Link> link, std::span<const int32_t> ranks, int member, double timeout,
        const Alarm& alarm);

  /// As m3d_communicator::exchange without a stream. After a failure, every call fails.
  void exchange(std::span<const m3d_transfer> transfers);

 private:
  struct Round {
    std::span<const m3d_transfer> transfers;
    int64_t offset = 0;  ///< Bytes into each part.
    bool packed = false;
    std::byte* scratch = nullptr;  ///< [inbox or outbox, member, piece_bytes_]
    Messages::Batch batch;
  };

  void check(const m3d_transfer& transfer, bool direct) const;
  void send_and_receive(std::span<const m3d_transfer> transfers);
  void run_collectives(std::span<const m3d_transfer> transfers);
  /// Makes `round` the next one, and moves `transfers` and `offset` past it.
  void cut(Round& round, std::span<const m3d_transfer>& transfers, int64_t& offset) const;
  void start_piece(Round& round);
  void start_packed(Round& round);
  void finish_piece(Round& round);
  void finish_packed(Round& round);
  /// Makes this member's result from the others' bytes, which `terms_` points to.
  void combine(const Piece& piece);

  Piece piece_of(const m3d_transfer& transfer, int64_t offset = 0) const {
    return {transfer, members_, member_, offset, piece_bytes_};
  }
  std::byte* inbox(const Round& round, int member) const { return round.scratch + member * piece_bytes_; }
  std::byte* outbox(const Round& round, int member) const { return inbox(round, members_ + member); }

  int members_;
  int member_;
  std::vector<int> others_;  ///< From the next member on, so that not all start with the same one.
  int64_t piece_bytes_;
  std::unique_ptr<std::byte[]> scratch_;
  std::array<Round, 3> rounds_;  ///< One that travels, one that is summed, and one that is gathered.
  std::vector<const std::byte*> terms_;
  const Alarm& alarm_;
  Alarm broken_;
  Messages messages_;
};

/// What communicators on host memory share. Each adds `connect`, `abort` and its links. A device's
/// memory is staged through the host's.
class Communicator {
 public:
  explicit Communicator(const Context& context) : context_(context) {}
  virtual ~Communicator() = default;

  m3d_group* group(int32_t id, std::span<const int32_t> ranks);
  void exchange(m3d_group* group, m3d_stream* stream, std::span<const m3d_transfer> transfers);

 protected:
  const Context& context() const { return context_; }
  /// Call it from `connect`.
  void join(const m3d_job& job, const Alarm& alarm);
  /// Destroys the links, for a destructor that must outlast them.
  void drop_groups() { groups_.clear(); }
  virtual std::unique_ptr<Link> link(int32_t id, std::span<const int32_t> ranks, int member) = 0;

 private:
  struct Joined {
    std::unique_ptr<Group> group;
    int member;
    std::unique_ptr<Staging> staging;
  };

  Context context_;
  m3d_job job_{};
  const Alarm* alarm_ = nullptr;
  std::once_flag device_made_;
  m3d_instance device_{};
  std::deque<Joined> groups_;
};

}  // namespace m3d::exchange
