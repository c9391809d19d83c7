m3d_test(SANITIZED)
