cmake_minimum_required(VERSION 3.22)
project(sums LANGUAGES CXX)

find_package(m3d REQUIRED)

m3d_add_plugin(sums SOURCES sums.cpp)
target_link_libraries(sums PRIVATE m3d::data)
