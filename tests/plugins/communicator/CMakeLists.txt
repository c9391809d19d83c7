m3d_test(LABELS threads LIBRARIES Threads::Threads)
