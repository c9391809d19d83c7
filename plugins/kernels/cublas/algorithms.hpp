// The algorithms for a product, in the order in which a choice numbers them:
//
// 1. Hopper's own kernel, for the epilogues that it has, or for a small weight's gradient.
// 2. Each algorithm of cuBLASLt that has the epilogue.
// 3. Each that lacks it, with the epilogue as a pass of its own.
#pragma once

#include "provider.hpp"

namespace m3d::cublas {

class Algorithms {
 public:
  Algorithms(const Provider& provider, const Product& product);

  int count() const { return own_ + fused_ + apart_; }
  /// Whether any does the epilogue inside the product.
  bool fuses() const { return own_ + fused_ > 0; }
  /// The GPU, the libraries and the product's form, as one line.
  std::string key(const Provider& provider, const Product& product) const;
  /// A choice past the last means the last.
  void run(Work work, const Product& product, int64_t choice) const;

 private:
  int own_, fused_, apart_;
};

/// The algorithm that this machine's cache has, or else the one that timing finds best.
int64_t fastest_algorithm(const Provider& provider, const Product& product, const Launch& launch);

}  // namespace m3d::cublas
