# Most of a source's compile time goes on the standard headers, so those of one target and folder are
# compiled a few at a time. So the private names of a folder's files must differ.

# A target opts out with UNITY_BUILD OFF.
function(m3d_compile_together target)
  get_property(decided TARGET ${target} PROPERTY UNITY_BUILD SET)
  get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
  get_property(sources TARGET ${target} PROPERTY SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(LENGTH sources count)
  if(decided OR count LESS 2)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes a grouped source for a header, and then objects to members whose types are private to it.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  foreach(source IN LISTS sources)
    get_filename_component(source "${source}" ABSOLUTE BASE_DIR "${folder}")
    get_filename_component(parent "${source}" DIRECTORY)
    file(RELATIVE_PATH group "${PROJECT_SOURCE_DIR}" "${parent}")
    string(MAKE_C_IDENTIFIER "${group}" group)
    math(EXPR seen_${group} "0${seen_${group}} + 1")
    math(EXPR part "(${seen_${group}} - 1) / 8")
    set_property(SOURCE "${source}" TARGET_DIRECTORY ${target} PROPERTY UNITY_GROUP ${group}_${part})
  endforeach()
endfunction()
