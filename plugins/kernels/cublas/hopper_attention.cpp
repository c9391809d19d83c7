// The provider of hopper/attention.hpp. cuDNN runs the forward pass.
#include "hopper/attention.hpp"
#include "hopper/products.hpp"

namespace m3d::cublas::hopper {
namespace {

class AttentionProvider : public KernelSet {
 public:
  explicit AttentionProvider(const Context& context);

  bool has_gpu;
};

class AttentionGrad {
 public:
  static constexpr KernelInfo info{M3D_OP_ATTENTION_GRAD,
                                   9,
                                   {"head_size", "scale", "causal", "dropout", "key", "first_head", "padded"},
                                   // The garbage of samples past a count stays in their own results.
                                   M3D_KERNEL_COUNTED | M3D_KERNEL_STRIDED};

  static void supports(const Call& call, const AttentionProvider& provider) {
    if (!provider.has_gpu) throw declined("it is for the H100 and H200");
    const AttentionGradient of = gradient_of(call);
    if (of.q.dtype != M3D_BF16) throw declined("it takes only bf16");
    if (!call.attributes().boolean("causal") || call.attributes().number("dropout") > 0)
      throw declined("it takes only causal attention without dropout");
    // The forward pass need not have given padding's queries the keys of their own segment.
    if (call.attributes().boolean("padded")) throw declined("it takes no padding");
    if (of.head_size != 64 && of.head_size != 128) throw declined("it takes only heads of 64 or 128");
    if (of.seq % key_block != 0) throw declined("it takes only lengths that are multiples of ", +key_block);
    if (of.q.rows * of.heads() >= 1 << 30 || of.heads() > 65535)
      throw declined("it takes fewer than 2^30 heads of queries");
    require_dense({call.input(5), call.input(6)});
    for (const Matrix& matrix : {of.dy, of.q, of.k, of.v, of.y, of.dq, of.dk, of.dv}) {
      if (matrix.stride % granule != 0) throw declined("it takes only strides that are multiples of 8");
    }
  }

  explicit AttentionGrad(const Call& call) : workspace_(AttentionScratch(gradient_of(call)).bytes) {}
  std::size_t workspace() const { return workspace_; }
  static void launch(const Call& call, const Launch& launch) {
    differentiate(gradient_of(call), launch.workspace<std::byte>(), launch);
  }

 private:
  static AttentionGradient gradient_of(const Call& call) {
    const auto input = [&](uint32_t port) { return matrix_of(call.input(port)); };
    const auto output = [&](uint32_t port) { return matrix_of(call.output(port)); };
    return {cuda::leading(call.input(0), 1).bound,
            call.input(0).extent(1),
            call.attributes().integer("head_size"),
            static_cast<float>(call.attributes().number("scale")),
            input(0),
            input(1),
            input(2),
            input(3),
            input(4),
            call.input(5).data<float>(),
            output(0),
            output(1),
            output(2),
            call.input(6).data<int32_t>(),
            call.input(8).data<float>(),
            call.input(6) || call.input(8)};
  }

  std::size_t workspace_;
};

AttentionProvider::AttentionProvider(const Context& context)
    : KernelSet(context, cuda::device_name),
      has_gpu(cuda::capability_of(cuda::current_card()) == capability) {
  add<AttentionGrad>(*this);
}

}  // namespace

M3D_KERNELS("hopper", AttentionProvider);

}  // namespace m3d::cublas::hopper
