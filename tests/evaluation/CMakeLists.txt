m3d_test(LIBRARIES nlohmann_json::nlohmann_json)
target_compile_options(test_evaluation PRIVATE -O0)
