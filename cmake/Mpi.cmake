# libpumice_mpi and the Fortran modules. Each is left out where its compiler or library is missing.
option(PUMICE_MPI "Build libpumice_mpi, if there is an MPI" ON)
option(PUMICE_FORTRAN "Build the Fortran modules, if there is a compiler" ON)

if(PUMICE_FORTRAN)
  include(CheckLanguage)
  if(NOT CMAKE_Fortran_COMPILER)
    unset(CMAKE_Fortran_COMPILER CACHE) # so that one installed since is found
  endif()
  check_language(Fortran)
  if(CMAKE_Fortran_COMPILER)
    enable_language(Fortran)
  else()
    message(STATUS "No Fortran compiler was found, so the Fortran modules are left out")
  endif()
endif()

if(PUMICE_MPI)
  find_package(MPI 3 QUIET)
endif()
if(MPI_C_FOUND)
  file(GLOB mpi_sources CONFIGURE_DEPENDS src/mpi/*.c)
  add_library(pumice_mpi SHARED ${mpi_sources})
  add_library(Pumice::mpi ALIAS pumice_mpi)
  target_link_libraries(pumice_mpi PUBLIC pumice MPI::MPI_C PRIVATE rt)
  set_target_properties(pumice_mpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                        INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)

  add_executable(exchange_peers bench/exchange_peers.c)
  target_link_libraries(exchange_peers PRIVATE pumice_mpi pumice_timing)
  set_target_properties(exchange_peers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
elseif(PUMICE_MPI)
  message(STATUS "No MPI was found, so libpumice_mpi is left out")
endif()

add_executable(arena_plans bench/arena_plans.c)
target_link_libraries(arena_plans PRIVATE pumice pumice_timing)
set_target_properties(arena_plans PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

if(CMAKE_Fortran_COMPILER_LOADED)
  # The project's options are C's. Under sanitizers Fortran gets its own compiler's checks, and its
  # programs are linked by the C compiler, which has the sanitizers' libraries.
  get_directory_property(c_options COMPILE_OPTIONS)
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")
  set(gfortran_options -std=f2018 -Wall -Wextra -Wno-unused-dummy-argument
      $<$<BOOL:${PUMICE_WERROR}>:-Werror>)
  if(PUMICE_SANITIZE)
    list(APPEND gfortran_options -g -fcheck=all -fcheck=no-array-temps)
  endif()
  add_compile_options("$<$<COMPILE_LANG_AND_ID:Fortran,GNU>:${gfortran_options}>")

  function(pumice_fortran_program name)
    add_executable(${name} ${ARGN})
    set_target_properties(${name} PROPERTIES Fortran_MODULE_DIRECTORY ${name}.modules)
    if(PUMICE_SANITIZE)
      set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
    endif()
  endfunction()

  add_subdirectory(bindings/fortran)
endif()
