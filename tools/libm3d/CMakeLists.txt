# libm3d: the core and the planner, behind the C interface of m3d/embed.h.
add_library(libm3d SHARED embed.cpp)
add_library(m3d::libm3d ALIAS libm3d)
target_link_libraries(libm3d PUBLIC m3d::abi PRIVATE m3d_planner)
target_link_options(libm3d PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:--as-needed)
set_target_properties(libm3d PROPERTIES OUTPUT_NAME m3d VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
install(TARGETS libm3d EXPORT m3dTargets LIBRARY DESTINATION lib)
