cmake_minimum_required(VERSION 3.22)

file(STRINGS include/pumice/status.h version_line REGEX "^#define PUMICE_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(Pumice VERSION ${version} LANGUAGES C)

set(PUMICE_TARGETS all CACHE STRING
    "What to build kernels for: chips, or all, amd, nvidia, cpu, with commas; or none")
set(PUMICE_CLANG "" CACHE STRING "The clang that compiles kernels (default: the newest)")
set(PUMICE_MODULES "" CACHE STRING "For work on kernels: a pattern for how the names of the modules to build start")
set(PUMICE_BUNDLES "" CACHE PATH "The kernels folder of a build of this source, to copy and not compile")
set(PUMICE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined (needs clang)")
option(PUMICE_TESTS "Build the tests" OFF)
option(PUMICE_PYTHON_PACKAGE "Build the Python package, in python/" OFF)
option(PUMICE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

set(pumice_warnings -Wall -Wextra -Werror=switch -Wshadow -Wconversion -Wstrict-prototypes -Wvla
    $<$<C_COMPILER_ID:Clang>:-Wno-enum-float-conversion> # enums name plain numbers
    -Wno-missing-field-initializers $<$<BOOL:${PUMICE_WERROR}>:-Werror>)
add_compile_options(${pumice_warnings})
if(PUMICE_SANITIZE)
  set(pumice_sanitizer_flags -fsanitize=${PUMICE_SANITIZE} -fno-sanitize-recover=all -g1)
  add_compile_options(${pumice_sanitizer_flags} -O2 -fno-omit-frame-pointer)
  add_link_options(${pumice_sanitizer_flags})
endif()

# Helpers are linked statically, so the library and the command need only libc at run time.
find_package(Threads REQUIRED)
find_library(ZSTD_LIBRARY libzstd.a REQUIRED)
find_library(ZLIB_LIBRARY libz.a REQUIRED)
find_library(JANSSON_LIBRARY libjansson.a REQUIRED)

# pumice_layer(NAME SOURCE... [USES LAYER...]): a static library that sees the project's own headers.
function(pumice_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  file(GLOB sources CONFIGURE_DEPENDS ${arg_UNPARSED_ARGUMENTS})
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${arg_USES})
endfunction()

pumice_layer(pumice_base src/base/*.c USES Threads::Threads ${ZSTD_LIBRARY} ${ZLIB_LIBRARY} m)
target_include_directories(pumice_base PUBLIC include src .)
target_compile_definitions(pumice_base PUBLIC _GNU_SOURCE)

include(cmake/Paths.cmake)

# The kernel compiler comes first, since the library holds what it makes.
pumice_layer(pumice_cc src/compile/*.c cli/command.c cli/cc.c cli/folders.c cli/terminal.c
             USES pumice_base)
add_executable(pumice-cc cli/cc_main.c)
target_link_libraries(pumice-cc PRIVATE pumice_cc)
set_target_properties(pumice-cc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
if(NOT EXISTS ${PROJECT_BINARY_DIR}/include)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)
endif()
include(cmake/PumiceKernels.cmake)

pumice_layer(pumice_io src/io/*.c USES pumice_base ${JANSSON_LIBRARY})
pumice_layer(pumice_core src/backends/*/*.c src/runtime/*.c src/runtime/*/*.c src/ops/*.c src/ops/*/*.c
             src/ops/gemm/families/*.c src/store/*.c USES pumice_io ${CMAKE_DL_LIBS})
include(cmake/CpuKernels.cmake)
include(cmake/BuiltinKernels.cmake)

add_library(pumice SHARED src/base/status.c src/io/no_stdin.c)
add_library(Pumice::pumice ALIAS pumice)
target_include_directories(pumice PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(pumice PRIVATE -Wl,--whole-archive pumice_core -Wl,--no-whole-archive)
target_link_options(pumice PRIVATE -Wl,--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map
                    -Wl,--gc-sections -Wl,--wrap=stdin
                    -Wl,-z,nodelete) # its threads must outlive a dlclose
set_target_properties(pumice PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
if(NOT PUMICE_SANITIZE)
  include(cmake/Static.cmake)
endif()

pumice_layer(pumice_timing cli/bench/timing.c USES pumice_base) # for benchmarks of libpumice.so
pumice_layer(pumice_conformance src/conformance/*.c USES pumice_core)
pumice_layer(pumice_cli cli/job.c cli/json.c cli/progress.c cli/bench/*.c cli/bench/peers/*.c
             USES pumice_core pumice_cc)

add_executable(pumice_command cli/main.c cli/bench.c cli/devices.c cli/embed.c cli/gemm.c
               cli/gemm_operand.c cli/hardware_report.c cli/quantize.c cli/selftest.c
               cli/shape_list.c cli/tune.c cli/tune_gemm.c)
target_link_libraries(pumice_command PRIVATE pumice_cli pumice_cc pumice_conformance)
set_target_properties(pumice_command PROPERTIES OUTPUT_NAME pumice)

include(cmake/Blas.cmake)
include(cmake/Diagnose.cmake)

add_executable(predict_gemm_costs bench/gemm_costs/predict.c)
target_link_libraries(predict_gemm_costs PRIVATE pumice_core)
set_target_properties(predict_gemm_costs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

include(cmake/Layers.cmake)
include(cmake/Mpi.cmake)

# CMake would otherwise end their search paths with an empty entry, which means the current folder.
set_target_properties(pumice_blas pumice_rocblas pumice_cublas PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

if(NOT SKBUILD)
  include(cmake/Install.cmake)
endif()
if(PUMICE_PYTHON_PACKAGE)
  add_subdirectory(bindings/python)
endif()
add_subdirectory(examples)
if(PUMICE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
