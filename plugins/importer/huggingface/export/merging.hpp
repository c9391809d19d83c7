// Turning the layers of the slot `linear` into plain linear maps, with their plugin's merger.
#pragma once

#include <m3d/merger.h>

#include <m3d/context.hpp>
#include <set>

#include "families/family.hpp"

namespace m3d::huggingface {

/// A parameter in memory, in fp64.
class Fp64Tensor {
 public:
  /// With no source it is zeros. The shape has at most M3D_MAX_RANK dimensions.
  Fp64Tensor(const std::string& path, const Shape& shape, const StoredTensor* source);
  Fp64Tensor(const Fp64Tensor&) = delete;
  Fp64Tensor& operator=(const Fp64Tensor&) = delete;
  ~Fp64Tensor() = default;

  /// Two views of the same elements.
  const StoredTensor& stored() const { return stored_; }
  const m3d_tensor* raw() const { return &raw_; }

 private:
  std::vector<double> values_;
  StoredTensor stored_;
  m3d_tensor raw_{};
};

/// If `model.linear` is not the plain map, this makes it so and returns what it was. Otherwise null.
Json make_linear_plain(Json& model);

class Merging {
 public:
  /// `linear` is from make_linear_plain. What the merger reads is taken out of `unplaced`.
  Merging(const Context& context, const Json& linear, const Tensors& weights, std::set<std::string>& unplaced,
          std::string source);

  /// False if the layers are plain already.
  explicit operator bool() const { return merger_.table != nullptr; }
  /// Changes a layer's weight or bias into the plain map's.
  void merge(Fp64Tensor& tensor) const;

 private:
  const Tensors& weights_;
  std::set<std::string>& unplaced_;
  std::string source_;
  m3d_instance merger_{};
};

}  // namespace m3d::huggingface
