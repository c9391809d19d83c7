m3d_test(SANITIZED LABELS optimized)
