cmake_minimum_required(VERSION 3.22)
project(plugin_kernels_openblas CXX)
find_package(m3d REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

pkg_check_modules(OPENBLAS QUIET openblas)
if(NOT OPENBLAS_FOUND)
  message(STATUS "The openblas kernels are left out: pkg-config does not find openblas")
  return()
endif()

# The library is not linked: library.hpp says why.
m3d_plugin_folder(LIBRARIES Threads::Threads)
target_include_directories(${PROJECT_NAME} SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIRS})
