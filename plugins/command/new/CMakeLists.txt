cmake_minimum_required(VERSION 3.22)
project(plugin_command_new CXX)
find_package(m3d REQUIRED)

string(REGEX MATCH "^[0-9]+\\.[0-9]+" version ${m3d_VERSION})
m3d_plugin_folder(LIBRARIES m3d::support)
target_compile_definitions(${PROJECT_NAME} PRIVATE
  M3D_PLUGIN_DIR="${M3D_PLUGIN_DIR}" M3D_DATA_DIR="${M3D_DATA_DIR}"
  M3D_VERSION="${version}")
