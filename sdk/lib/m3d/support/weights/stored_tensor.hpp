// A tensor whose elements lie in a mapped file, or in a checkpoint.
#pragma once

#include <cstdint>
#include <m3d/support/checkpoint/tensors.hpp>
#include <m3d/support/weights/dtype.hpp>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace m3d::weights {

using Shape = std::vector<int64_t>;

/// "[768, 3072]".
std::string shape_text(const Shape& shape);
using checkpoint::elements;

class SavedTensors;

/// Its creator has checked that the bytes fit the shape.
struct StoredTensor {
  std::string name;
  std::string dtype;  ///< As safetensors names it.
  Shape shape;
  std::string_view bytes;  ///< In row-major order, unless it is `saved`.
  std::string file;        ///< For messages.
  SavedTensors* saved = nullptr;

  /// It throws unless the elements are floating-point numbers, as the functions below do.
  const Dtype& float_dtype() const;
  void require_floats() const { float_dtype(); }
  /// Reads from the row-major index `first` on.
  void read(int64_t first, std::span<double> values) const;
  /// Reads from the row-major index `first` along one dimension, not past its end.
  void read_along(std::size_t dimension, int64_t first, std::span<double> values) const;
  bool is_zero() const;
  bool equals(const StoredTensor& other) const;
};

using Tensors = std::map<std::string, StoredTensor>;

}  // namespace m3d::weights
