m3d_test(LABELS optimized LIBRARIES m3d_conformance)
