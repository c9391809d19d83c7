cmake_minimum_required(VERSION 3.22)
project(plugin_activation_standard CXX)
find_package(m3d REQUIRED)
m3d_plugin_folder()
