// Instantiates and launches CUTLASS's grouped GEMM.
#include <cutlass/gemm/device/gemm_grouped.h>
#include <cutlass/gemm/kernel/default_gemm_grouped.h>

#include "products.hpp"

namespace m3d::grouped {
namespace {

using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

/// Its 64 KiB of shared memory suit every GPU from Ampere on.
template <class T, class Left, class Right, class Result>
using Grouped = cutlass::gemm::device::GemmGrouped<typename cutlass::gemm::kernel::DefaultGemmGrouped<
    T, Left, cutlass::ComplexTransform::kNone, granule, T, Right, cutlass::ComplexTransform::kNone, granule,
    Result, RowMajor, float, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, GemmShape<128, 128, 32>,
    GemmShape<64, 64, 32>, GemmShape<16, 8, 16>,
    cutlass::epilogue::thread::LinearCombination<Result, 16 / sizeof(Result), float, float>,
    cutlass::gemm::threadblock::GemmBatchedIdentityThreadblockSwizzle, 4>::GemmKernel>;

template <class T, class Left, class Right, class Result>
void run(const Products& all, bool adds, cudaStream_t stream) {
  using Gemm = Grouped<T, Left, Right, Result>;
  static_assert(sizeof(Products::Size) == sizeof(cutlass::gemm::GemmCoord));
  int gpu = 0;
  int multiprocessors = 0;
  cuda::check(cudaGetDevice(&gpu), "cudaGetDevice");
  cuda::check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, gpu),
              "cudaDeviceGetAttribute");
  const auto factor = [&](int operand) { return reinterpret_cast<T**>(all.matrices[operand]); };
  const auto result = [&](int operand) { return reinterpret_cast<Result**>(all.matrices[operand]); };
  // Two blocks fit the registers of a multiprocessor, and each goes through many tiles.
  const typename Gemm::Arguments arguments(
      reinterpret_cast<cutlass::gemm::GemmCoord*>(all.sizes), all.count, 2 * multiprocessors,
      {1.F, adds ? 1.F : 0.F}, factor(Products::left), factor(Products::right), result(Products::sum),
      result(Products::result), all.strides[Products::left], all.strides[Products::right],
      all.strides[Products::sum], all.strides[Products::result]);
  if (const cutlass::Status status = Gemm()(arguments, nullptr, stream); status != cutlass::Status::kSuccess)
    throw failure("CUTLASS's grouped product failed: ", cutlassGetStatusString(status));
}

template <class T>
void run_kind(Kind kind, const Products& products, bool adds, cudaStream_t stream) {
  if (kind == Kind::forward) run<T, RowMajor, ColumnMajor, T>(products, adds, stream);
  if (kind == Kind::input_grad) run<T, RowMajor, RowMajor, T>(products, adds, stream);
  if (kind == Kind::weight_grad) run<T, ColumnMajor, RowMajor, float>(products, adds, stream);
}

}  // namespace

void multiply(Kind kind, m3d_dtype dtype, const Products& products, bool adds, cudaStream_t stream) {
  (dtype == M3D_BF16 ? run_kind<cutlass::bfloat16_t> : run_kind<cutlass::half_t>)(kind, products, adds,
                                                                                  stream);
}

}  // namespace m3d::grouped
