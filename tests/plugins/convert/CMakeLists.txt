if(TARGET plugin_command_convert)
  m3d_test(LABELS rotating)
endif()
