m3d_test(LABELS rotating LIBRARIES nlohmann_json::nlohmann_json)
target_compile_options(test_profile PRIVATE -O0)

m3d_add_plugin(watcher NO_CUDA SOURCES watcher/watcher.cpp MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/watcher/plugin.toml"
               FOLDER "${PROJECT_BINARY_DIR}/tests/watcher")
add_dependencies(test_profile watcher deferred_device)

if(TARGET cuda_stand_in)
  add_dependencies(test_profile emulated_plugins)
  find_path(M3D_NVTX nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(TARGET cuda_stand_in AND M3D_NVTX)
  add_library(nvtx_listener MODULE nvtx/listener.cpp)
  target_include_directories(nvtx_listener SYSTEM PRIVATE "${M3D_NVTX}")
  add_dependencies(test_profile nvtx_listener)
endif()
