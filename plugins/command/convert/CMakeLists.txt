cmake_minimum_required(VERSION 3.22)
project(plugin_command_convert CXX)
find_package(m3d REQUIRED)
find_package(PkgConfig REQUIRED)

pkg_check_modules(YAML_CPP IMPORTED_TARGET yaml-cpp)
if(NOT YAML_CPP_FOUND)
  message(STATUS "yaml-cpp was not found, so `m3d convert` is left out")
  return()
endif()

file(GLOB tables CONFIGURE_DEPENDS tables/*.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${tables})
set(entries "")
foreach(table IN LISTS tables)
  get_filename_component(name "${table}" NAME_WE)
  file(READ "${table}" text)
  string(APPEND entries "{\"${name}\", R\"table(${text})table\"},\n")
endforeach()
file(CONFIGURE OUTPUT tables.inc CONTENT "@entries@" @ONLY)

# Nothing here is hot, and it compiles in half the time.
m3d_plugin_folder(LIBRARIES m3d::support PkgConfig::YAML_CPP OPTIONS -O1)
target_include_directories(${PROJECT_NAME} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
