m3d_add_plugin(test_plugin_forgetful SOURCES forgetful/forgetful.cpp
               MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/forgetful/plugin.toml"
               FOLDER "${CMAKE_CURRENT_BINARY_DIR}/plugins/forgetful")
m3d_add_plugin(test_plugin_heads SOURCES heads/heads.cpp MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/heads/plugin.toml"
               FOLDER "${CMAKE_CURRENT_BINARY_DIR}/plugins/heads")
m3d_test(LABELS rotating LIBRARIES m3d::support nlohmann_json::nlohmann_json)
target_sources(test_plugins_generate PRIVATE "${PROJECT_SOURCE_DIR}/plugins/command/generate/sampler.cpp"
                                             "${PROJECT_SOURCE_DIR}/plugins/command/generate/text_stream.cpp")
target_include_directories(test_plugins_generate PRIVATE "${PROJECT_SOURCE_DIR}/plugins")
add_dependencies(test_plugins_generate test_plugin_forgetful test_plugin_heads)
