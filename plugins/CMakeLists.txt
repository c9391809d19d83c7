# Every folder <kind>/<name> with a plugin.toml is a plugin, built from its .cpp files. One that
# needs libraries or flags has a CMakeLists.txt, which calls m3d_builtin_plugin().
# Every folder common/<name> is a static library that several plugins share.

add_custom_target(m3d_plugins)
set(M3D_UNBUILT_PLUGINS "" CACHE STRING "A pattern for each <kind>/<name> that tests are built without")
add_custom_target(m3d_cuda_plugins)  # What only a GPU needs.

# m3d_builtin_plugin([CUDA] [LIBRARIES ...] [OPTIONS ...]) defines the target plugin_<kind>_<name>.
# A CUDA plugin links the runtime and has its .cu files compiled too. Without a toolkit, it is left out.
function(m3d_builtin_plugin)
  cmake_parse_arguments(PARSE_ARGV 0 arg "CUDA" "SOURCE_DIR" "LIBRARIES;OPTIONS")
  if(arg_CUDA AND NOT M3D_HAS_CUDA)
    return()
  endif()
  if(NOT arg_SOURCE_DIR)
    set(arg_SOURCE_DIR "${CMAKE_CURRENT_SOURCE_DIR}")
  endif()
  file(RELATIVE_PATH relative "${PROJECT_SOURCE_DIR}/plugins" "${arg_SOURCE_DIR}")
  string(REPLACE "/" "_" target "plugin_${relative}")
  file(GLOB sources CONFIGURE_DEPENDS "${arg_SOURCE_DIR}/*.cpp" "${arg_SOURCE_DIR}/*.cu")
  if(arg_CUDA)
    set(needs CUDA)
  endif()
  m3d_add_plugin(${target} ${needs} SOURCES ${sources} MANIFEST "${arg_SOURCE_DIR}/plugin.toml"
                 FOLDER "${PROJECT_BINARY_DIR}/${M3D_PLUGIN_DIR}/${relative}")
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/plugins")
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES})
  target_compile_options(${target} PRIVATE ${arg_OPTIONS})
  set(folder "${M3D_PLUGIN_DIR}/${relative}")
  if(arg_CUDA)
    add_dependencies(m3d_cuda_plugins ${target})
    set(optional OPTIONAL)  # A build of m3d_plugins alone can be installed.
  elseif(NOT M3D_UNBUILT_PLUGINS OR NOT relative MATCHES "${M3D_UNBUILT_PLUGINS}")
    add_dependencies(m3d_plugins ${target})
  endif()
  install(TARGETS ${target} DESTINATION "${folder}" ${optional})
  install(FILES "${PROJECT_BINARY_DIR}/${folder}/plugin.toml" DESTINATION "${folder}" ${optional})
  if(TARGET ${target}_cuda)
    add_dependencies(m3d_cuda_plugins ${target}_cuda)
    install(TARGETS ${target}_cuda DESTINATION "${folder}" OPTIONAL)
    set_property(GLOBAL APPEND PROPERTY M3D_PLUGINS_WITH_FORMULAS "${relative}")
  endif()
endfunction()

# m3d_common_library([LIBRARIES ...]) defines common_<name>, whose headers are "common/<name>/...".
function(m3d_common_library)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "LIBRARIES")
  get_filename_component(name "${CMAKE_CURRENT_SOURCE_DIR}" NAME)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(common_${name} STATIC ${sources})
  target_include_directories(common_${name} PUBLIC "${PROJECT_SOURCE_DIR}/plugins")
  target_link_libraries(common_${name} PUBLIC m3d::sdk ${arg_LIBRARIES})
endfunction()

file(GLOB libraries CONFIGURE_DEPENDS common/*/CMakeLists.txt)
file(GLOB manifests CONFIGURE_DEPENDS */*/plugin.toml)
foreach(file IN LISTS libraries manifests)
  get_filename_component(folder "${file}" DIRECTORY)
  if(EXISTS "${folder}/CMakeLists.txt")
    add_subdirectory("${folder}")
  else()
    m3d_builtin_plugin(SOURCE_DIR "${folder}")
  endif()
endforeach()
