m3d_test(LIBRARIES m3d_planning nlohmann_json::nlohmann_json)
add_dependencies(test_plan deferred_device)
