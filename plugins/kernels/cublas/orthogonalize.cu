// Muon's iterations in bf16, as batched products.
#include <m3d/orthogonalize.h>

#include <m3d/cuda_kernel.hpp>

#include "provider.hpp"

namespace m3d::cublas {
namespace {

constexpr int threads = 128;

/// Block x takes a row. `squares` is null if the numbers are only converted.
template <class From, class To>
__global__ void normalize_kernel(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                                 int64_t columns, const double* squares, double eps) {
  const float factor =
      squares != nullptr ? 1 / fmaxf(static_cast<float>(std::sqrt(*squares)), static_cast<float>(eps)) : 1.F;
  for (int64_t at = threadIdx.x * 8; at < columns; at += threads * 8) {
    cuda::Floats<8> values = cuda::load<8>(from + blockIdx.x * from_stride + at, columns - at).floats();
    M3D_UNROLL
    for (int i = 0; i < 8; ++i) values[i] *= factor;
    cuda::store(to + blockIdx.x * to_stride + at, columns - at, values);
  }
}

struct Orthogonalize {
  static constexpr KernelInfo info{M3D_OP_ORTHOGONALIZE, UINT32_MAX, {"iterations", "a", "b", "c", "eps"}};

  static void supports(const Call& call, const Provider& /*provider*/) { call.require(M3D_FP32); }

  static void run(const Call& call, Work work) {
    const Attributes given = call.attributes();
    const auto coefficient = [&](const char* name) { return static_cast<float>(given.number(name)); };
    uint32_t count = 0;
    while (call.output(count)) ++count;
    const int64_t rows = call.input(0).extent(0);
    const int64_t columns = call.input(0).extent(1);
    const int64_t side = std::min(rows, columns);
    Matrix y = work.scratch(M3D_BF16, rows, columns, count);
    Matrix next = work.scratch(M3D_BF16, rows, columns, count);
    const Matrix gram = work.scratch(M3D_BF16, side, side, count);
    const Matrix factor = work.scratch(M3D_BF16, side, side, count);
    const cuda::Grid grid{static_cast<unsigned>(rows), threads};

    for (uint32_t i = 0; work.launch() != nullptr && i < count; ++i) {
      cuda::launch(normalize_kernel<float, cuda::Bf16>, grid, *work.launch(),
                   call.input(i).data<const float>(), columns, y.data<cuda::Bf16>() + i * y.batch_stride,
                   y.stride, columns, call.input(count + i).data<const double>(), given.number("eps"));
    }
    // p(y y') y = y p(y' y), so the smaller Gram matrix serves.
    const bool tall = rows > columns;
    for (int64_t left = given.integer("iterations"); left > 0; --left) {
      work.multiply({gram, tall ? y.transpose() : y, tall ? y : y.transpose()});
      work.multiply({.result = factor,
                     .left = gram,
                     .right = gram,
                     .sum = gram,
                     .factor = coefficient("c"),
                     .sum_factor = coefficient("b")});
      work.multiply({.result = next,
                     .left = tall ? y : factor,
                     .right = tall ? factor : y,
                     .sum = y,
                     .sum_factor = coefficient("a")});
      std::swap(y, next);
    }
    for (uint32_t i = 0; work.launch() != nullptr && i < count; ++i) {
      cuda::launch(normalize_kernel<cuda::Bf16, float>, grid, *work.launch(),
                   y.data<const cuda::Bf16>() + i * y.batch_stride, y.stride, call.output(i).data<float>(),
                   columns, columns, nullptr, 0.0);
    }
  }
};

}  // namespace

void add_orthogonalize_kernel(Provider& provider) { add_ops<Orthogonalize>(provider); }

}  // namespace m3d::cublas
