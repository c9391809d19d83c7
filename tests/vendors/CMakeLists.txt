m3d_test(LIBRARIES m3d_conformance nlohmann_json::nlohmann_json)
target_compile_options(test_vendors PRIVATE -O0)

# The example's own CMakeLists.txt needs an installed m3d.
find_package(OpenMP QUIET COMPONENTS CXX)
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
find_library(DNNL_LIBRARY dnnl)
if(TARGET OpenMP::OpenMP_CXX AND DNNL_INCLUDE_DIR AND DNNL_LIBRARY)
  set(example "${PROJECT_SOURCE_DIR}/sdk/examples/onednn")
  m3d_add_plugin(example_onednn SOURCES "${example}/onednn.cpp" MANIFEST "${example}/plugin.toml"
                 FOLDER "${PROJECT_BINARY_DIR}/tests/onednn")
  target_include_directories(example_onednn SYSTEM PRIVATE "${DNNL_INCLUDE_DIR}")
  target_link_libraries(example_onednn PRIVATE "${DNNL_LIBRARY}" OpenMP::OpenMP_CXX)
  add_dependencies(test_vendors example_onednn)
endif()
