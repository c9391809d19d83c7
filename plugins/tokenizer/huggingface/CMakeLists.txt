cmake_minimum_required(VERSION 3.22)
project(plugin_tokenizer_huggingface CXX)
find_package(m3d REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(TOKENIZER REQUIRED IMPORTED_TARGET GLOBAL libutf8proc libpcre2-8>=10.40 libxxhash)
# Its pkg-config file asks for protobuf's headers, which encoding does not need.
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)

m3d_plugin_folder(LIBRARIES m3d::support PkgConfig::TOKENIZER ${SENTENCEPIECE_LIBRARY})
file(GLOB sources CONFIGURE_DEPENDS loaders/*.cpp models/*.cpp normalizers/*.cpp pre_tokenizers/*.cpp text/*.cpp)
target_sources(${PROJECT_NAME} PRIVATE ${sources})
target_include_directories(${PROJECT_NAME} PRIVATE .)
