# The programs that test_mpi.py and test_fortran.py run.
if(TARGET pumice_mpi)
  foreach(program exchanges plans setup)
    add_executable(mpi_${program} ${program}.c harness.c)
    target_include_directories(mpi_${program} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(mpi_${program} PRIVATE pumice_mpi ${CMAKE_DL_LIBS})
    set_target_properties(mpi_${program} PROPERTIES C_VISIBILITY_PRESET default) # they stand in for MPI calls
    add_dependencies(mpi_${program} standin)
  endforeach()
  target_sources(mpi_exchanges PRIVATE trial.c)
  target_sources(mpi_plans PRIVATE trial.c)
endif()

if(TARGET pumice_fortran)
  add_library(fortran_checks STATIC fortran/checks.f90)
  target_link_libraries(fortran_checks PUBLIC pumice_fortran)
  target_include_directories(fortran_checks PUBLIC ${CMAKE_CURRENT_BINARY_DIR})

  # fortran_test(NAME SOURCE [LIBRARY...])
  function(fortran_test name source)
    pumice_fortran_program(fortran_${name} fortran/${source})
    target_link_libraries(fortran_${name} PRIVATE fortran_checks ${ARGN})
  endfunction()

  add_library(fortran_present_table OBJECT fortran/present_table.f90)
  target_link_libraries(fortran_present_table PRIVATE fortran_checks)

  fortran_test(calls calls.f90)
  fortran_test(products products.f90)
  fortran_test(ectrans ectrans.f90)
  fortran_test(mapping mapping.f90 fortran_present_table)
  foreach(model acc omp) # as if the compiler had that model's directives
    fortran_test(ectrans_${model} ectrans_modules.F90 Pumice::ectrans fortran_present_table)
  endforeach()
  target_compile_definitions(fortran_ectrans_acc PRIVATE ACCGPU _OPENACC)
  target_compile_definitions(fortran_ectrans_omp PRIVATE OMPGPU _OPENMP)
  if(CMAKE_Fortran_COMPILER_ID STREQUAL GNU)
    foreach(model openacc openmp)
      fortran_test(${model} directives.F90 -l:libgomp.so.1)
      target_compile_options(fortran_${model} PRIVATE -f${model})
      target_link_options(fortran_${model} PRIVATE $<$<LINK_LANGUAGE:Fortran>:-f${model}>)
    endforeach()
  endif()
  if(TARGET pumice_mpi_fortran AND MPI_Fortran_HAVE_F08_MODULE)
    fortran_test(mpi ranks.F90 pumice_mpi_fortran)
    fortran_test(mpi_f08 ranks.F90 pumice_mpi_fortran)
    target_compile_definitions(fortran_mpi_f08 PRIVATE F08)
  endif()
endif()

# Its name keeps it, like the other Python tests, out of the run under ThreadSanitizer, which cannot
# follow MPI's own threads.
add_test(NAME python_mpi COMMAND ${PUMICE_PYTHON} -m pytest -q -rs tests/mpi
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(python_mpi PROPERTIES PROCESSORS 2 ENVIRONMENT
                     "PUMICE_BUILD=${PROJECT_BINARY_DIR};PUMICE_MPIRUN=${MPIEXEC_EXECUTABLE}")
