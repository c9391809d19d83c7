// The gradient of the output layer's loss with no pass over the logits, in bf16 on Hopper.
//
// The product stores e = exp(logit - reference) for a reference of each row, and sums it. The logits'
// gradient is then dloss / sum times e, once the target's e has lost the sum. That factor is a row's, so it
// moves onto the small side of the two products that follow. The reference is the target's logit, so the sum
// is at least 1, and bf16 has the range for the rest. If a logit is too far above it, the product runs again
// with that logit as the reference.
#pragma once

#include "provider.hpp"

namespace m3d::cublas {

/// The tensors with an element for each row. `dlosses` is null if no gradient is wanted.
struct PerRow {
  const int32_t* targets;
  const float* dlosses;
  float* losses;
};

bool can_take_exponentials(const Provider& provider, const Matrix& x);

/// `linear_cross_entropy_grad` with no bias, for some rows. `scratch` has the shape of their logits.
void differentiate_by_exponentials(Work work, const Matrix& x, const Matrix& w, const PerRow& per_row,
                                   const Matrix& scratch, const Matrix& dx, const std::optional<Matrix>& dw);

}  // namespace m3d::cublas
