m3d_test(LABELS rotating LIBRARIES m3d_planner nlohmann_json::nlohmann_json)
target_compile_options(test_plan PRIVATE -O0)
add_dependencies(test_plan deferred_device)
