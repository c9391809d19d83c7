cmake_minimum_required(VERSION 3.22)
project(m3d VERSION 1.0.0 DESCRIPTION "Trains transformer language models with one command" LANGUAGES C CXX)

option(BUILD_TESTING "Build the tests" ON)
option(M3D_WERROR "Treat warnings as errors" OFF)
option(M3D_UNITY "Compile neighbouring sources together, which halves the time of a full build" ON)
option(M3D_PRECOMPILE "Share precompiled headers among the plugins" ON)
set(M3D_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(M3D_SANITIZE_ONLY "" CACHE STRING "A pattern for the only targets that they instrument")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Plugins raise this to -O3 where it pays.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With paths relative to the checkout, a second checkout reuses the first one's results. The cache takes
  # precompiled headers only with that sloppiness, and no source here uses the date or the time.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1
      CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE_PROGRAM})
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)  # GCC bug 105329: a false alarm on "literal" + std::string.
endif()
if(M3D_WERROR)
  add_compile_options(-Werror)
endif()
if(M3D_SANITIZE)
  add_link_options(-fsanitize=${M3D_SANITIZE})
endif()

# The build tree has the installed tree's shape, so the program finds its plugins, and `m3d new` its files, in both.
set(M3D_PLUGIN_DIR lib/m3d/plugins)
set(M3D_SITE_DIR lib/m3d/site-plugins)
set(M3D_CMAKE_DIR lib/cmake/m3d)
set(M3D_DATA_DIR share/m3d)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
include(sdk/cmake/m3d_cuda.cmake)

add_subdirectory(abi)
add_subdirectory(sdk)
add_subdirectory(core)
add_subdirectory(plugins)
add_subdirectory(tools/conformance)
add_subdirectory(tools/m3d)
add_subdirectory(tools/package)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
include(tools/cmake/targets.cmake)
