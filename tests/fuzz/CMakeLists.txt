# Every <name>.cpp here is the libFuzzer target fuzz_<name>, which tools/fuzz builds and runs.
# Any other build links it with replay/main.cpp, as the
# test Fuzz.<name>, which runs each of the seeds in <name>/ and their prefixes.

option(M3D_FUZZ "Link the fuzz targets; tools/fuzz sets this, with the compiler and flags that it needs" OFF)

add_library(fuzz_replay OBJECT replay/main.cpp)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(fuzz_${name} "${source}")
  target_include_directories(fuzz_${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(fuzz_${name} PRIVATE m3d::data)
  if(M3D_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz_${name} PRIVATE fuzz_replay)
    target_compile_options(fuzz_${name} PRIVATE -O0)
    add_test(NAME Fuzz.${name} COMMAND fuzz_${name} "${CMAKE_CURRENT_SOURCE_DIR}/${name}")
  endif()
endforeach()

set(wikipedia "${PROJECT_SOURCE_DIR}/plugins/dataset/wikipedia")
target_sources(fuzz_wikitext PRIVATE "${wikipedia}/mediawiki_format.cpp" "${wikipedia}/wikiextractor_format.cpp")
target_link_libraries(fuzz_wikitext PRIVATE plugin_dataset_wikipedia_cleaner)

set(plugin plugin_tokenizer_huggingface)
target_sources(fuzz_tokenizer PRIVATE $<TARGET_OBJECTS:${plugin}>)
target_include_directories(fuzz_tokenizer PRIVATE "${PROJECT_SOURCE_DIR}/plugins/tokenizer/huggingface")
target_link_libraries(fuzz_tokenizer PRIVATE $<TARGET_PROPERTY:${plugin},LINK_LIBRARIES>)
