cmake_minimum_required(VERSION 3.22)
project(plugin_kernels_cutlass CXX)
find_package(m3d REQUIRED)

if(NOT M3D_HAS_CUDA)
  return()
endif()
if(NOT EXISTS "${M3D_CUTLASS_DIR}/cutlass/cutlass.h")
  message(STATUS "The cutlass kernels are left out: they need CUTLASS's headers, from tools/install-deps")
  return()
endif()

# A library, because the tests' emulator cannot run CUTLASS.
add_library(cutlass_products STATIC)
target_link_libraries(cutlass_products PRIVATE m3d::sdk)
m3d_use_cuda(cutlass_products SOURCES library/products.cu OPTIONS -isystem "${M3D_CUTLASS_DIR}")

m3d_plugin_folder(CUDA LIBRARIES cutlass_products)
