// Reading a device buffer as numbers.
#pragma once

#include "core/execute/runtime.hpp"

namespace m3d::test {

/// The elements of an fp32 or fp64 buffer.
inline std::vector<double> read_buffer(core::Runtime& runtime, const core::Buffer& buffer) {
  std::vector<double> values;
  runtime.read(buffer, [&](uint64_t /*offset*/, std::span<std::byte> bytes) {
    const auto append = [&](const auto* first) {
      values.insert(values.end(), first, first + bytes.size() / sizeof(*first));
    };
    if (buffer.type.dtype == M3D_FP64) return append(reinterpret_cast<const double*>(bytes.data()));
    append(reinterpret_cast<const float*>(bytes.data()));
  });
  return values;
}

}  // namespace m3d::test
