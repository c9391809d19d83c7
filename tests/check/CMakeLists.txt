m3d_test(LABELS rotating)
target_compile_options(test_check PRIVATE -O0)

m3d_add_plugin(planted SOURCES planted/planted.cpp MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/planted/plugin.toml"
               FOLDER "${PROJECT_BINARY_DIR}/tests/planted")
# Its faults are for `m3d check plugin` to find, and not for a sanitizer.
target_compile_options(planted PRIVATE -O0)
set_target_properties(planted PROPERTIES M3D_UNSANITIZED ON)

# A library that was built with no care for what it exports.
add_library(planted_stray MODULE planted/stray.c ../program/faulty/halving.c)
target_link_libraries(planted_stray PRIVATE m3d::abi)
set_target_properties(planted_stray PROPERTIES PREFIX "" OUTPUT_NAME stray SUFFIX .so
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/planted")

add_dependencies(test_check planted planted_stray)
