#include "cublas_lt.hpp"

#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <vector>

#include "numbers.hpp"
#include "tests/cuda/stand_in/stand_in.hpp"

struct cublasLtContext {
  int device;
};

namespace m3d::stand_in {
namespace {

std::atomic<uint64_t> heuristics, products, flops, aligned_flops, summing_products;
std::atomic<bool> has_epilogues{true};
std::atomic<int> fastest_algorithm{0};
std::atomic<int> last_algorithm{0};
constexpr int algorithms = 3;

struct Layout {
  cudaDataType type;
  int64_t rows, columns, ld;
  int32_t batch = 1;
  int64_t batch_stride = 0;

  int64_t bytes() const { return ((batch - 1) * batch_stride + (columns - 1) * ld + rows) * size_of(type); }
  /// The most that its shape lets every column be aligned to.
  uint32_t alignment() const {
    const auto bits =
        static_cast<uint64_t>((rows | ld | (batch > 1 ? batch_stride : 0)) * size_of(type)) | 16U;
    return 1U << std::countr_zero(bits);
  }
};

struct Operation {
  cublasComputeType_t compute;
  cudaDataType scale;
  int32_t transa = CUBLAS_OP_N, transb = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
  void* aux = nullptr;
  int64_t aux_ld = 0;
  std::array<const float*, 2> scales{};
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignment{256, 256, 256, 256};
};

struct Algorithm {
  std::array<int64_t, 3> sizes;
  std::array<uint32_t, 6> alignment;  ///< Of A, B, C, D, the bias and the auxiliary matrix.
  uint16_t rounds_halfway;
  uint16_t number;
  uint64_t workspace;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <class T>
T& as(void* handle) {
  return *static_cast<T*>(handle);
}

cublasStatus_t refuse(cublasStatus_t status, const char* why) {
  std::fprintf(stderr, "cuBLASLt stand-in: %s\n", why);
  return status;
}

template <class T>
cublasStatus_t set(T& attribute, const void* value, std::size_t bytes) {
  if (value == nullptr || bytes != sizeof(T))
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "an attribute's size");
  std::memcpy(&attribute, value, sizeof(T));
  return CUBLAS_STATUS_SUCCESS;
}

/// D = alpha op(A) op(B) + beta C + bias, where D is m x n and the sum runs over k.
struct Product {
  Operation operation;
  std::array<Layout, 4> layouts;
  std::array<const void*, 4> pointers{};
  float alpha = 0, beta = 0;

  bool transposed(int matrix) const {
    return (matrix == 0 ? operation.transa : operation.transb) != CUBLAS_OP_N;
  }
  int64_t m() const { return layouts[3].rows; }
  int64_t n() const { return layouts[3].columns; }
  int64_t k() const { return transposed(0) ? layouts[0].rows : layouts[0].columns; }
  bool has(uint32_t part) const { return (operation.epilogue & part) == part; }
  bool has_bias() const { return has(CUBLASLT_EPILOGUE_BIAS); }
  bool has_aux() const { return has(CUBLASLT_EPILOGUE_GELU_AUX) || has(CUBLASLT_EPILOGUE_DGELU); }
  bool sums_b() const { return has(CUBLASLT_EPILOGUE_BGRADB); }

  cublasStatus_t check_epilogue() const {
    if (operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT || operation.epilogue == CUBLASLT_EPILOGUE_BIAS)
      return CUBLAS_STATUS_SUCCESS;
    constexpr std::array<uint32_t, 6> known{CUBLASLT_EPILOGUE_GELU,     CUBLASLT_EPILOGUE_GELU_BIAS,
                                            CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_GELU_AUX_BIAS,
                                            CUBLASLT_EPILOGUE_DGELU,    CUBLASLT_EPILOGUE_BGRADB};
    if (std::ranges::count(known, operation.epilogue) == 0 || layouts[3].batch > 1 ||
        (sums_b() && !transposed(1)))
      return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "this epilogue");
    if (has_aux() && (operation.aux_ld % 8 != 0 || operation.aux_ld < m()))
      return refuse(CUBLAS_STATUS_INVALID_VALUE, "the auxiliary matrix's leading dimension");
    if (has_epilogues) return CUBLAS_STATUS_SUCCESS;
    return sums_b() ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  /// D's element (i, j), from what the product and C give.
  float finish(float value, int64_t i, int64_t j) const {
    const cudaDataType type = layouts[3].type;
    if (has_bias()) value += element(type, operation.bias, i);
    if (has(CUBLASLT_EPILOGUE_GELU_AUX)) set_element(type, operation.aux, j * operation.aux_ld + i, value);
    if (has(CUBLASLT_EPILOGUE_GELU)) return static_cast<float>(gelu(value));
    if (!has(CUBLASLT_EPILOGUE_DGELU)) return value;
    const double x = element(type, operation.aux, j * operation.aux_ld + i);
    return static_cast<float>(value * slope(gelu, x));
  }

