// Starting messages in batches, and waiting for a batch.
#pragma once

#include <m3d/collectives/link.hpp>
#include <memory>
#include <vector>

namespace m3d::exchange {

/// A link, with the deadlines and the names of ranks that it does not know about.
class Messages {
 public:
  struct Request {
    std::size_t number;
    int member;
  };
  using Batch = std::vector<Request>;

  /// `ranks` are the members' ranks in the job, and `member` is this one's place among them.
  Messages(std::unique_ptr<Link> link, std::span<const int32_t> ranks, int member, double timeout,
           const Alarm& alarm);

  void send(Batch& batch, int member, std::span<const std::byte> bytes);
  void receive(Batch& batch, int member, std::span<std::byte> bytes);
  /// Returns when the batch is done, and empty.
  void wait(Batch& batch);
  void cancel(const char* reason) noexcept { link_->cancel(reason); }

 private:
  std::size_t add(Batch& batch, int member);
  Error expired(const Batch& batch) const;

  std::unique_ptr<Link> link_;
  std::vector<int32_t> ranks_;
  int member_;
  double timeout_;
  const Alarm& alarm_;
  std::size_t numbers_ = 0;
  std::vector<std::size_t> free_numbers_;
};

}  // namespace m3d::exchange
