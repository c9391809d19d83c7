// Checks attention whose dropout masks need not be the reference's.
#pragma once

#include "tools/check/conformance/cases.hpp"

namespace m3d::conformance {

/// It reads the masks off the forward pass, and says what is wrong with them or with the gradient, or "".
std::string check_attention_dropout(const Target& target, const Kernels& reference, m3d_dtype dtype);

}  // namespace m3d::conformance
