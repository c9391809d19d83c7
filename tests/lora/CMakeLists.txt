m3d_add_plugin(test_plugin_gains SOURCES gains/gains.cpp MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/gains/plugin.toml"
               FOLDER "${CMAKE_CURRENT_BINARY_DIR}/plugins/gains")
m3d_test(LABELS rotating)
target_compile_options(test_lora PRIVATE -O0)
add_dependencies(test_lora test_plugin_gains test_plugin_listed)
