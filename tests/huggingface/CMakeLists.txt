# The Python scripts here compare m3d with Transformers, and use this to learn BERT's samples.
add_executable(print_samples print_samples.cpp)
target_link_libraries(print_samples PRIVATE test_support)
set_target_properties(print_samples PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
set_target_properties(print_samples PROPERTIES M3D_UNSANITIZED ON)
