if(NOT M3D_HAS_CUDA)
  return()
endif()
if(NOT M3D_CUTLASS_DIR)
  execute_process(COMMAND "${PROJECT_SOURCE_DIR}/tools/nvidia-headers" cutlass --where
                  OUTPUT_VARIABLE M3D_CUTLASS_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(NOT EXISTS "${M3D_CUTLASS_DIR}/cutlass/cutlass.h")
  message(STATUS "The cutlass kernels are left out: they need CUTLASS's headers, from tools/install-deps")
  return()
endif()

# A library, because the tests' emulator cannot run CUTLASS.
add_library(cutlass_products STATIC)
target_link_libraries(cutlass_products PRIVATE m3d::sdk)
m3d_use_cuda(cutlass_products SOURCES library/products.cu OPTIONS -isystem "${M3D_CUTLASS_DIR}")

m3d_builtin_plugin(CUDA LIBRARIES cutlass_products)