  cublasStatus_t check_fp8() const {
    const auto& [a, b, c, d] = layouts;
    const bool listed = size_of(b.type) == 1 && (a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3) &&
                        size_of(d.type) > 1 && operation.compute == CUBLAS_COMPUTE_32F &&
                        (operation.epilogue & ~CUBLASLT_EPILOGUE_BIAS) <= CUBLASLT_EPILOGUE_DEFAULT;
    const bool aligned = a.alignment() == 16 && b.alignment() == 16 && d.alignment() == 16;
    return listed && aligned && transposed(0) && !transposed(1)
               ? CUBLAS_STATUS_SUCCESS
               : refuse(CUBLAS_STATUS_NOT_SUPPORTED, "this product in fp8");
  }

  cublasStatus_t check() const {
    const auto& [a, b, c, d] = layouts;
    for (const Layout& layout : layouts) {
      if (layout.rows < 1 || layout.columns < 1 || layout.ld < layout.rows || layout.batch != d.batch)
        return refuse(CUBLAS_STATUS_INVALID_VALUE, "an impossible layout");
      if (std::max(layout.rows, layout.columns) > INT32_MAX) return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if ((transposed(0) ? a.columns : a.rows) != m() || (transposed(1) ? b.rows : b.columns) != n() ||
        (transposed(1) ? b.columns : b.rows) != k() || c.rows != m() || c.columns != n() ||
        c.type != d.type) {
      return refuse(CUBLAS_STATUS_INVALID_VALUE, "the shapes do not match");
    }
    if (size_of(a.type) == 1) return check_fp8();
    const bool narrow = a.type == CUDA_R_16BF || a.type == CUDA_R_16F;
    const bool listed = operation.compute == CUBLAS_COMPUTE_32F
                            ? (narrow || a.type == CUDA_R_32F) && (d.type == a.type || d.type == CUDA_R_32F)
                            : operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a.type == CUDA_R_32F &&
                                  d.type == CUDA_R_32F;
    if (!listed || a.type != b.type || operation.scale != CUDA_R_32F)
      return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "these types");
    return check_epilogue();
  }

  /// op(A)'s rows, or op(B)'s columns, each with its k numbers side by side.
  void gather(int matrix, int64_t batch, std::vector<float>& lines) const {
    const Layout& layout = layouts.at(matrix);
    const bool along_columns = transposed(matrix) == (matrix == 0);
    const int64_t depth = k();
    lines.resize(layout.rows * layout.columns);
    for (int64_t column = 0; column < layout.columns; ++column) {
      for (int64_t row = 0; row < layout.rows; ++row) {
        float value =
            element(layout.type, pointers.at(matrix), batch * layout.batch_stride + column * layout.ld + row);
        if (operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32)
          value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0x1FFFU);
        if (const float* scale = operation.scales.at(matrix)) value *= *scale;
        lines[along_columns ? column * depth + row : row * depth + column] = value;
      }
    }
  }

  void run(const Algorithm& algorithm) const {
    const auto& [a, b, c, d] = layouts;
    const int64_t depth = k();
    std::vector<float> rows;
    std::vector<float> columns;
    for (int64_t batch = 0; batch < d.batch; ++batch) {
      gather(0, batch, rows);
      gather(1, batch, columns);
      for (int64_t j = 0; j < n(); ++j) {
        const float* column = &columns[j * depth];
        if (sums_b())
          set_element(d.type, operation.bias, j,
                      static_cast<float>(std::accumulate(column, column + depth, 0.0)));
        for (int64_t i = 0; i < m(); ++i) {
          float value = dot(&rows[i * depth], &columns[j * depth], depth / 2);
          if (algorithm.rounds_halfway != 0) value = rounded(d.type, value);
          value += dot(&rows[i * depth + depth / 2], &columns[j * depth + depth / 2], depth - depth / 2);
          value *= alpha;
          if (beta != 0) value += beta * element(c.type, pointers[2], batch * c.batch_stride + j * c.ld + i);
          value = finish(value, i, j);
          set_element(d.type, const_cast<void*>(pointers[3]), batch * d.batch_stride + j * d.ld + i, value);
        }
      }
    }
  }

