# The AMD emulator, a libamdhip64 that interprets code objects, and the tests that run on it.
# See docs/emulator.md.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS *.c hip/*.c)
add_library(emulator SHARED ${sources})
set_target_properties(emulator PROPERTIES OUTPUT_NAME amdhip64 C_VISIBILITY_PRESET default)
target_include_directories(emulator PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(emulator PRIVATE _GNU_SOURCE)
target_link_libraries(emulator PRIVATE Threads::Threads ${ZLIB_LIBRARY} ${CMAKE_DL_LIBS} m)
target_link_options(emulator PRIVATE -Wl,-z,nodelete,-Bsymbolic,--exclude-libs,ALL)

# Instructions wrap and narrow their values by design, and v_mad_f32 must stay unfused.
target_compile_options(emulator PRIVATE -fno-strict-aliasing -ffp-contract=off)
set_source_files_properties(scalar.c vector_ops.c PROPERTIES COMPILE_OPTIONS
                            "-fwrapv;-Wno-conversion;-Wno-sign-conversion")

# Tests spend their time here, so it is fast and unsanitized in every kind of build.
target_compile_options(emulator PRIVATE -O3 -fno-sanitize=all -fno-math-errno -fno-trapping-math
                       $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>)
target_link_options(emulator PRIVATE -fno-sanitize=all)

add_executable(run_kernel tools/run_kernel.c)
target_link_libraries(run_kernel PRIVATE pumice)

if(PUMICE_SANITIZE) # the sanitizers cannot see into emulated kernels
  return()
endif()

python_test(emulator emulator/test_emulator.py)
python_test(amd_oldest_clang emulator/test_oldest_clang.py)
python_test(amd_sram_ecc emulator/test_sram_ecc.py)
python_test(amd_report emulator/test_report.py)
python_test(amd_tiles emulator/test_tiles.py)
python_test(amd_eight_bits emulator/test_eight_bits.py)
python_test(amd_families emulator/test_families.py)
set_tests_properties(amd_families PROPERTIES COST 2000) # the longest starts first

# Only `make test-amd` runs these.
function(amd_test name file)
  add_test(NAME amd_${name} COMMAND ${PUMICE_PYTHON} -m pytest -q -rs tests/emulator/${file}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} CONFIGURATIONS amd)
  set_tests_properties(amd_${name} PROPERTIES LABELS amd ENVIRONMENT PUMICE_BUILD=${PROJECT_BINARY_DIR})
endfunction()
amd_test(targets test_targets.py)
amd_test(programs test_programs.py)
