m3d_test(LABELS rotating LIBRARIES nlohmann_json::nlohmann_json)
target_compile_options(test_evaluation PRIVATE -O0)
