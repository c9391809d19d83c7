#include "common/weights/saved_tensors.hpp"

namespace m3d::weights {

std::shared_ptr<const checkpoint::Band> SavedTensors::find(const std::string& name, int64_t element,
                                                           bool whole) {
  constexpr std::size_t most_kept = 4;  // An export may take turns among Q, K and V.
  const std::lock_guard lock(mutex_);
  for (const Kept& each : kept_) {
    if (each.whole == whole && each.band->has(element) && each.name == name) return each.band;
  }
  if (kept_.size() == most_kept) kept_.pop_back();
  const auto band = std::make_shared<checkpoint::Band>(refusing_damage([&] {
    return reader_.read(name, checkpoint::Region::whole(all().at(name).shape), element,
                        whole ? INT64_MAX : checkpoint::Reader::band_bytes);
  }));
  return kept_.emplace_front(Kept{name, whole, band}).band;
}

}  // namespace m3d::weights
