m3d_test(LIBRARIES m3d::data Threads::Threads)
target_sources(test_plugins_dataset PRIVATE ../fetch/server.cpp)
