cmake_minimum_required(VERSION 3.22)
project(plugin_tokenizer_sentencepiece CXX)
find_package(m3d REQUIRED)

# Its pkg-config file asks for protobuf's headers, which encoding does not need.
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
m3d_plugin_folder(LIBRARIES common_tokenizer m3d::support ${SENTENCEPIECE_LIBRARY})
