cmake_minimum_required(VERSION 3.22)
project(scaled_gpt LANGUAGES CXX)

find_package(m3d REQUIRED)

m3d_add_plugin(scaled_gpt SOURCES scaled_gpt.cpp)
target_link_libraries(scaled_gpt PRIVATE m3d::transformer)
