if(NOT M3D_ARROW_DIR)
  execute_process(COMMAND "${PROJECT_SOURCE_DIR}/tools/arrow" --where
                  OUTPUT_VARIABLE M3D_ARROW_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
file(GLOB libraries CONFIGURE_DEPENDS "${M3D_ARROW_DIR}/libarrow.so.*" "${M3D_ARROW_DIR}/libparquet.so.*")
if(NOT libraries)
  message(WARNING "Parquet, Arrow, CSV and TSV are left out: they need Apache Arrow, which tools/arrow fetches")
  return()
endif()

# The libraries do the heavy work, and their headers compile much faster at this level.
m3d_builtin_plugin(LIBRARIES ${libraries} OPTIONS -O1)
target_include_directories(plugin_format_arrow SYSTEM PRIVATE "${M3D_ARROW_DIR}/include")

# The libraries lie beside the plugin, in a build tree as in an installed one, so either can be moved.
set_target_properties(plugin_format_arrow PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
set(folder "${M3D_PLUGIN_DIR}/format/arrow")
file(GLOB licences "${M3D_ARROW_DIR}/LICENSE.txt" "${M3D_ARROW_DIR}/NOTICE.txt")
file(COPY ${libraries} DESTINATION "${PROJECT_BINARY_DIR}/${folder}")
install(FILES ${libraries} ${licences} DESTINATION "${folder}")
