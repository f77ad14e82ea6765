# The GPU kernels inside the library. Each module is one variant of a source file, so that a call
# makes the driver load, and on NVIDIA compile, only what it uses.
file(GLOB_RECURSE kernel_api CONFIGURE_DEPENDS include/pumice/kernel*.h include/pumice/kernel/*.h
     include/pumice/types.h src/compile/*.c src/base/targets.c kernels/report.h)
set(kernel_options -I${PROJECT_SOURCE_DIR} --jobs=1 --flag=-Wall --flag=-Wextra
    --flag=-Wno-missing-field-initializers $<$<BOOL:${PUMICE_WERROR}>:--flag=-Werror>)
if(PUMICE_SANITIZE MATCHES "address|undefined")
  list(JOIN pumice_sanitizer_flags " " joined)
  list(APPEND kernel_options "--cpu-flags=${joined}")
endif()

# add_module(NAME SOURCE [OPTION...]), where the options are those of `pumice cc`.
function(add_module name source)
  if(PUMICE_TARGETS STREQUAL none)
    return()
  endif()
  cmake_path(GET source PARENT_PATH folder)
  file(GLOB headers CONFIGURE_DEPENDS kernels/${folder}/*.h)
  list(FILTER headers EXCLUDE REGEX "/cpu[^/]*$")
  set(bundle ${PROJECT_BINARY_DIR}/kernels/${name}.pmk)
  pumice_add_kernels(${bundle} kernels/${source} OPTIONS ${kernel_options} ${ARGN}
                     DEPENDS ${headers} ${kernel_api})
  set(bundles ${bundles} ${bundle} PARENT_SCOPE)
  set(embedded "${embedded}EMBED(${name}, \"${bundle}\");\n" PARENT_SCOPE)
  set(entries "${entries}    {\"${name}\", ${name}_bundle},\n" PARENT_SCOPE)
endfunction()

add_module(move move/portable.c)
list(APPEND kernel_options --quiet) # the first module has named the chips that clang lacks
add_module(spin spin/portable.c --block-threads=64)

set(hopper_nn -DA_K_CONTIGUOUS=1 -DB_K_CONTIGUOUS=0)
set(hopper_nt -DA_K_CONTIGUOUS=1 -DB_K_CONTIGUOUS=1)
set(hopper_tn -DA_K_CONTIGUOUS=0 -DB_K_CONTIGUOUS=0)
set(hopper_tt -DA_K_CONTIGUOUS=0 -DB_K_CONTIGUOUS=1)

foreach(type f16 bf16 f32 f64)
  string(TOUPPER "-DTYPE=PUMICE_${type}" define_type)

  foreach(bytes 2 4 8 16)
    if(type MATCHES "16" OR (type STREQUAL f32 AND bytes GREATER 2))
      add_module(embed_${type}_${bytes} embed/portable.c ${define_type} -DBYTES=${bytes})
    endif()
  endforeach()

  add_module(gemm_portable_${type}_64 gemm/portable.c ${define_type} -DSIDE=64)
  if(type STREQUAL f64)
    add_module(gemm_mfma_f64_128 gemm/amd.c ${define_type} --requires=mfma_f64)
  else()
    add_module(gemm_portable_${type}_128 gemm/portable.c ${define_type} -DSIDE=128
               --blocks-per-unit=2)
    add_module(gemm_mfma_${type}_128 gemm/amd.c ${define_type} --requires=mfma)
  endif()

  if(type MATCHES "16")
    add_module(gemm_wmma_${type}_128 gemm/amd.c ${define_type} --requires=wmma)
    foreach(form nn nt tn tt)
      foreach(width 64 128 256)
        add_module(gemm_hopper_${type}_${form}_${width} gemm/hopper.c ${define_type}
                   -DTILE_N=${width} ${hopper_${form}} --requires=wgmma
                   --block-threads=384 --blocks-per-unit=1)
      endforeach()
    endforeach()
  endif()
endforeach()

configure_file(cmake/builtin_bundles.c.in builtin_bundles.c @ONLY)
target_sources(pumice_core PRIVATE ${PROJECT_BINARY_DIR}/builtin_bundles.c)
add_custom_target(pumice_kernels DEPENDS ${bundles})
add_dependencies(pumice_core pumice_kernels)
set_source_files_properties(${PROJECT_BINARY_DIR}/builtin_bundles.c PROPERTIES
                            OBJECT_DEPENDS "${bundles}")
