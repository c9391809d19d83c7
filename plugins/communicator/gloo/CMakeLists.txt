find_package(Gloo QUIET CONFIG)
if(NOT Gloo_FOUND)
  message(STATUS "Leaving out the gloo communicator: Gloo was not found")
  return()
endif()
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
m3d_builtin_plugin(LIBRARIES common_exchange gloo OpenSSL::Crypto Threads::Threads)
# Searched last, so a Gloo that has the header keeps its own.
target_compile_options(plugin_communicator_gloo PRIVATE "-idirafter${CMAKE_CURRENT_SOURCE_DIR}/uninstalled")
