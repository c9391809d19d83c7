find_package(CLI11 REQUIRED)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS train.schema.toml commands.toml)
file(READ commands.toml M3D_COMMANDS)
file(READ train.schema.toml M3D_SCHEMA)
configure_file(built_in.hpp.in built_in.hpp @ONLY)

# What the tests share with the program.
add_library(m3d_installation STATIC installation.cpp judge.cpp launcher.cpp ranks.cpp)
file(GLOB profiling CONFIGURE_DEPENDS profiling/*.cpp)
target_sources(m3d_installation PRIVATE ${profiling})
target_include_directories(m3d_installation PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(m3d_installation PUBLIC m3d_core PRIVATE nlohmann_json::nlohmann_json)

add_subdirectory(../planner ../planner)

file(GLOB sources CONFIGURE_DEPENDS *.cpp ../check/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(installation|judge|launcher|ranks).cpp$")
add_executable(m3d ${sources})
target_link_libraries(m3d PRIVATE m3d_planning m3d_installation m3d_conformance CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_options(m3d PRIVATE -O1)  # CLI11 and JSON are slow to optimise, and nothing here is hot.
set_target_properties(m3d PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
install(TARGETS m3d DESTINATION bin)
add_subdirectory(describe)
