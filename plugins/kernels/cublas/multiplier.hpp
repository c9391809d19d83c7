// All calls into cuBLASLt.
#pragma once

#include <memory>

#include "matrix.hpp"

namespace m3d::cublas {

/// Multiplies on the GPU that was current when it was made. Products of one form share their algorithms.
class Multiplier {
 public:
  explicit Multiplier(bool tf32);
  ~Multiplier();

  /// cuBLASLt's version, and the options that its algorithms depend on.
  std::string identity() const;
  /// How many the heuristic offers, without looking at addresses. It may have none for an epilogue.
  int algorithms(const Product& product);
  /// The most bytes that any of them needs. It throws if there is none.
  std::size_t workspace(const Product& product);
  /// Queues a product that was asked about. The workspace is aligned to 256 bytes.
  void run(const Product& product, int algorithm, void* workspace, cudaStream_t stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace m3d::cublas
