// The compact list of each saved tensor's boxes.
#include <m3d/support/checkpoint/tensors.hpp>

namespace m3d::checkpoint {

bool Box::meets(const Region& region) const {
  if (region.shape.size() != shape.size()) return false;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (std::max(origin[i], region.origin[i]) >=
        std::min(origin[i] + shape[i], region.origin[i] + region.shape[i]))
      return false;
  }
  return true;
}

int64_t elements(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

Box Tensor::box(std::size_t index) const {
  const std::size_t each = numbers_.size() / box_count();
  const std::size_t rank = each / 2 - 1;
  const std::span own = std::span(numbers_).subspan(index * each, each);
  const std::size_t first = index > 0 ? checksum_ends_[index - 1] : 0;
  return {own.first(rank), own.subspan(rank, rank), own[2 * rank], own[2 * rank + 1],
          std::span(checksums_).subspan(first, checksum_ends_[index] - first)};
}

void Tensor::add(const Box& box) {
  for (const std::span<const int64_t> list : {box.origin, box.shape})
    numbers_.insert(numbers_.end(), list.begin(), list.end());
  numbers_.insert(numbers_.end(), {box.shard, box.offset});
  checksums_.insert(checksums_.end(), box.checksums.begin(), box.checksums.end());
  checksum_ends_.push_back(checksums_.size());
}

void Tensors::merge(const Tensors& part) {
  const int64_t earlier_shards = std::ssize(shards);
  shards.insert(shards.end(), part.shards.begin(), part.shards.end());
  for (const auto& [name, tensor] : part.by_name) {
    Tensor& all = by_name[name];
    all.dtype = tensor.dtype;
    all.shape = tensor.shape;
    for (std::size_t i = 0; i < tensor.box_count(); ++i) {
      Box box = tensor.box(i);
      box.shard += earlier_shards;
      all.add(box);
    }
  }
}

}  // namespace m3d::checkpoint
