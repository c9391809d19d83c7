m3d_common_library(LIBRARIES common_io nlohmann_json::nlohmann_json)
set_source_files_properties(config.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)  # It runs once, and compiles slowly.
