cmake_minimum_required(VERSION 3.22)
project(plugin_logger_tensorboard CXX)
find_package(m3d REQUIRED)

find_package(Boost 1.71 REQUIRED)
m3d_plugin_folder(LIBRARIES m3d::support Boost::headers)
