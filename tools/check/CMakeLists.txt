add_subdirectory(conformance)

file(GLOB sources CONFIGURE_DEPENDS *.cpp device/*.cpp plugin/*.cpp)
add_library(m3d_check STATIC ${sources})
target_link_libraries(m3d_check PUBLIC m3d_core m3d_conformance)
target_compile_options(m3d_check PRIVATE -O1)  # The time goes into the kernels.
m3d_embed_text(m3d_check check.toml)
