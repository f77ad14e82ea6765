set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

foreach(example recommend train)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE Pumice::pumice m)
endforeach()

if(PUMICE_TARGETS MATCHES "all|cpu")
  pumice_add_kernels(softmax.pmk softmax_kernel.c OPTIONS --quiet)
  add_executable(softmax softmax.c softmax.pmk)
  target_link_libraries(softmax PRIVATE Pumice::pumice m)
endif()

if(TARGET Pumice::mpi)
  add_executable(sharded sharded.c)
  target_link_libraries(sharded PRIVATE Pumice::mpi)
endif()

if(TARGET Pumice::mpi_fortran AND MPI_Fortran_HAVE_F08_MODULE)
  pumice_fortran_program(legendre legendre.f90)
  target_link_libraries(legendre PRIVATE Pumice::mpi_fortran)
endif()
