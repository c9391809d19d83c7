cmake_minimum_required(VERSION 3.22)
project(plugin_format_arrow CXX)
find_package(m3d REQUIRED)

file(GLOB libraries CONFIGURE_DEPENDS "${M3D_ARROW_DIR}/libarrow.so.*" "${M3D_ARROW_DIR}/libparquet.so.*")
if(NOT libraries)
  message(WARNING "Parquet, Arrow, CSV and TSV are left out: they need Apache Arrow, which tools/arrow fetches, in M3D_ARROW_DIR")
  return()
endif()
file(GLOB licences "${M3D_ARROW_DIR}/LICENSE.txt" "${M3D_ARROW_DIR}/NOTICE.txt")

# The libraries do the heavy work, and their headers compile much faster at this level.
m3d_plugin_folder(LIBRARIES m3d::data ${libraries} OPTIONS -O1 FILES ${libraries} ${licences})
target_include_directories(${PROJECT_NAME} SYSTEM PRIVATE "${M3D_ARROW_DIR}/include")

# The libraries lie beside the plugin, in a build tree as in an installed one, so either can be moved.
set_target_properties(${PROJECT_NAME} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