  /// The manual does not say in what order it adds, so this stays as near to every order as it can.
  __attribute__((no_sanitize("address", "undefined"))) static float dot(const float* a, const float* b,
                                                                        int64_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; ++i) sum += double{a[i]} * b[i];
    return static_cast<float>(sum);
  }

  bool overlaps_result(int matrix) const {
    const auto first = reinterpret_cast<intptr_t>(pointers.at(matrix));
    const auto result = reinterpret_cast<intptr_t>(pointers[3]);
    return first < result + layouts[3].bytes() && result < first + layouts.at(matrix).bytes();
  }

  cublasStatus_t check_memory(const Algorithm& algorithm, int device) const {
    for (int matrix = 0; matrix < 4; ++matrix) {
      if (device_of(pointers.at(matrix), layouts.at(matrix).bytes()) != device)
        return refuse(CUBLAS_STATUS_EXECUTION_FAILED, "a matrix is not in this device's memory");
      if (reinterpret_cast<uintptr_t>(pointers.at(matrix)) % algorithm.alignment.at(matrix) != 0)
        return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "a matrix is less aligned than the preference said");
      if (matrix < 3 && overlaps_result(matrix) && (matrix < 2 || pointers[2] != pointers[3]))
        return refuse(CUBLAS_STATUS_INVALID_VALUE, "D overlaps an input");
    }
    if ((has_bias() || sums_b()) &&
        (device_of(operation.bias, (sums_b() ? n() : m()) * size_of(layouts[3].type)) != device ||
         reinterpret_cast<uintptr_t>(operation.bias) % algorithm.alignment[4] != 0)) {
      return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "the bias is misplaced");
    }
    if (has_aux() && (device_of(operation.aux,
                                ((n() - 1) * operation.aux_ld + m()) * size_of(layouts[3].type)) != device ||
                      reinterpret_cast<uintptr_t>(operation.aux) % algorithm.alignment[5] != 0 ||
                      operation.aux == pointers[3])) {
      return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "the auxiliary matrix is misplaced");
    }
    return CUBLAS_STATUS_SUCCESS;
  }
};

Product product_of(void* operation, void* a, void* b, void* c, void* d) {
  return {as<Operation>(operation), {as<Layout>(a), as<Layout>(b), as<Layout>(c), as<Layout>(d)}};
}

}  // namespace

CublasUse cublas_use() {
  return {heuristics, products, flops, aligned_flops, summing_products, last_algorithm};
}

void make_fastest(int algorithm) { fastest_algorithm = algorithm; }

void offer_epilogues(bool offered) { has_epilogues = offered; }

}  // namespace m3d::stand_in

using namespace m3d::stand_in;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  *lightHandle = new cublasLtContext{device};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  delete lightHandle;
  return CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion() { return 1; }

