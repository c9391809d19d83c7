m3d_test(LIBRARIES m3d::libm3d nlohmann_json::nlohmann_json)
target_compile_options(test_program PRIVATE -O0)

# One source in plain C gives a sound plugin and a plugin with each fault.
foreach(variant SOUND NO_ENTRY UNDEFINED_SYMBOL NEWER_ABI SHORT_TABLE LONG_TABLE NO_FUNCTION NEGATIVE CRASHING FAILING)
  m3d_add_plugin(faulty_${variant} SOURCES faulty/halving.c MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/faulty/plugin.toml"
                 FOLDER "${PROJECT_BINARY_DIR}/tests/faulty/${variant}")
  target_compile_definitions(faulty_${variant} PRIVATE ${variant})
  add_dependencies(test_program faulty_${variant})
endforeach()

foreach(name outsider miscut usurper)
  m3d_add_plugin(${name} SOURCES ${name}/${name}.cpp MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/${name}/plugin.toml"
                 FOLDER "${PROJECT_BINARY_DIR}/tests/${name}")
  add_dependencies(test_program ${name})
endforeach()
