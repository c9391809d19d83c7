# Folders under the prefix. A build tree has the installed tree's shape, so the program finds its files in both.
set(M3D_PLUGIN_DIR lib/m3d/plugins)
set(M3D_SITE_DIR lib/m3d/site-plugins)
set(M3D_CMAKE_DIR lib/cmake/m3d)
set(M3D_DATA_DIR share/m3d)
