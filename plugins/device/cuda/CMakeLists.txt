cmake_minimum_required(VERSION 3.22)
project(plugin_device_cuda CXX)
find_package(m3d REQUIRED)
m3d_plugin_folder(CUDA LIBRARIES ${CMAKE_DL_LIBS})  # NVTX loads the tool that listens.
