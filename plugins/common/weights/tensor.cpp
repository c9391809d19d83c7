#include "common/weights/tensor.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <m3d/error.hpp>

#include "common/weights/saved_tensors.hpp"

namespace m3d::weights {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

double from_fp16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  double value = magnitude * 0x1p-24;  // Subnormal.
  if (magnitude >= 0x400) {
    const uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
    value = std::bit_cast<float>((magnitude << 13U) + (rebias << 23U));
  }
  return bits == magnitude ? value : -value;
}

/// The format does not promise alignment.
template <class Stored, class Convert>
void gather(std::string_view bytes, int64_t first, int64_t stride, std::span<double> values,
            const Convert& convert) {
  for (double& value : values) {
    Stored stored{};
    std::memcpy(&stored, bytes.data() + first * sizeof(Stored), sizeof(Stored));
    value = convert(stored);
    first += stride;
  }
}

void gather(std::string_view dtype, std::string_view bytes, int64_t first, int64_t stride,
            std::span<double> values) {
  if (dtype == "F32") {
    gather<float>(bytes, first, stride, values, [](float x) { return x; });
  } else if (dtype == "F64") {
    gather<double>(bytes, first, stride, values, [](double x) { return x; });
  } else if (dtype == "F16") {
    gather<uint16_t>(bytes, first, stride, values, [](uint16_t x) { return from_fp16(x); });
  } else if (dtype == "BF16") {
    gather<uint16_t>(bytes, first, stride, values, [](uint32_t x) { return std::bit_cast<float>(x << 16U); });
  } else {
    throw failure("a tensor of ", dtype, " cannot be read");
  }
}

/// Compares with `other`, or with zeros.
bool same_values(const StoredTensor& tensor, const StoredTensor* other) {
  std::array<double, 4096> left{};
  std::array<double, 4096> right{};
  tensor.verify();
  if (other != nullptr) other->verify();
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

void StoredTensor::verify() const {
  if (dtype == "F32" || dtype == "F64" || dtype == "F16" || dtype == "BF16") return;
  throw bad_input(file, ": ", name, " has the dtype ", dtype, "; weights must be F32, F16, BF16 or F64");
}

void StoredTensor::read(int64_t first, std::span<double> values) const {
  if (first < 0 || first > elements(shape) - std::ssize(values))
    throw failure("a read passes the end of ", name);
  if (saved == nullptr) return gather(dtype, bytes, first, 1, values);
  while (!values.empty()) {
    const auto band = saved->band(name, first);
    const int64_t count = std::min(std::ssize(values), band->first + band->count - first);
    gather(dtype, band->bytes, first - band->first, 1, values.first(count));
    first += count;
    values = values.subspan(count);
  }
}

void StoredTensor::read_along(std::size_t dimension, int64_t first, std::span<double> values) const {
  const int64_t stride = elements(std::span(shape).subspan(dimension + 1));
  gather(dtype, saved != nullptr ? std::string_view(saved->whole(name)->bytes) : bytes, first, stride,
         values);
}

bool StoredTensor::is_zero() const { return same_values(*this, nullptr); }

bool StoredTensor::equals(const StoredTensor& other) const {
  return shape == other.shape && same_values(*this, &other);
}

}  // namespace m3d::weights