const char* cublasLtGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED" : "another status";
}
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "the stand-in refused"; }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  *matLayout = reinterpret_cast<cublasLtMatrixLayout_t>(
      new Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  delete &as<Layout>(matLayout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr, const void* buf,
                                                size_t sizeInBytes) {
  auto& layout = as<Layout>(matLayout);
  if (attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return set(layout.batch, buf, sizeInBytes);
  if (attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return set(layout.batch_stride, buf, sizeInBytes);
  return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "this attribute of a layout");
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  *matmulDesc = reinterpret_cast<cublasLtMatmulDesc_t>(new Operation{computeType, scaleType});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  delete &as<Operation>(matmulDesc);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  auto& operation = as<Operation>(matmulDesc);
  if (attr == CUBLASLT_MATMUL_DESC_TRANSA) return set(operation.transa, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_TRANSB) return set(operation.transb, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE) return set(operation.epilogue, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return set(operation.bias, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER) return set(operation.aux, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) return set(operation.aux_ld, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) return set(operation.scales[0], buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) return set(operation.scales[1], buf, sizeInBytes);
  return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "this attribute of an operation");
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  *pref = reinterpret_cast<cublasLtMatmulPreference_t>(new Preference);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  delete &as<Preference>(pref);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  auto& preference = as<Preference>(pref);
  if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return set(preference.workspace, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return set(preference.reductions, buf, sizeInBytes);
  if (attr >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
      attr <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)
    return set(preference.alignment.at(attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), buf, sizeInBytes);
  return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "this attribute of a preference");
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*lightHandle*/,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int* returnAlgoCount) {
  if (requestedAlgoCount <= 0) return CUBLAS_STATUS_INVALID_VALUE;
  const Product product = product_of(operationDesc, Adesc, Bdesc, Cdesc, Ddesc);
  if (const cublasStatus_t status = product.check(); status != CUBLAS_STATUS_SUCCESS) return status;
  ++heuristics;
  const auto& wishes = as<Preference>(preference);
  Algorithm algorithm{{product.m(), product.n(), product.k()}};
  std::copy(wishes.alignment.begin(), wishes.alignment.end(), algorithm.alignment.begin());
  algorithm.alignment[4] = 1U << std::countr_zero(reinterpret_cast<uintptr_t>(product.operation.bias) | 256U);
  algorithm.alignment[5] = 1U << std::countr_zero(reinterpret_cast<uintptr_t>(product.operation.aux) | 256U);
  if (product.k() >= 32) {
    algorithm.rounds_halfway =
        wishes.reductions & (CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE);
    algorithm.workspace = std::min<uint64_t>(wishes.workspace, product.m() * product.n() * 4);
  }
  *returnAlgoCount = std::min(requestedAlgoCount, algorithms);
  for (int number = 0; number < *returnAlgoCount; ++number) {
    algorithm.number = static_cast<uint16_t>(number);
    cublasLtMatmulHeuristicResult_t& result = heuristicResultsArray[algorithm.number];
    result = {.workspaceSize = algorithm.workspace, .state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(&result.algo, &algorithm, sizeof algorithm);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc, const void* B,
                              cublasLtMatrixLayout_t Bdesc, const void* beta, const void* C,
                              cublasLtMatrixLayout_t Cdesc, void* D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  Product product = product_of(computeDesc, Adesc, Bdesc, Cdesc, Ddesc);
  product.pointers = {A, B, C, D};
  product.alpha = *static_cast<const float*>(alpha);
  product.beta = *static_cast<const float*>(beta);
  if (const cublasStatus_t status = product.check(); status != CUBLAS_STATUS_SUCCESS) return status;
  if (algo == nullptr) return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "a launch would run the heuristic");
  Algorithm algorithm{};
  std::memcpy(&algorithm, algo, sizeof algorithm);
  if (algorithm.sizes != std::array{product.m(), product.n(), product.k()})
    return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "the algorithm is another product's");
  const int device = lightHandle->device;
  if (const cublasStatus_t status = product.check_memory(algorithm, device); status != CUBLAS_STATUS_SUCCESS)
    return status;
  if (workspaceSizeInBytes < algorithm.workspace || reinterpret_cast<uintptr_t>(workspace) % 256 != 0 ||
      (workspaceSizeInBytes > 0 && device_of(workspace, workspaceSizeInBytes) != device)) {
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "the workspace");
  }

  const uint64_t work = 2 * product.m() * product.n() * product.k() * product.layouts[3].batch;
  bool aligned = true;
  for (int i = 0; i < 4; ++i)
    aligned = aligned && product.layouts.at(i).alignment() == 16 && algorithm.alignment.at(i) >= 16;
  ++products;
  flops += work;
  summing_products += product.sums_b() ? 1 : 0;
  aligned_flops += aligned ? work : 0;
  last_algorithm = algorithm.number;
  if (algorithm.number != fastest_algorithm) enqueue(stream, [] {});
  const cudaError_t status = enqueue(stream, [=] {
    if (workspaceSizeInBytes > 0) std::memset(workspace, 0xFF, workspaceSizeInBytes);
    product.run(algorithm);
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
