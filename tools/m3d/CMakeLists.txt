find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(m3d ${sources})
target_link_libraries(m3d PRIVATE m3d_planner m3d_check m3d_describe CLI11::CLI11)
target_compile_options(m3d PRIVATE -O1)  # CLI11 is slow to optimise, and nothing here is hot.
set_target_properties(m3d PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_dependencies(m3d libm3d)  # So that a build of the program can be installed.
install(TARGETS m3d DESTINATION bin)
