file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(m3d_describe STATIC ${sources})
target_link_libraries(m3d_describe PUBLIC m3d_core)
target_compile_options(m3d_describe PRIVATE -O1)  # JSON is slow to optimise, and nothing here is hot.
m3d_embed_text(m3d_describe plugins.toml)
