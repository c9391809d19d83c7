m3d_test(LIBRARIES Threads::Threads)
