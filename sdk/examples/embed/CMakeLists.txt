cmake_minimum_required(VERSION 3.22)
project(embed C)
find_package(m3d REQUIRED)

add_executable(train train.c)
target_link_libraries(train PRIVATE m3d::libm3d)
