# The Fortran modules. A compiler reads only its own .mod files, so the libraries are static, and
# this folder can be added to any project that has Pumice::pumice and, for MPI, Pumice::mpi.
add_library(pumice_fortran STATIC pumice_c.f90 pumice_runtime.f90 pumice_views.f90 pumice_arrays.F90
            pumice_shapes.f90 pumice_products.F90 pumice_bags.f90 pumice_openacc.f90 pumice_openmp.f90
            pumice_ectrans.f90 pumice.f90)
add_library(Pumice::fortran ALIAS pumice_fortran)
target_link_libraries(pumice_fortran PUBLIC Pumice::pumice)
target_include_directories(pumice_fortran PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)

if(TARGET Pumice::mpi)
  add_library(pumice_mpi_fortran STATIC pumice_mpi_handles.c pumice_mpi_ranks.f90
              pumice_mpi_shares.f90 pumice_mpi.F90)
  add_library(Pumice::mpi_fortran ALIAS pumice_mpi_fortran)
  target_link_libraries(pumice_mpi_fortran PUBLIC pumice_fortran Pumice::mpi)
  if(MPI_Fortran_FOUND) # for the program's own calls
    target_link_libraries(pumice_mpi_fortran PUBLIC MPI::MPI_Fortran)
  endif()
endif()

# These are compiled as part of ecTrans, with its options.
add_library(pumice_ectrans INTERFACE)
add_library(Pumice::ectrans ALIAS pumice_ectrans)
target_link_libraries(pumice_ectrans INTERFACE pumice_fortran)
foreach(source growing_allocator_mod.F90 buffered_allocator_mod.F90 gemm.c)
  target_sources(pumice_ectrans INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/ectrans/${source}>
                 $<INSTALL_INTERFACE:${CMAKE_INSTALL_DATADIR}/pumice/src/fortran/ectrans/${source}>)
endforeach()
