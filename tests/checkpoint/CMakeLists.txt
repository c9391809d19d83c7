pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
m3d_test(LIBRARIES nlohmann_json::nlohmann_json PkgConfig::XXHASH)
target_compile_options(test_checkpoint PRIVATE -O0)

m3d_add_plugin(poison SOURCES poison/poison.cpp MANIFEST "${CMAKE_CURRENT_SOURCE_DIR}/poison/plugin.toml"
               FOLDER "${PROJECT_BINARY_DIR}/tests/poison")
add_library(faulty_disk MODULE disk/disk.cpp)
target_compile_options(faulty_disk PRIVATE -Wno-shadow)  # flock names a function and a struct.
target_link_libraries(faulty_disk PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(test_checkpoint PRIVATE FAULTY_DISK="$<TARGET_FILE:faulty_disk>")
add_dependencies(test_checkpoint faulty_disk poison deferred_device unaware)

add_test(NAME Kills.LeaveTheRunAsIfUnbroken
         COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/kill_stress.py" $<TARGET_FILE:m3d> --kills 12 --seed 1)
set_tests_properties(Kills.LeaveTheRunAsIfUnbroken PROPERTIES TIMEOUT 900 LABELS plain)
