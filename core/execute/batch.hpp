// One step's samples in host memory, ready to be copied to the device.
#pragma once

#include "core/execute/machine.hpp"
#include "core/train/setup.hpp"

namespace m3d::core {

/// Which samples to read.
struct BatchRequest {
  m3d_split split = M3D_SPLIT_TRAIN;
  int64_t first = 0;
  int64_t count = 0;
  int64_t length = 0;  ///< The sequence length to cut them to, unless all are shorter.
  int64_t shift = 0;   ///< From their numbers in the run, which key dropout, to their indices in the dataset.
  std::span<const int64_t> order;       ///< If not empty, their indices by their numbers.
  const void* const* fields = nullptr;  ///< If set, the one sample, of that length, which is then not read.

  int64_t index_of(int64_t number) const { return order.empty() ? number + shift : order[number]; }
};

class Batch {
 public:
  explicit Batch(const Setup& setup);

  /// Reads this data rank's share of the samples, pads it to whole micro-batches and counts its
  /// targets. Any one thread may call it. It allocates nothing.
  void read(const BatchRequest& request);

  /// With the length that the samples were cut to.
  const BatchRequest& request() const { return request_; }
  /// The same on every rank.
  int64_t micro_batches() const;
  int64_t tokens() const { return request_.count * shape_.layout().tokens; }
  /// This share's part of the denominator of each of the plan's losses.
  const std::vector<int64_t>& counts() const { return counts_; }
  /// Queues the copy of one micro-batch into the plan's input buffers.
  void send(Machine& machine, int64_t micro_batch) const;

  /// The numbers of the samples in this share.
  Range share() const;
  const m3d_sample_layout& layout() const { return shape_.layout(); }
  /// The fields of a row, until the next call.
  const void* const* fields(int64_t row);
  /// See m3d_task::count.
  int64_t count(const char* counter, int64_t row);

 private:
  uint64_t sample_bytes(std::size_t input) const;
  int64_t longest() const;
  void place_sample(int64_t row, int64_t index);
  void pad(int64_t row);

  const Setup& setup_;
  int64_t micro_batch_;
  SampleShape full_;
  SampleShape shape_;
  std::vector<std::unique_ptr<Allocation>> inputs_;  ///< In the order of Plan::inputs.
  std::vector<std::vector<int64_t>> whole_;          ///< One sample, before it is cut short.
  std::vector<void*> pointers_;
  std::vector<int64_t> counts_;
  BatchRequest request_;
};

}  // namespace m3d::core
