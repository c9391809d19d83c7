// Copies a collective's operands from a device to host memory, and its results back.
#include <m3d/collectives/staging.hpp>
#include <utility>

namespace m3d::collectives {
namespace {

uint64_t aligned(uint64_t bytes) { return (bytes + 63) / 64 * 64; }

}  // namespace

std::string device_name(const Context& context) {
  const Option type = context.setting("run.device")["type"];
  return !type || type.text() == "auto" ? "cuda" : type.text();
}

m3d_instance create_device(const Context& context, const m3d_job& job) {
  return context.create_named(M3D_DEVICE_KIND, device_name(context).c_str(),
                              {{"local_rank", job.local_rank}});
}

Staging::Staging(const m3d_instance& device, int member)
    : table_(*static_cast<const m3d_device*>(device.table)), device_(device.self), member_(member) {
  call(table_.create_event, device_, &event_);
}

Staging::~Staging() {
  if (memory_ != nullptr) table_.deallocate(device_, M3D_SPACE_HOST, memory_, capacity_);
  table_.destroy_event(device_, event_);
}

Staging::Sizes Staging::sizes_of(const m3d_transfer& transfer) const {
  const uint64_t element = M3D_DTYPE_BITS(transfer.dtype) / 8;
  const uint64_t total_bytes = transfer.count * element;
  const uint64_t shard =
      transfer.bounds != nullptr ? (transfer.bounds[member_ + 1] - transfer.bounds[member_]) * element : 0;
  switch (transfer.kind) {
    case M3D_REDUCE_SCATTER:
    case M3D_REDUCE_SCATTER_ADD:
      return {total_bytes, shard};
    case M3D_ALL_GATHER:
      return {shard, total_bytes};
    case M3D_SEND:
      return {total_bytes, 0};
    case M3D_RECEIVE:
      return {0, total_bytes};
    default:
      return {total_bytes, total_bytes};
  }
}

std::span<const m3d_transfer> Staging::fetch(m3d_stream* stream, std::span<const m3d_transfer> transfers) {
  const auto room_for_to = [&](const m3d_transfer& transfer) {
    return transfer.kind == M3D_ALL_REDUCE ? 0 : aligned(sizes_of(transfer).to);
  };
  uint64_t total = 0;
  for (const m3d_transfer& transfer : transfers)
    total += aligned(sizes_of(transfer).from) + room_for_to(transfer);
  reserve(total);

  staged_.assign(transfers.begin(), transfers.end());
  auto* free = static_cast<std::byte*>(memory_);
  for (m3d_transfer& staged : staged_) {
    const m3d_transfer original = staged;
    const Sizes sizes = sizes_of(original);
    staged.from = std::exchange(free, free + aligned(sizes.from));
    staged.to =
        original.kind == M3D_ALL_REDUCE ? staged.from : std::exchange(free, free + room_for_to(original));
    copy(stream, staged.from, original.from, sizes.from);
    if (original.kind == M3D_REDUCE_SCATTER_ADD) copy(stream, staged.to, original.to, sizes.to);
  }
  finish(stream);
  return staged_;
}

void Staging::deliver(m3d_stream* stream, std::span<const m3d_transfer> transfers) {
  for (std::size_t i = 0; i < transfers.size(); ++i)
    copy(stream, transfers[i].to, staged_[i].to, sizes_of(transfers[i]).to);
  finish(stream);  // The next exchange may be on another stream.
}

void Staging::reserve(uint64_t bytes) {
  if (bytes <= capacity_) return;
  if (memory_ != nullptr)
    table_.deallocate(device_, M3D_SPACE_HOST, std::exchange(memory_, nullptr), capacity_);
  capacity_ = 0;
  call(table_.allocate, device_, M3D_SPACE_HOST, bytes, &memory_);
  capacity_ = bytes;
}

void Staging::copy(m3d_stream* stream, void* to, const void* from, uint64_t bytes) const {
  if (bytes > 0) call(table_.copy, device_, stream, to, from, bytes);
}

void Staging::finish(m3d_stream* stream) const {
  call(table_.record, device_, stream, event_);
  call(table_.wait, device_, nullptr, event_);
}

}  // namespace m3d::collectives
