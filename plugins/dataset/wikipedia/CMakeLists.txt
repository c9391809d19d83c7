cmake_minimum_required(VERSION 3.22)
project(plugin_dataset_wikipedia CXX)
find_package(m3d REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(WIKIPEDIA REQUIRED IMPORTED_TARGET expat libutf8proc tomlplusplus)

# Where a page's language is not known and two of these fit a call equally well, the earlier one renders it.
foreach(language all en de fr es it ru pl nl sv ceb pt uk ja zh ar)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS template_tables/${language}.toml)
  file(READ template_tables/${language}.toml table)
  string(APPEND M3D_TEMPLATE_TABLES "    {\"${language}.toml\", R\"table(${table})table\"},\n")
endforeach()
configure_file(template_tables/built_in_tables.hpp.in built_in_tables.hpp @ONLY)

# The cleaner is a library, so that tests and the fuzzer can call it.
file(GLOB sources CONFIGURE_DEPENDS wikitext_cleaner/*.cpp)
set(cleaner ${PROJECT_NAME}_cleaner)
add_library(${cleaner} STATIC ${sources})
target_include_directories(${cleaner} INTERFACE . PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(${cleaner} PUBLIC m3d::data PkgConfig::WIKIPEDIA)
target_compile_options(${cleaner} PRIVATE "$<$<CONFIG:>:-O2>")
set_target_properties(${cleaner} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

m3d_plugin_folder(LIBRARIES ${cleaner})
