pkg_check_modules(DOCUMENT_CODECS REQUIRED IMPORTED_TARGET expat libarchive liblzma libzstd zlib)
find_package(BZip2 REQUIRED)
m3d_common_library(LIBRARIES common_indexed common_io common_text common_wikitext PkgConfig::DOCUMENT_CODECS BZip2::BZip2)
