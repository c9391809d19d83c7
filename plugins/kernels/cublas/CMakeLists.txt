cmake_minimum_required(VERSION 3.22)
project(plugin_kernels_cublas CXX)
find_package(m3d REQUIRED)

if(NOT M3D_HAS_CUDA OR NOT TARGET CUDA::cublasLt)
  return()
endif()

# A library, because these have instructions that only Hopper knows, and that the tests' emulator does not.
add_library(hopper_kernels STATIC)
target_link_libraries(hopper_kernels PRIVATE m3d::sdk)
set(portable "${M3D_CUDA_GENCODE}")
set(M3D_CUDA_GENCODE "arch=compute_90a,code=sm_90a")
m3d_use_cuda(hopper_kernels SOURCES hopper/attention.cu hopper/products.cu hopper/weight_gradient.cu)
set(M3D_CUDA_GENCODE "${portable}")

m3d_plugin_folder(CUDA LIBRARIES CUDA::cublasLt m3d::support hopper_kernels)
