find_package(Boost 1.71 REQUIRED)
pkg_check_modules(TOMLPLUSPLUS REQUIRED IMPORTED_TARGET tomlplusplus)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(m3d_core STATIC ${sources})
target_include_directories(m3d_core PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_definitions(m3d_core PRIVATE BOOST_DLL_USE_STD_FS)
set_property(SOURCE config/config.cpp PROPERTY COMPILE_DEFINITIONS
  M3D_VERSION="${PROJECT_VERSION}" M3D_SITE_DIR="${M3D_SITE_DIR}" M3D_PLUGIN_DIR="${M3D_PLUGIN_DIR}")
m3d_embed_text(m3d_core ../plugins/train.schema.toml)
m3d_embed_text(m3d_core command/run.toml)
target_link_libraries(m3d_core
  PUBLIC m3d::abi m3d::support fmt::fmt Threads::Threads
  PRIVATE Boost::headers PkgConfig::TOMLPLUSPLUS PkgConfig::XXHASH ${CMAKE_DL_LIBS})
