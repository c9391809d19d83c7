m3d_test(LABELS rotating)
