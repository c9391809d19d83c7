m3d_test(LIBRARIES m3d::data Threads::Threads)
target_sources(test_plugins_dataset PRIVATE ../fetch/server.cpp)

m3d_add_plugin(example_sums SOURCES "${PROJECT_SOURCE_DIR}/sdk/examples/sums/sums.cpp"
               MANIFEST "${PROJECT_SOURCE_DIR}/sdk/examples/sums/plugin.toml" FOLDER sums)
target_link_libraries(example_sums PRIVATE m3d::data)
add_dependencies(test_plugins_dataset example_sums)
