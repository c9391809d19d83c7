cmake_minimum_required(VERSION 3.22)
project(plugin_command_report C CXX)
find_package(m3d REQUIRED)

# The page is put together here from the files of page/, and built into the plugin.

set(modules dom format tooltip scales series chart curves summary stacks timeline profile config main)
list(TRANSFORM modules REPLACE ".+" "page/\\0.js")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.html page/page.css ${modules})

# The base64 of a text's SHA-256, by which the page's Content-Security-Policy allows that text alone.
function(policy_hash result text)
  set(alphabet "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")
  string(SHA256 hex "${text}")
  set(digits "")
  foreach(index RANGE 42)  # Three hexadecimal digits make two of base64.
    math(EXPR first "${index} / 2 * 3")
    string(SUBSTRING "${hex}00" ${first} 3 group)
    math(EXPR digit "(0x${group} >> (6 - ${index} % 2 * 6)) & 63")
    string(SUBSTRING "${alphabet}" ${digit} 1 letter)
    string(APPEND digits "${letter}")
  endforeach()
  set(${result} "sha256-${digits}=" PARENT_SCOPE)
endfunction()

# The modules become one, in which they see each other's names without imports.
set(script "")
foreach(module IN LISTS modules)
  file(READ "${module}" text)
  string(REGEX REPLACE "\nimport [^;]*;" "" text "${text}")
  string(APPEND script "${text}")
endforeach()
file(READ page/page.css style)
policy_hash(script_hash "${script}")
policy_hash(style_hash "${style}")
file(READ page/page.html page)
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)

m3d_plugin_folder(LIBRARIES m3d::support OPTIONS -O2 -Wno-overlength-strings)
set_source_files_properties(report.cpp PROPERTIES COMPILE_OPTIONS -O0)  # Not hot, and it compiles slowly.
target_include_directories(${PROJECT_NAME} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
