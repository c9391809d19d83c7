// Stands in for plugins/kernels/cublas/hopper, as its headers describe it, so that the rest of that plugin
// runs.
#include <cmath>

#include "kernels/cublas/hopper/attention.hpp"
#include "kernels/cublas/hopper/products.hpp"
#include "kernels/cublas/hopper/weight_gradient.hpp"
#include "kernels/cudnn/frontend/graph.hpp"
#include "numbers.hpp"
#include "tests/cuda/stand_in/stand_in.hpp"

namespace m3d::cublas::hopper {
namespace {

double at(const Matrix& matrix, int64_t i, int64_t j) {
  return stand_in::element(CUDA_R_16BF, matrix.data<void>(),
                           matrix.transposed ? j * matrix.stride + i : i * matrix.stride + j);
}

void put(const std::optional<Matrix>& matrix, int64_t i, int64_t j, double value) {
  if (matrix)
    stand_in::set_element(CUDA_R_16BF, matrix->data<void>(), i * matrix->stride + j,
                          static_cast<float>(value));
}

double dot(const Product& product, const Matrix& right, int64_t i, int64_t j) {
  double sum = 0;
  for (int64_t k = 0; k < product.depth(); ++k) sum += at(product.left, i, k) * at(right, k, j);
  return sum;
}

double silu(double x) { return x / (1 + std::exp(-x)); }

void finish(const Product& product, int64_t i, int64_t j) {
  const double sum = dot(product, product.right, i, j) + (product.bias ? at(*product.bias, 0, j) : 0);
  if (product.epilogue == Epilogue::gelu || product.epilogue == Epilogue::swiglu) {
    const double up = product.up.right ? dot(product, *product.up.right, i, j) : 0;
    put(product.extra, i, j, sum);
    put(product.up.values, i, j, up);
    return put(product.result, i, j, product.up.right ? silu(sum) * up : stand_in::gelu(sum));
  }
  const double x = at(*product.extra, i, j);
  if (product.epilogue == Epilogue::gelu_slope)
    return put(product.result, i, j, sum * stand_in::slope(stand_in::gelu, x));
  put(product.result, i, j, sum * stand_in::slope(silu, x) * at(*product.up.values, i, j));
  put(product.up.result, i, j, sum * silu(x));
}

void exponentials_of_row(const Product& product, const Exponentials& rows, bool again, int64_t i) {
  const double reference = rows.references[i] + (again ? rows.excesses[i] : 0);
  for (int64_t j = 0; j < product.result.columns; ++j) {
    const auto excess = static_cast<float>(dot(product, product.right, i, j) - reference);
    float& sum = rows.sums[j / tile_columns * product.result.rows + i];
    sum = (j % tile_columns == 0 ? 0 : sum) + std::exp(excess);
    put(product.result, i, j, std::exp(excess));
    if (again || !(excess > Exponentials::largest_excess)) continue;
    rows.excesses[i] = std::max(rows.excesses[i], excess);
    *rows.overflowed = 1;
  }
}

void queue(Product product, cudaStream_t stream, const std::function<void(int64_t)>& of_row) {
  product.for_each_matrix([](const Matrix& matrix) {
    if (matrix.address % 16 != 0 || matrix.stride % granule != 0)
      throw failure("the copy engine needs aligned rows");
  });
  const auto work = [=] {
    for (int64_t i = 0; i < product.result.rows; ++i) of_row(i);
  };
  cuda::check(stand_in::enqueue(stream, work), "Hopper's stand-in");
}

}  // namespace

void multiply(const Product& product, cudaStream_t stream) {
  queue(product, stream, [=](int64_t i) {
    for (int64_t j = 0; j < product.result.columns; ++j) finish(product, i, j);
  });
}

void multiply(const Product& product, const Exponentials& rows, bool again, cudaStream_t stream) {
  queue(product, stream, [=](int64_t i) {
    if (!again || *rows.overflowed != 0) exponentials_of_row(product, rows, again, i);
  });
}

// Each term is the same share of the whole.
void multiply_in_slices(const Product& product, const Matrix& terms, const std::optional<Matrix>& sums,
                        cudaStream_t stream) {
  const auto share = [](const Matrix& among, int64_t column, double whole) {
    for (int64_t row = 0; row < among.rows; ++row)
      among.data<float>()[row * among.stride + column] =
          static_cast<float>(whole / static_cast<double>(among.rows));
  };
  queue(product, stream, [=](int64_t i) {
    for (int64_t j = 0; j < product.result.columns; ++j)
      share(terms, i * product.result.columns + j, dot(product, product.right, i, j));
    double sum = 0;
    for (int64_t k = 0; k < product.depth(); ++k) sum += at(product.left, i, k);
    if (sums) share(*sums, i, sum);
  });
}

void differentiate(const AttentionGradient& gradient, std::byte* workspace, const Launch& launch) {
  const auto& [batch, seq, size, scale, dy, q, k, v, y, lse, dq, dk, dv, segments, slopes, masked] = gradient;
  const auto gap = [](const Matrix& matrix) { return matrix.stride - matrix.columns; };
  const cudnn::Problem problem{M3D_BF16,
                               batch,
                               seq,
                               q.columns / size,
                               k.columns / size,
                               size,
                               scale,
                               0,
                               true,
                               false,
                               true,
                               false,
                               {gap(q), gap(k), gap(v)},
                               {gap(dq), gap(dk), gap(dv)},
                               gap(y),
                               masked && segments != nullptr,
                               masked && slopes != nullptr};
  cudnn::Operands operands{{q.data<void>(), k.data<void>(), v.data<void>(), y.data<void>(),
                            const_cast<float*>(lse), dy.data<void>(), dq.data<void>(), dk.data<void>(),
                            dv.data<void>()}};
  operands[cudnn::Operand::query_segments] = operands[cudnn::Operand::key_segments] =
      const_cast<int32_t*>(segments);
  operands[cudnn::Operand::slopes] = const_cast<float*>(slopes);
  cudnn::Graph(cudnn::Library(capability), problem).run(launch.stream(), operands, workspace);
}

}  // namespace m3d::cublas::hopper
