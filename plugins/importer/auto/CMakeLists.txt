cmake_minimum_required(VERSION 3.22)
project(plugin_importer_auto CXX)
find_package(m3d REQUIRED)
m3d_plugin_folder(LIBRARIES common_weights m3d::data)
