m3d_add_plugin(test_plugin_listed SOURCES listed/listed.cpp MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/listed/plugin.toml"
               FOLDER "${CMAKE_CURRENT_BINARY_DIR}/plugins/listed")
m3d_test(LABELS rotating)
add_dependencies(test_models test_plugin_listed)
