// Conversions between floating-point dtypes, as branch-free loops that the compiler vectorises.
#include <m3d/half.hpp>

#include "provider.hpp"

namespace m3d::cpu {
namespace {

template <class Body>
void with_format(const Tensor& tensor, const Body& body) {
  if (tensor.dtype() == M3D_FP64) return body(NativeFormat<double>());
  if (tensor.dtype() == M3D_FP32) return body(NativeFormat<float>());
  if (tensor.dtype() == M3D_FP16) return body(HalfFormat<10>());
  if (tensor.dtype() == M3D_BF16) return body(HalfFormat<7>());
  throw declined("it converts only between fp64, fp32, fp16 and bf16");
}

/// Converts the first input into the output, or into the second input if the op has no output.
class Conversion : public Kernel {
 public:
  using Kernel::Kernel;

  static void supports(const Call& call) {
    for (const Tensor& tensor : {call.input(0), target(call)}) with_format(tensor, [](auto /*format*/) {});
  }

  void launch(const Call& call, const Launch& /*launch*/) const {
    const Tensor x = call.input(0);
    const Tensor y = target(call);
    // Not Machine::for_ranges, which would flush the subnormal numbers.
    machine_.threads.parallel_ranges(x.elements(), 2 * task_elements, [&](int64_t begin, int64_t end) {
      with_format(x, [&](auto from) {
        with_format(y, [&](auto to) { convert<decltype(from), decltype(to)>(x, y, begin, end); });
      });
    });
  }

 private:
  static Tensor target(const Call& call) { return call.output(0) ? call.output(0) : call.input(1); }

  template <class From, class To>
  void convert(const Tensor& from, const Tensor& to, int64_t begin, int64_t end) const {
    const auto* x = from.data<typename From::Stored>();
    auto* y = to.data<typename To::Stored>();
    vectorized(machine_.instructions, [=] {
      M3D_INDEPENDENT
      for (int64_t i = begin; i < end; ++i) y[i] = To::encode(From::decode(x[i]));
    });
  }
};

struct Convert : Conversion {
  static constexpr KernelInfo info{
      .op = M3D_OP_CONVERT, .inputs = 1, .attributes = {"dtype"}, .flags = M3D_KERNEL_COUNTED};
  using Conversion::Conversion;
};

struct Assign : Conversion {
  static constexpr KernelInfo info{.op = M3D_OP_ASSIGN, .inputs = 2, .flags = M3D_KERNEL_COUNTED};
  using Conversion::Conversion;
};

}  // namespace

void add_convert_kernels(Provider& provider) { provider.add_each<Convert, Assign>(); }

}  // namespace m3d::cpu
