m3d_common_library(LIBRARIES m3d::support common_tokenizer m3d::support)
