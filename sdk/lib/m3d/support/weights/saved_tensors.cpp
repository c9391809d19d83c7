// A cache of the chunks last read from a checkpoint's shards.
#include <m3d/support/weights/saved_tensors.hpp>

namespace m3d::weights {

std::shared_ptr<const checkpoint::Chunk> SavedTensors::find(const std::string& name, int64_t element,
                                                            bool whole) {
  constexpr std::size_t most_kept = 4;  // An export may take turns among Q, K and V.
  const std::lock_guard lock(mutex_);
  for (const Kept& each : kept_) {
    if (each.whole == whole && each.chunk->has(element) && each.name == name) return each.chunk;
  }
  if (kept_.size() == most_kept) kept_.pop_back();
  const auto chunk = std::make_shared<checkpoint::Chunk>(damage_as_bad_input([&] {
    return reader_.read(name, checkpoint::Region::whole(all().at(name).shape), element,
                        whole ? INT64_MAX : checkpoint::Reader::chunk_bytes);
  }));
  return kept_.emplace_front(Kept{name, whole, chunk}).chunk;
}

}  // namespace m3d::weights
