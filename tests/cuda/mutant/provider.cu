// Kernels with planted faults, which the checks must find. CMakeLists.txt plants them in a copy of the
// source.
#include "mutated/embedding.cuh"
#include "parts.cuh"

namespace m3d::cuda {

static __global__ void stray_kernel(char* nowhere) { *nowhere = 0; }

/// It writes to an illegal address.
struct StrayClear {
  static constexpr KernelInfo info{.op = M3D_OP_CLEAR, .inputs = 1};
  void launch(const Call& /*call*/, const Launch& where) const {
    cuda::launch(stray_kernel, {1, 1}, where, nullptr);
  }
};

struct Mutant : KernelSet {
  explicit Mutant(const Context& context) : KernelSet(context, device_name) {
    add<Embedding>(*this);
    add<EmbeddingGrad>(*this);
    add<Slice>(*this);
    add<StrayClear>(*this);
  }
};

}  // namespace m3d::cuda

M3D_KERNELS("mutant", m3d::cuda::Mutant);
