pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
m3d_common_library(LIBRARIES m3d::support nlohmann_json::nlohmann_json
                   PkgConfig::UTF8PROC PkgConfig::PCRE2 PkgConfig::XXHASH)
