cmake_minimum_required(VERSION 3.22)
project(plugin_profiler_flops CXX)
find_package(m3d REQUIRED)
m3d_plugin_folder(LIBRARIES m3d::support OPTIONS -O1)  # JSON is slow to optimise, and nothing here is hot.
