find_library(CMOCKA_LIBRARY cmocka REQUIRED)
set(PUMICE_PYTHON python3 CACHE STRING "The Python that has pytest and NumPy")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The tests find these beside themselves.
if(PUMICE_TARGETS STREQUAL none)
  add_custom_target(probes)
else()
  own_kernels(probes.pmk kernels/probes.c ../tests/probes.pmk ON DEPENDS kernels/probes.h ${kernel_api})
  file(GLOB math_api ${PROJECT_SOURCE_DIR}/include/pumice/math.h ${PROJECT_SOURCE_DIR}/include/pumice/math/*.h)
  own_kernels(math.pmk kernels/math.c ../tests/math.pmk ON --by-family
              DEPENDS kernels/math.h ${kernel_api} ${math_api})
  add_custom_target(probes DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/probes.pmk ${CMAKE_CURRENT_BINARY_DIR}/math.pmk)
endif()
add_library(standin MODULE standin/model.c standin/cuda.c standin/hip.c)
target_include_directories(standin PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(standin PRIVATE _GNU_SOURCE)
target_compile_options(standin PRIVATE -Wno-unused-parameter)
target_link_libraries(standin PRIVATE Threads::Threads)
set_target_properties(standin PROPERTIES C_VISIBILITY_PRESET default)

add_library(test_support STATIC c/support.c)
target_link_libraries(test_support PUBLIC pumice_conformance pumice_io ${CMOCKA_LIBRARY})
target_compile_options(test_support PUBLIC -Wno-unused-parameter -Wno-shadow)
string(COMPARE EQUAL "${PUMICE_TARGETS}" all all_targets)
string(COMPARE NOTEQUAL "${PUMICE_SANITIZE}" "" sanitized)
target_compile_definitions(test_support PRIVATE ALL_TARGETS=${all_targets}
                           PUBLIC UNDER_QEMU=$<BOOL:${CMAKE_CROSSCOMPILING}>
                           SLOWDOWN=$<IF:${sanitized},5,1>)

add_custom_target(c_tests)
file(GLOB test_sources CONFIGURE_DEPENDS c/test_*.c stored/test_*.c)
foreach(source ${test_sources})
  cmake_path(GET source STEM program)
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE test_support)
  add_dependencies(${program} probes standin)
  add_dependencies(c_tests ${program})
  if(program MATCHES "^test_standin")
    target_sources(${program} PRIVATE c/standin_support.c)
    foreach(backend cuda hip)
      add_test(NAME ${program}_${backend} COMMAND ${program} ${backend})
      set_tests_properties(${program}_${backend} PROPERTIES SKIP_RETURN_CODE 77)
    endforeach()
  else()
    add_test(NAME ${program} COMMAND ${program})
  endif()
endforeach()
target_compile_definitions(test_stored PRIVATE STORED="${CMAKE_CURRENT_SOURCE_DIR}/stored/1/")
if(PUMICE_SANITIZE MATCHES thread) # the stored kernel runs on fibers, which it cannot follow
  set_tests_properties(test_stored PROPERTIES DISABLED ON)
endif()
target_link_libraries(test_diagnose PRIVATE pumice_diagnose)
target_link_options(test_allocations PRIVATE -Wl,--wrap=malloc,--wrap=calloc)
target_link_options(test_base PRIVATE -Wl,--wrap=open)
target_link_options(test_checkpoint PRIVATE -Wl,--wrap=pread)

# test_install.py builds this one. The target is for the linter, which needs its flags.
add_executable(installed_job EXCLUDE_FROM_ALL install/job.c)
target_link_libraries(installed_job PRIVATE pumice)

add_executable(blas_caller blas/caller.c)
target_include_directories(blas_caller PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(blas_caller PRIVATE pumice_blas Threads::Threads ${CMAKE_DL_LIBS})

# Each reader is fuzzed for a fixed number of runs, from a fixed seed.
if(PUMICE_SANITIZE MATCHES address)
  foreach(library pumice_io pumice_base)
    target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  set(runs_tensor 200000)
  set(runs_bundle 50000)
  foreach(reader tensor bundle)
    add_executable(fuzz_${reader} fuzz/${reader}.c)
    target_link_libraries(fuzz_${reader} PRIVATE pumice_io)
    target_compile_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
    target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
    add_test(fuzz_${reader} fuzz_${reader} -seed=1 -runs=${runs_${reader}} -max_len=512
             -dict=${CMAKE_CURRENT_SOURCE_DIR}/fuzz/words.dict)
  endforeach()

  # These two read files, and are slower.
  set(runs_binary 50000)
  set(runs_machine 5000)
  foreach(reader binary machine)
    add_executable(fuzz_${reader} fuzz/${reader}.c)
    target_link_libraries(fuzz_${reader} PRIVATE pumice_diagnose)
    target_compile_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
    target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
    add_test(fuzz_${reader} fuzz_${reader} -seed=1 -runs=${runs_${reader}} -max_len=1024 -len_control=0
             -dict=${CMAKE_CURRENT_SOURCE_DIR}/fuzz/${reader}.dict)
  endforeach()
endif()

# python_test(NAME FOLDER [OPTION...])
function(python_test name folder)
  add_test(NAME ${name} COMMAND ${PUMICE_PYTHON} -m pytest -q -rs tests/${folder} ${ARGN}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT PUMICE_BUILD=${PROJECT_BINARY_DIR})
endfunction()

if(PUMICE_SANITIZE) # these look only at the GPUs' code, which is not sanitized
  set(selection -k "not (generated_code or amd_loops or oldest_clang)")
endif()
python_test(python python ${selection})
set_tests_properties(python PROPERTIES COST 1000) # the longest starts first
python_test(python_stored stored)
if(NOT PUMICE_SANITIZE) # a sanitized library cannot be linked into their plain programs
  foreach(folder install interface manual)
    python_test(python_${folder} ${folder})
  endforeach()
endif()

add_subdirectory(emulator)
add_subdirectory(hsa)
add_subdirectory(mpi)
add_subdirectory(layers)
