cmake_minimum_required(VERSION 3.22)
project(plugin_device_cpu CXX)
find_package(m3d REQUIRED)
m3d_plugin_folder(LIBRARIES m3d::support OPTIONS -ffp-contract=fast)  # The peak is that of fused multiply-adds.
