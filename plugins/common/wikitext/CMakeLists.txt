pkg_check_modules(WIKITEXT_LIBRARIES REQUIRED IMPORTED_TARGET libutf8proc libxxhash tomlplusplus)
m3d_common_library(LIBRARIES common_sentences common_text PkgConfig::WIKITEXT_LIBRARIES)

# Where a page's language is not known and two of these fit a call equally well, the earlier one renders it.
foreach(language all en de fr es it ru pl nl sv ceb pt uk ja zh ar)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS templates/${language}.toml)
  file(READ templates/${language}.toml table)
  string(APPEND M3D_TEMPLATE_TABLES "    {\"${language}.toml\", R\"table(${table})table\"},\n")
endforeach()
configure_file(built_in_tables.hpp.in built_in_tables.hpp @ONLY)
target_include_directories(common_wikitext PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
