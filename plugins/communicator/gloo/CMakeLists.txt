cmake_minimum_required(VERSION 3.22)
project(plugin_communicator_gloo CXX)
find_package(m3d REQUIRED)
find_package(Threads REQUIRED)

find_package(Gloo QUIET CONFIG)
if(NOT Gloo_FOUND)
  message(STATUS "Leaving out the gloo communicator: Gloo was not found")
  return()
endif()
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
m3d_plugin_folder(LIBRARIES m3d::collectives m3d::support gloo OpenSSL::Crypto Threads::Threads)
# Searched last, so a Gloo that has the header keeps its own.
target_compile_options(${PROJECT_NAME} PRIVATE "-idirafter${CMAKE_CURRENT_SOURCE_DIR}/uninstalled")
