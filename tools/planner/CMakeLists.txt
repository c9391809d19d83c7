file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(m3d_planner STATIC ${sources})
target_link_libraries(m3d_planner PUBLIC m3d_core)
target_compile_options(m3d_planner PRIVATE -O1)  # The time goes into the core's plans.
m3d_embed_text(m3d_planner plan.toml)
m3d_embed_text(m3d_planner hardware.toml)
