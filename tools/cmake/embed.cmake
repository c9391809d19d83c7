# m3d_embed_text(<target> <file>) makes a header: for plan.toml it is "plan.toml.hpp", with the text as `plan_toml`.
function(m3d_embed_text target file)
  get_filename_component(name "${file}" NAME)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(READ "${file}" text)
  string(MAKE_C_IDENTIFIER "${name}" constant)
  file(CONFIGURE OUTPUT "embedded/${name}.hpp" @ONLY
       CONTENT "#pragma once\ninline constexpr const char* @constant@ = R\"text(@text@)text\";\n")
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/embedded")
endfunction()
