# m3d_embed_text(<target> <file>) makes "<file's name>.inc", which is the file's text as a C++ string.
function(m3d_embed_text target file)
  get_filename_component(name "${file}" NAME)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(READ "${file}" text)
  file(CONFIGURE OUTPUT "embedded/${name}.inc" CONTENT "R\"text(@text@)text\"\n" @ONLY)
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/embedded")
endfunction()
