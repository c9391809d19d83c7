// Stands in for plugins/kernels/cutlass/library, so that the rest of that plugin runs.
#include "kernels/cutlass/library/products.hpp"
#include "numbers.hpp"
#include "tests/cuda/stand_in/stand_in.hpp"

namespace m3d::grouped {
namespace {

void multiply_one(Kind kind, cudaDataType type, const Products& all, int index, bool adds) {
  const auto [rows, columns, depth] = all.sizes[index];
  const cudaDataType result_type = kind == Kind::weight_grad ? CUDA_R_32F : type;
  const auto read = [&](Products::Operand operand, cudaDataType as, bool transposed, int64_t i, int64_t j) {
    const int64_t stride = all.strides[operand][index];
    if (stride % granule != 0 || reinterpret_cast<uintptr_t>(all.matrices[operand][index]) % 16 != 0)
      throw failure("CUTLASS needs aligned matrices");
    return double{
        stand_in::element(as, all.matrices[operand][index], transposed ? j * stride + i : i * stride + j)};
  };
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      double sum = adds ? read(Products::sum, result_type, false, i, j) : 0;
      for (int64_t k = 0; k < depth; ++k)
        sum += read(Products::left, type, kind == Kind::weight_grad, i, k) *
               read(Products::right, type, kind == Kind::forward, k, j);
      stand_in::set_element(result_type, all.matrices[Products::result][index],
                            i * all.strides[Products::result][index] + j, static_cast<float>(sum));
    }
  }
}

}  // namespace

void multiply(Kind kind, m3d_dtype dtype, const Products& products, bool adds, cudaStream_t stream) {
  const auto work = [=] {
    for (int i = 0; i < products.count; ++i)
      multiply_one(kind, dtype == M3D_BF16 ? CUDA_R_16BF : CUDA_R_16F, products, i, adds);
  };
  cuda::check(stand_in::enqueue(stream, work), "CUTLASS's stand-in");
}

}  // namespace m3d::grouped
