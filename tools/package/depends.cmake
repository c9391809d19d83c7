# CPack runs this on the staged files. It sets the Depends and Suggests of the .deb.
#
# m3d loads only the plugins that a run selects. So a file that links a GPU's, a vendor's or MPI's library
# only suggests what it needs. CPack's own search would require all of it.

if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()
set(optional_libraries "NEEDED +lib(cuda|cublas|cudnn|nccl|nv|openblas|blas|dnnl|mkl|mpi)")

find_program(shlibdeps dpkg-shlibdeps)
if(NOT shlibdeps)
  message(FATAL_ERROR "The .deb needs dpkg-shlibdeps, from the package dpkg-dev; `cpack -G TGZ` does not")
endif()

set(staged "${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}")
set(required "${staged}/bin/m3d")
set(optional "")
file(GLOB_RECURSE libraries "${staged}/lib/*.so" "${staged}/lib/*.so.*")
foreach(library IN LISTS libraries)
  execute_process(COMMAND objdump --private-headers "${library}" OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  if(headers MATCHES "${optional_libraries}")
    list(APPEND optional "${library}")
  else()
    list(APPEND required "${library}")
  endif()
endforeach()

# It insists on a source package's folder. NVIDIA's libraries often belong to no package, and Arrow's lie
# beside their plugin.
set(folder "${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps")
file(WRITE "${folder}/debian/control" "")
execute_process(COMMAND "${shlibdeps}" -O --ignore-missing-info "-l${staged}/lib/m3d/plugins/format/arrow"
                        -dDepends ${required} -dSuggests ${optional}
                WORKING_DIRECTORY "${folder}" OUTPUT_VARIABLE fields ERROR_VARIABLE errors RESULT_VARIABLE status)
if(NOT status EQUAL 0 OR NOT fields MATCHES "shlibs:Depends=([^\n]+)")
  message(FATAL_ERROR "dpkg-shlibdeps failed:\n${errors}")
endif()
set(CPACK_DEBIAN_PACKAGE_DEPENDS "${CMAKE_MATCH_1}")
set(suggested "")
if(fields MATCHES "shlibs:Suggests=([^\n]+)")
  set(suggested "${CMAKE_MATCH_1}")
endif()
if(EXISTS "${staged}/lib/m3d/plugins/kernels/openblas")  # It loads its library by name.
  list(APPEND suggested libopenblas0)
endif()
list(JOIN suggested ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)
