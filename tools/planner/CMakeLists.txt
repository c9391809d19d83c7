set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS hardware.toml)
file(READ hardware.toml M3D_HARDWARE)
configure_file(presets.hpp.in presets.hpp @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(m3d_planning STATIC ${sources})
target_include_directories(m3d_planning PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(m3d_planning PUBLIC m3d_installation PRIVATE m3d::sdk nlohmann_json::nlohmann_json)
target_compile_options(m3d_planning PRIVATE -O1)  # The time goes into the core's plans.
