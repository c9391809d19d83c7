// cuBLASLt is column-major, and so reads each of our matrices as its transpose. It is therefore asked for
// result' = right' left': its A is our right operand, and its B our left.
#include "multiplier.hpp"

#include <cublasLt.h>

#include <map>
#include <vector>

namespace m3d::cublas {
namespace {

/// NVIDIA's recommendation for Hopper. Each algorithm gets only what it asks for.
constexpr uint64_t most_workspace = uint64_t{32} << 20;
/// No algorithm is faster for a stricter alignment.
constexpr uint32_t best_alignment = 16;
/// The heuristic's best, which are timed.
constexpr int most_algorithms = 8;

void check(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw failure(what, " failed: ", cublasLtGetStatusString(status), " (", cublasLtGetStatusName(status),
                  ")");
}

template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const { Destroy(handle); }
};
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;
using OwnedLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

// An attribute's value must have exactly the type that cublasLt.h gives for it.
template <class T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  check(cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof value),
        "cublasLtMatrixLayoutSetAttribute");
}
template <class T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, T value) {
  check(cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof value),
        "cublasLtMatmulDescSetAttribute");
}
template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
  check(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value),
        "cublasLtMatmulPreferenceSetAttribute");
}

OwnedLayout describe(const Layout& layout) {
  const cudaDataType type = layout.dtype == M3D_BF16   ? CUDA_R_16BF
                            : layout.dtype == M3D_FP16 ? CUDA_R_16F
                            : layout.dtype == e4m3     ? CUDA_R_8F_E4M3
                            : layout.dtype == e5m2     ? CUDA_R_8F_E5M2
                                                       : CUDA_R_32F;
  cublasLtMatrixLayout_t made = nullptr;
  check(cublasLtMatrixLayoutCreate(&made, type, layout.columns, layout.rows, layout.stride),
        "cublasLtMatrixLayoutCreate");
  OwnedLayout owned(made);
  if (layout.batch > 1) {
    set<int32_t>(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(layout.batch));
    set<int64_t>(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batch_stride);
  }
  return owned;
}

std::string text_of(const Product& product) {
  const auto shape = [](const Matrix& matrix) {
    return concat('[', matrix.rows, ", ", matrix.columns, matrix.transposed ? "]'" : "]");
  };
  return concat("the ", M3D_DTYPE_BITS(product.left.dtype), "-bit product ", shape(product.left), " x ",
                shape(product.right));
}

cublasLtEpilogue_t epilogue_of(const Product& product) {
  if (product.epilogue == Epilogue::gelu_slope) return CUBLASLT_EPILOGUE_DGELU;
  if (product.epilogue == Epilogue::left_sums) return CUBLASLT_EPILOGUE_BGRADB;
  if (product.epilogue == Epilogue::none)
    return product.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  if (product.extra) return product.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  return product.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
}

/// cuBLASLt writes the sums where it would read a bias.
cublasLtMatmulDescAttributes_t extra_pointer(const Product& product) {
  return product.epilogue == Epilogue::left_sums ? CUBLASLT_MATMUL_DESC_BIAS_POINTER
                                                 : CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER;
}

