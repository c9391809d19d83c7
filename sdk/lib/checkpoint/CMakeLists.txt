# A run's folder and the checkpoint format, for the core and for the plugins that open runs.
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(m3d_checkpoint STATIC ${sources})
target_link_libraries(m3d_checkpoint PUBLIC m3d::sdk nlohmann_json::nlohmann_json PRIVATE PkgConfig::XXHASH)
