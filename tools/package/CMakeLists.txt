# Installs the manual and the recipes, and describes the packages. docs/install.md shows the tree.

# Not in share/doc, which small systems leave out: the quickstart and `m3d new` train on the manual.
install(FILES "${PROJECT_SOURCE_DIR}/README.md" DESTINATION ${M3D_DATA_DIR})
install(DIRECTORY "${PROJECT_SOURCE_DIR}/docs" "${PROJECT_SOURCE_DIR}/configs" DESTINATION ${M3D_DATA_DIR}
        PATTERN runs EXCLUDE PATTERN Doxyfile EXCLUDE)
install(SCRIPT ../../sdk/cmake/m3d_folders.cmake)
install(SCRIPT retire.cmake)
install(SCRIPT relink.cmake)
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/docs" "${PROJECT_BINARY_DIR}/${M3D_DATA_DIR}/docs" SYMBOLIC)

# These describe the plugins that were built, and none that the installer's environment adds.
function(m3d_install_description format folder name)
  set(file "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  install(CODE "execute_process(COMMAND \"${CMAKE_COMMAND}\" -E env --unset=M3D_PLUGIN_PATH \"$<TARGET_FILE:m3d>\"
                plugins --format ${format} OUTPUT_FILE \"${file}\" COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES "${file}" DESTINATION "${folder}")
endfunction()

m3d_install_description(schema ${M3D_DATA_DIR} train.schema.json)
m3d_install_description(markdown ${M3D_DATA_DIR}/docs options.md)
m3d_install_description(bash share/bash-completion/completions m3d)

set(CPACK_GENERATOR TGZ)
if(EXISTS /etc/debian_version)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_FILE_NAME "m3d-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_CONTACT "The m3d project" CACHE STRING "The packages' maintainer, as Name <address>")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
string(CONCAT CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "Every model, kernel, optimizer, dataset and tokenizer is a plugin that a TOML\n"
  "file picks. This package has the program, its plugins, the recipes, the manual\n"
  "and the SDK for writing further plugins.")
# For downloads, and for building what `m3d new` makes.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, cmake (>= 3.22), g++, make")
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_SOURCE_DIR}/depends.cmake")

# With this elsewhere there is no target package_source, which would pack every build folder.
set(CPACK_SOURCE_OUTPUT_CONFIG_FILE "${CMAKE_CURRENT_BINARY_DIR}/CPackSourceConfig.cmake")
include(CPack)
