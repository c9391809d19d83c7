m3d_test(LABELS rotating LIBRARIES Threads::Threads)
target_sources(test_race PRIVATE ../plugins/fetch/server.cpp)
add_dependencies(test_race unaware)
