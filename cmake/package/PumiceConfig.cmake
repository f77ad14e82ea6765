# find_package(Pumice [COMPONENTS fortran ectrans mpi mpi_fortran])
#
# Every project gets Pumice::pumice, ::pumice_static, ::blas, ::command and pumice_add_kernels.
# Each component adds the target of its name, and `fortran` also ::fortran_static.
include(${CMAKE_CURRENT_LIST_DIR}/targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/PumiceKernels.cmake)

if(TARGET Pumice::fortran AND NOT TARGET Pumice::fortran_static)
  add_library(Pumice::fortran_static INTERFACE IMPORTED)
  target_link_libraries(Pumice::fortran_static INTERFACE $<TARGET_FILE:Pumice::fortran>
                        Pumice::pumice_static)
  target_include_directories(Pumice::fortran_static INTERFACE
                             $<TARGET_PROPERTY:Pumice::fortran,INTERFACE_INCLUDE_DIRECTORIES>)
endif()

if(Pumice_FIND_COMPONENTS MATCHES "mpi" AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/targets_mpi.cmake)
  find_package(MPI 3 QUIET)
  if(MPI_C_FOUND)
    include(${CMAKE_CURRENT_LIST_DIR}/targets_mpi.cmake)
  endif()
  if(MPI_C_FOUND AND MPI_Fortran_FOUND)
    include(${CMAKE_CURRENT_LIST_DIR}/targets_mpi_fortran.cmake OPTIONAL)
  endif()
endif()

foreach(_pumice_part IN LISTS Pumice_FIND_COMPONENTS)
  set(Pumice_${_pumice_part}_FOUND FALSE)
  if(TARGET Pumice::${_pumice_part})
    set(Pumice_${_pumice_part}_FOUND TRUE)
  elseif(Pumice_FIND_REQUIRED_${_pumice_part})
    set(Pumice_FOUND FALSE)
    set(Pumice_NOT_FOUND_MESSAGE "This Pumice was built without the component ${_pumice_part}.")
    if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/targets_${_pumice_part}.cmake)
      string(CONCAT Pumice_NOT_FOUND_MESSAGE "The component ${_pumice_part} needs an MPI, and a "
             "project that enables C and, for mpi_fortran, Fortran.")
    endif()
  endif()
endforeach()
unset(_pumice_part)
