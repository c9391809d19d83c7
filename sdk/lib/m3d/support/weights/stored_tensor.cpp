// Reads stored tensors as fp64, those of a checkpoint through a cache of chunks, and compares them.
#include <algorithm>
#include <array>
#include <m3d/error.hpp>
#include <m3d/support/weights/saved_tensors.hpp>
#include <m3d/support/weights/stored_tensor.hpp>

namespace m3d::weights {
namespace {

void gather(const StoredTensor& tensor, std::string_view bytes, int64_t first, int64_t stride,
            std::span<double> values) {
  const Dtype& type = tensor.float_dtype();
  convert(bytes.data() + first * type.bytes(), type.id, values.data(), M3D_FP64, values.size(), stride);
}

/// Compares with `other`, or with zeros.
bool same_values(const StoredTensor& tensor, const StoredTensor* other) {
  std::array<double, 4096> left{};
  std::array<double, 4096> right{};
  const int64_t total = elements(tensor.shape);
  for (int64_t first = 0; first < total; first += std::ssize(left)) {
    const int64_t count = std::min(std::ssize(left), total - first);
    tensor.read(first, std::span(left).first(count));
    if (other != nullptr) other->read(first, std::span(right).first(count));
    if (!std::equal(left.begin(), left.begin() + count, right.begin())) return false;
  }
  return true;
}

}  // namespace

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += concat(text.empty() ? "" : ", ", extent);
  return concat("[", text, "]");
}

const Dtype& StoredTensor::float_dtype() const {
  if (const Dtype* found = find_float_dtype(dtype)) return *found;
  throw bad_input(file, ": ", name, " has the dtype ", dtype, "; weights must be F32, F16, BF16 or F64");
}

void StoredTensor::read(int64_t first, std::span<double> values) const {
  if (first < 0 || first > elements(shape) - std::ssize(values))
    throw failure("a read passes the end of ", name);
  if (saved == nullptr) return gather(*this, bytes, first, 1, values);
  while (!values.empty()) {
    const auto chunk = saved->chunk(name, first);
    const int64_t count = std::min(std::ssize(values), chunk->first + chunk->count - first);
    gather(*this, chunk->bytes, first - chunk->first, 1, values.first(count));
    first += count;
    values = values.subspan(count);
  }
}

void StoredTensor::read_along(std::size_t dimension, int64_t first, std::span<double> values) const {
  const int64_t stride = elements(std::span(shape).subspan(dimension + 1));
  gather(*this, saved != nullptr ? std::string_view(saved->whole(name)->bytes) : bytes, first, stride,
         values);
}

bool StoredTensor::is_zero() const { return same_values(*this, nullptr); }

bool StoredTensor::equals(const StoredTensor& other) const {
  return shape == other.shape && same_values(*this, &other);
}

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
