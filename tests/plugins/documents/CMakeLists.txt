m3d_test(LIBRARIES m3d::data m3d::support nlohmann_json::nlohmann_json)
target_compile_options(test_plugins_documents PRIVATE -O0)
