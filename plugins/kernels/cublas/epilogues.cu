// The kernel that applies an epilogue which the product itself lacks.
#include "formulas.cuh"
#include "rows.hpp"

namespace m3d::cublas {
namespace {

constexpr int threads = 128;

struct Operands {
  Matrix sums[2], inputs[2], results[2];
};

/// Block x takes a row.
template <class Formula, class T>
__global__ void epilogue_kernel(const __grid_constant__ Operands on) {
  const int64_t column = (int64_t{blockIdx.y} * threads + threadIdx.x) * 8;
  const int64_t left = on.sums[0].columns - column;
  if (left <= 0) return;
  const auto place = [&](const Matrix& matrix) {
    return reinterpret_cast<T*>(matrix.address) + blockIdx.x * matrix.stride + column;
  };
  cuda::Floats<8> sums[2] = {}, inputs[2] = {}, results[2] = {};
  M3D_UNROLL
  for (int i = 0; i < 2; ++i) {
    if (i + 1 <= Formula::products) sums[i] = cuda::load<8>(place(on.sums[i]), left).floats();
    if (i + 1 <= Formula::inputs) inputs[i] = cuda::load<8>(place(on.inputs[i]), left).floats();
  }
  M3D_UNROLL
  for (int i = 0; i < 8; ++i) {
    const float sum[2] = {sums[0][i], sums[1][i]};
    const float read[2] = {inputs[0][i], inputs[1][i]};
    float out[2] = {};
    Formula::apply(sum, read, out);
    results[0][i] = out[0];
    results[1][i] = out[1];
  }
  M3D_UNROLL
  for (int i = 0; i < Formula::results; ++i) cuda::store(place(on.results[i]), left, results[i]);
}

}  // namespace

void apply_epilogue(const Work& work, const Product& product, const Matrix& first, const Matrix& second) {
  if (work.launch() == nullptr) return;
  const Operands on{{first, second},
                    {product.extra.value_or(first), product.up.values.value_or(first)},
                    {product.result, product.up.result.value_or(first)}};
  const cuda::Grid grid{{static_cast<unsigned>(first.rows), cuda::blocks_for(first.columns, threads * 8)},
                        threads};
  with_formula(product.epilogue, [&]<class Formula>(Formula) {
    cuda::launch(
        first.dtype == M3D_BF16 ? epilogue_kernel<Formula, cuda::Bf16> : epilogue_kernel<Formula, cuda::Fp16>,
        grid, *work.launch(), on);
  });
}

}  // namespace m3d::cublas