/// The descriptors of one form of product, and its algorithms.
class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Product& product, bool tf32)
      : handle_(handle),
        a_(describe(product.right)),
        b_(describe(product.left)),
        d_(describe(product.result)) {
    cublasLtMatmulDesc_t made = nullptr;
    const bool rounds = tf32 && product.left.dtype == M3D_FP32;
    check(cublasLtMatmulDescCreate(&made, rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                   CUDA_R_32F),
          "cublasLtMatmulDescCreate");
    operation_.reset(made);
    set<int32_t>(made, CUBLASLT_MATMUL_DESC_TRANSA, product.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<int32_t>(made, CUBLASLT_MATMUL_DESC_TRANSB, product.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<uint32_t>(made, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(product));
    if (product.extra && product.epilogue != Epilogue::left_sums)
      set<int64_t>(made, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, product.extra->stride);
    // Addresses are not known yet, and a tensor in an update is aligned only to an element.
    aligned_ = offers(product, true);
    if (!product.scales) unaligned_ = offers(product, false);
    if (aligned_.empty()) aligned_ = unaligned_;
  }

  int algorithms() const { return static_cast<int>(aligned_.size()); }
  std::size_t workspace(const Product& product) const {
    if (aligned_.empty()) throw failure("cuBLASLt has no algorithm for ", text_of(product));
    std::size_t most = unaligned_.empty() ? 0 : unaligned_[0].workspaceSize;
    for (const Algorithm& algorithm : aligned_) most = std::max(most, algorithm.workspaceSize);
    return most;
  }

  void run(const Product& product, int algorithm, void* workspace, cudaStream_t stream) const {
    const Matrix& sum = product.sum ? *product.sum : product.result;
    const uintptr_t addresses = product.left.address | product.right.address | product.result.address |
                                sum.address | (product.bias ? product.bias->address : 0) |
                                (product.extra ? product.extra->address : 0);
    const bool aligned = addresses % best_alignment == 0;
    if (!aligned && unaligned_.empty())
      throw failure("cuBLASLt has no algorithm for ", text_of(product), " at unaligned addresses");
    const Algorithm& choice = aligned ? aligned_.at(algorithm) : unaligned_[0];
    if (product.scales) point_at_scales(product.scales->address, product.scales->some_rows(1, 1).address);
    if (product.bias)
      set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias->data<const void>());
    if (product.extra) set(operation_.get(), extra_pointer(product), product.extra->data<void>());
    const float beta = product.sum ? product.sum_factor : 0;
    check(cublasLtMatmul(handle_, operation_.get(), &product.factor, product.right.data<void>(), a_.get(),
                         product.left.data<void>(), b_.get(), &beta, sum.data<void>(), d_.get(),
                         product.result.data<void>(), d_.get(), &choice.algo, workspace, choice.workspaceSize,
                         stream),
          "cublasLtMatmul");
  }

 private:
  using Algorithm = cublasLtMatmulHeuristicResult_t;

  void point_at_scales(uintptr_t left, uintptr_t right) const {
    set<uintptr_t>(operation_.get(), CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, right);
    set<uintptr_t>(operation_.get(), CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, left);
  }

  /// The heuristic's, best first.
  std::vector<Algorithm> offers(const Product& product, bool aligned) const {
    const auto alignment = [&](const Matrix& matrix) {
      return aligned ? best_alignment : static_cast<uint32_t>(bytes_of(matrix.dtype));
    };
    cublasLtMatmulPreference_t made = nullptr;
    check(cublasLtMatmulPreferenceCreate(&made), "cublasLtMatmulPreferenceCreate");
    const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(made);
    set<uint64_t>(made, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace);
    // An algorithm that splits a sum must keep the parts in fp32.
    set<uint32_t>(made, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    set<uint32_t>(made, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(product.right));
    set<uint32_t>(made, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(product.left));
    set<uint32_t>(made, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(product.result));
    set<uint32_t>(made, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(product.result));
    // The heuristic takes an epilogue's alignment from its addresses, which it does not read.
    if (product.bias)
      set<uintptr_t>(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, alignment(product.result));
    if (product.extra) set<uintptr_t>(operation_.get(), extra_pointer(product), alignment(product.result));

    if (product.scales) point_at_scales(best_alignment, best_alignment);

    std::vector<Algorithm> all(aligned ? most_algorithms : 1);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), a_.get(), b_.get(), d_.get(), d_.get(),
                                       made, static_cast<int>(all.size()), all.data(), &found);
    // Some versions call an epilogue, a type or an alignment that they lack invalid.
    const bool optional = !aligned || product.epilogue != Epilogue::none || product.scales;
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || (status == CUBLAS_STATUS_INVALID_VALUE && optional))
      return {};
    check(status, "cublasLtMatmulAlgoGetHeuristic");
    all.resize(found);
    std::erase_if(all, [](const Algorithm& algorithm) { return algorithm.state != CUBLAS_STATUS_SUCCESS; });
    return all;
  }

  cublasLtHandle_t handle_;
  OwnedLayout a_, b_, d_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  std::vector<Algorithm> aligned_, unaligned_;
};

}  // namespace

struct Multiplier::State {
  bool tf32 = false;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  std::map<Form, Plan> plans;

  const Plan& plan_of(const Product& product) {
    return plans.try_emplace(Form(product), handle.get(), product, tf32).first->second;
  }
};

Multiplier::Multiplier(bool tf32) : state_(std::make_unique<State>()) {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "cublasLtCreate");
  state_->handle.reset(handle);
  state_->tf32 = tf32;
}

Multiplier::~Multiplier() = default;

std::string Multiplier::identity() const {
  return concat("cuBLASLt ", cublasLtGetVersion(), state_->tf32 ? " with tf32" : "");
}

int Multiplier::algorithms(const Product& product) {
  const bool gated = product.epilogue == Epilogue::swiglu || product.epilogue == Epilogue::swiglu_slope;
  return gated ? 0 : state_->plan_of(product).algorithms();
}

std::size_t Multiplier::workspace(const Product& product) {
  return state_->plan_of(product).workspace(product);
}

void Multiplier::run(const Product& product, int algorithm, void* workspace, cudaStream_t stream) {
  state_->plans.at(Form(product)).run(product, algorithm, workspace, stream);
}

}  // namespace m3d::cublas
