cmake_minimum_required(VERSION 3.22)
project(plugin_kernels_cudnn CXX)
find_package(m3d REQUIRED)

if(NOT M3D_HAS_CUDA)
  return()
endif()
find_path(M3D_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT M3D_CUDNN_INCLUDE_DIR OR NOT EXISTS "${M3D_CUDNN_FRONTEND_DIR}/cudnn_frontend.h")
  message(STATUS "The cudnn kernels are left out: they need cudnn.h, and its frontend from tools/install-deps")
  return()
endif()

# A library, so that a test can check the graphs without compiling the frontend again. It runs only while
# planning and once for each launch, so it is worth neither optimising nor instrumenting.
add_library(cudnn_graph STATIC frontend/graph.cpp)
target_include_directories(cudnn_graph SYSTEM PRIVATE
  "${M3D_CUDNN_FRONTEND_DIR}" "${M3D_CUDNN_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cudnn_graph PUBLIC m3d::sdk PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(cudnn_graph PRIVATE -O0 -g0)
set_target_properties(cudnn_graph PROPERTIES M3D_UNSANITIZED ON)

m3d_plugin_folder(CUDA LIBRARIES cudnn_graph)
