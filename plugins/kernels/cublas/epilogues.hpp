// A product's activation as a pass of its own.
#pragma once

#include "provider.hpp"

namespace m3d::cublas {

/// Writes the product's results. `first` has its plain product, and may be its result. `second` has the
/// factor's, if the epilogue is SwiGLU.
void apply_epilogue(const Work& work, const Product& product, const Matrix& first, const Matrix& second);

}  // namespace m3d::cublas
