// Stands in for NVIDIA's driver, as far as the real cuDNN needs it to compile and load its kernels for a
// described GPU. There is no device, so nothing can run. cuda.h is left out, since it renames some of these
// functions.

namespace {
constexpr int success = 0;
constexpr int no_device = 100;
int handle;
}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuGetErrorString(int /*error*/, const char** text) {
  *text = "from the driver's stand-in";
  return success;
}
int cuLibraryLoadData(void** library) {
  *library = &handle;
  return success;
}
int cuLibraryGetKernel(void** kernel) { return cuLibraryLoadData(kernel); }
int cuLibraryUnload() { return success; }

// cuDNN refuses a driver that lacks any of these.
#define FAILS(name) \
  int name() { return no_device; }
// clang-format off
FAILS(cuCtxGetCurrent) FAILS(cuCtxGetDevice) FAILS(cuCtxGetLimit) FAILS(cuCtxPopCurrent)
FAILS(cuCtxPushCurrent) FAILS(cuDeviceGet) FAILS(cuDeviceGetAttribute) FAILS(cuDeviceGetCount)
FAILS(cuDevicePrimaryCtxRelease) FAILS(cuDevicePrimaryCtxReset) FAILS(cuDevicePrimaryCtxRetain)
FAILS(cuDriverGetVersion) FAILS(cuFuncGetAttribute) FAILS(cuFuncSetAttribute) FAILS(cuGetErrorName)
FAILS(cuInit) FAILS(cuKernelGetAttribute) FAILS(cuKernelSetAttribute) FAILS(cuLaunchCooperativeKernel)
FAILS(cuLaunchKernel) FAILS(cuLaunchKernelEx) FAILS(cuLibraryLoadFromFile) FAILS(cuLinkAddData)
FAILS(cuLinkAddData_v2) FAILS(cuLinkAddFile_v2) FAILS(cuLinkComplete) FAILS(cuLinkCreate)
FAILS(cuLinkCreate_v2) FAILS(cuLinkDestroy) FAILS(cuMemcpyDtoH_v2) FAILS(cuModuleGetFunction)
FAILS(cuModuleGetGlobal_v2) FAILS(cuModuleLoadData) FAILS(cuModuleLoadDataEx) FAILS(cuModuleLoadFatBinary)
FAILS(cuModuleUnload) FAILS(cuOccupancyMaxActiveBlocksPerMultiprocessor)
FAILS(cuOccupancyMaxPotentialClusterSize) FAILS(cuStreamGetCtx) FAILS(cuStreamSynchronize)
FAILS(cuTensorMapEncodeTiled)
// clang-format on
}
#pragma GCC visibility pop
