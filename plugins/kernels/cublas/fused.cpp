// The fused ops that are one product with an epilogue. Where one is declined, its parts run.
#include <m3d/fused_ops.h>

#include "algorithms.hpp"
#include "linear.hpp"

namespace m3d::cublas {
namespace {

/// The base of a fused op that is one product, `Op::product(call)`.
template <class Op>
struct WithEpilogue {
  static void supports(const Call& call, const Provider& provider) {
    const Product product = Op::product(call);
    if (is_awkward(call.input(1).extent(0))) throw declined("the outputs are not aligned");
    if (product.epilogue != Epilogue::none) {
      const bool is_gelu = product.epilogue == Epilogue::gelu || product.epilogue == Epilogue::gelu_slope;
      if (is_gelu && !provider.fuses_gelu) throw declined("its option gelu is false");
      // NVIDIA does not state the accuracy of its tanh.
      if (product.result.dtype == M3D_FP32) throw declined("it applies an activation only in bf16 and fp16");
      if (product.result.columns % granule != 0)
        throw declined("the activation's width is not a multiple of 8");
    }
    require_fp8_fit(call, provider, {product.depth(), product.result.columns});
    if (!Algorithms(provider, product).fuses()) throw declined("no product on this GPU has its epilogue");
  }
  static void run(const Call& call, const Work& work) { multiply_as_asked(work, Op::product(call), e4m3); }

  static Product projection(const Call& call) {
    return {.result = matrix_of(call.output(0)),
            .left = matrix_of(call.input(0)),
            .right = matrix_of(call.input(1)).transpose(),
            .sum = optional_matrix_of(call.input(3)),
            .bias = optional_matrix_of(call.input(2))};
  }
};

struct LinearAdd : WithEpilogue<LinearAdd> {
  static constexpr KernelInfo info{M3D_OP_LINEAR_ADD, 4, {"fp8"}, M3D_KERNEL_COUNTED};
  static Product product(const Call& call) { return projection(call); }
};

struct LinearGelu : WithEpilogue<LinearGelu> {
  static constexpr KernelInfo info{M3D_OP_LINEAR_GELU, 3, {"keep"}, M3D_KERNEL_COUNTED};

  static Product product(const Call& call) {
    Product product = projection(call);
    product.epilogue = Epilogue::gelu;
    product.extra = optional_matrix_of(call.output(1));
    return product;
  }
};

struct LinearGeluGrad : WithEpilogue<LinearGeluGrad> {
  static constexpr KernelInfo info{M3D_OP_LINEAR_GELU_GRAD, 3, {}, M3D_KERNEL_COUNTED};

  static Product product(const Call& call) {
    return {.result = matrix_of(call.output(0)),
            .left = matrix_of(call.input(0)),
            .right = matrix_of(call.input(1)),
            .epilogue = Epilogue::gelu_slope,
            .extra = matrix_of(call.input(2))};
  }
};

struct LinearSwiglu : WithEpilogue<LinearSwiglu> {
  static constexpr KernelInfo info{M3D_OP_LINEAR_SWIGLU, 3, {"keep"}, any_rows};

  static Product product(const Call& call) {
    require_alike(call.output(2), call.output(1));
    require_alike(call.input(2), call.input(1));
    return {
        .result = matrix_of(call.output(0)),
        .left = matrix_of(call.input(0)),
        .right = matrix_of(call.input(1)).transpose(),
        .epilogue = Epilogue::swiglu,
        .extra = optional_matrix_of(call.output(1)),
        .up = {.right = matrix_of(call.input(2)).transpose(), .values = optional_matrix_of(call.output(2))}};
  }
};

struct LinearSwigluGrad : WithEpilogue<LinearSwigluGrad> {
  static constexpr KernelInfo info{M3D_OP_LINEAR_SWIGLU_GRAD, 4, {}, any_rows};

  static Product product(const Call& call) {
    Product product = LinearGeluGrad::product(call);
    product.epilogue = Epilogue::swiglu_slope;
    product.up = {.values = matrix_of(call.input(3)), .result = matrix_of(call.output(1))};
    return product;
  }
};

}  // namespace

void add_fused_kernels(Provider& provider) {
  add_ops<LinearAdd, LinearGelu, LinearGeluGrad, LinearSwiglu, LinearSwigluGrad>(provider);
}

}  // namespace m3d::cublas
