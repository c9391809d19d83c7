# Every folder with a CMakeLists.txt is one test program, built from its .cpp files.

find_package(GTest REQUIRED)
include(GoogleTest)
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/source_dir.txt" "${PROJECT_SOURCE_DIR}")

# m3d_test([SANITIZED] [LABELS ...] [LIBRARIES ...]) defines the target test_<folder>, such as test_plugins_kernels.
#
# The product's code is in libraries, so a test's own is instrumented only with SANITIZED. CI runs a test under ASan,
# unless it has one of these labels:
#
#   plain       Without sanitizers: it is too slow for them, or at odds with them. By a name that ends in _Plain.
#   threads     Under ThreadSanitizer. By a name that ends in _Threads.
#   rotating    For a folder of whole runs. Half of them are plain, and M3D_TEST_ROTATION picks which.
#   optimized   For a folder of arithmetic that the optimiser changes. It runs both under ASan and without.
function(m3d_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "SANITIZED" "" "LABELS;LIBRARIES")
  file(RELATIVE_PATH relative "${PROJECT_SOURCE_DIR}/tests" "${CMAKE_CURRENT_SOURCE_DIR}")
  string(REPLACE "/" "_" target "test_${relative}")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE test_support GTest::gmock GTest::gtest_main ${arg_LIBRARIES})
  target_compile_options(${target} PRIVATE -O1)
  if(NOT arg_SANITIZED)
    set_target_properties(${target} PROPERTIES M3D_UNSANITIZED ON)
  endif()
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
  add_dependencies(${target} m3d m3d_plugins)
  # `device = "auto"` must mean the CPU here, on a machine with a GPU too. A missing folder must not be
  # looked for on the hub, so only a test that has a server of its own turns downloads on.
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 900 ENVIRONMENT CUDA_VISIBLE_DEVICES=-1
                                  ENVIRONMENT_MODIFICATION M3D_OFFLINE=set:1)
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/labels.cmake.in" labels.cmake @ONLY)
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${CMAKE_CURRENT_BINARY_DIR}/labels.cmake")
endfunction()

# Says that a group of tests is not built, now and in each run of CTest, which lists LeftOut.<name> as skipped.
function(m3d_left_out name reason)
  if(NOT M3D_SANITIZE MATCHES thread)  # That build has only the tests of threads.
    message(WARNING "Some tests are left out: ${reason}")
  endif()
  add_test(NAME LeftOut.${name} COMMAND "${CMAKE_COMMAND}" -E echo "Left out: ${reason}")
  set_tests_properties(LeftOut.${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Left out" LABELS plain)
endfunction()

file(GLOB_RECURSE lists CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/CMakeLists.txt")
list(REMOVE_ITEM lists "${CMAKE_CURRENT_LIST_FILE}")
foreach(list IN LISTS lists)
  get_filename_component(folder "${list}" DIRECTORY)
  add_subdirectory("${folder}")
endforeach()
