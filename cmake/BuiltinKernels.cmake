# The GPU kernels inside the library. Each module is one variant of a source file, so that a call
# makes the driver load, and on NVIDIA compile, only what it uses.
file(GLOB_RECURSE kernel_api CONFIGURE_DEPENDS include/pumice/kernel*.h include/pumice/kernel/*.h
     include/pumice/types.h src/compile/*.c src/base/targets.c kernels/report.h)
set(kernel_options -I${PROJECT_SOURCE_DIR} --jobs=1 --flag=-Wall --flag=-Wextra
    --flag=-Wno-missing-field-initializers $<$<BOOL:${PUMICE_WERROR}>:--flag=-Werror>)
if(PUMICE_SANITIZE MATCHES "address|undefined")
  set(sanitizes_kernels ON)
  list(JOIN pumice_sanitizer_flags " " joined)
  list(APPEND kernel_options "--cpu-flags=${joined}")
endif()

# add_module(NAME SOURCE [OPTION...]), where the options are those of `pumice cc`. A module depends
# on the headers in its source's folder, and on those that `borrowed_headers` matches.
function(add_module name source)
  if(PUMICE_TARGETS STREQUAL none)
    return()
  endif()
  cmake_path(GET source PARENT_PATH folder)
  file(GLOB headers CONFIGURE_DEPENDS kernels/${folder}/*.h ${borrowed_headers})
  list(FILTER headers EXCLUDE REGEX "/cpu[^/]*$")
  set(bundle ${PROJECT_BINARY_DIR}/kernels/${name}.pmk)
  if(NOT name MATCHES "^gemm_(portable|wmma)") # these use what only some of a family's chips have
    list(APPEND ARGN --by-family)
  endif()
  # Only code that the CPU runs can be sanitized.
  if(PUMICE_BUNDLES AND (NOT sanitizes_kernels OR name MATCHES "^gemm_(hopper|mfma|wmma)"))
    configure_file(${PUMICE_BUNDLES}/${name}.pmk ${bundle} COPYONLY)
  else()
    pumice_add_kernels(${bundle} kernels/${source} OPTIONS ${kernel_options} ${ARGN}
                       DEPENDS ${headers} ${kernel_api})
  endif()
  set(bundles ${bundles} ${bundle} PARENT_SCOPE)
  set(embedded "${embedded}EMBED(${name}, \"${bundle}\");\n" PARENT_SCOPE)
  set(entries "${entries}    {\"${name}\", ${name}_bundle},\n" PARENT_SCOPE)
endfunction()

add_module(move move/portable.c)
list(APPEND kernel_options --quiet) # the first module has named the chips that clang lacks
add_module(spin spin/portable.c --block-threads=64)

include(kernels/embed/modules.cmake)
include(kernels/gemm/modules.cmake)

configure_file(cmake/builtin_bundles.c.in builtin_bundles.c @ONLY)
target_sources(pumice_core PRIVATE ${PROJECT_BINARY_DIR}/builtin_bundles.c)
add_custom_target(pumice_kernels DEPENDS ${bundles})
add_dependencies(pumice_core pumice_kernels)
set_source_files_properties(${PROJECT_BINARY_DIR}/builtin_bundles.c PROPERTIES
                            OBJECT_DEPENDS "${bundles}")
