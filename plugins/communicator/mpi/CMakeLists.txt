cmake_minimum_required(VERSION 3.22)
project(plugin_communicator_mpi C CXX)
find_package(m3d REQUIRED)
find_package(Threads REQUIRED)

find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "Leaving out the mpi communicator: MPI was not found")
  return()
endif()
m3d_plugin_folder(LIBRARIES m3d::collectives MPI::MPI_C Threads::Threads ${CMAKE_DL_LIBS}
                   OPTIONS -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX)
# An MPI from a cluster's modules is not on the loader's own path.
set_target_properties(${PROJECT_NAME} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
