# Turns kernels/manifest.cmake into the rules that compile each module, and into the library's typed
# table of them: builtin_families.h, builtin_modules.c and builtin_bundles.c.
file(GLOB_RECURSE kernel_api CONFIGURE_DEPENDS include/pumice/kernel*.h include/pumice/kernel/*.h
     include/pumice/types.h include/pumice/embed.h include/pumice/detail/*_table.h
     src/compile/*.c src/base/targets.c)
set(kernel_options -I${PROJECT_SOURCE_DIR} --jobs=1 --flag=-Wall --flag=-Wextra --flag=-Werror=switch
    --flag=-Werror=pointer-arith --flag=-Wno-missing-field-initializers
    $<$<BOOL:${PUMICE_WERROR}>:--flag=-Werror>)
if(PUMICE_SANITIZE MATCHES "address|undefined")
  set(sanitizes_kernels ON)
  list(JOIN pumice_sanitizer_flags " " joined)
  # With every call inlined, instrumented kernels take five times as long to compile. Unrolling and
  # -O2 take half as long again, and they run no faster for it.
  set(lightly "-Dalways_inline=unused -O1 -fno-unroll-loops -mllvm -pragma-unroll-threshold=0")
  list(APPEND kernel_options "--cpu-flags=${joined} ${lightly} -Wno-pass-failed")
endif()

# own_kernels(OUTPUT SOURCE EARLIER RUNS_ON_CPU option... DEPENDS file...)
#
# With PUMICE_BUNDLES, the code comes from EARLIER, a path from that folder. But code that the CPU
# runs is compiled again if it is to be sanitized, except for bf16, whose addresses are f16's.
function(own_kernels output source earlier runs_on_cpu)
  set(earlier ${PUMICE_BUNDLES}/${earlier})
  if(NOT PUMICE_BUNDLES)
    pumice_add_kernels(${output} ${source} OPTIONS ${kernel_options} ${ARGN})
  elseif(sanitizes_kernels AND runs_on_cpu AND NOT output MATCHES "_bf16[^/]*$")
    pumice_add_kernels(${output} ${source} OPTIONS ${kernel_options} --gpu-code-from=${earlier}
                       ${ARGN} DEPENDS ${earlier})
  else()
    configure_file(${earlier} ${output} COPYONLY)
  endif()
endfunction()

# Adds to `headers` those under kernels/ that `file` includes, directly or not.
macro(find_headers file)
  file(STRINGS ${PROJECT_SOURCE_DIR}/${file} includes REGEX "^#include \"kernels/")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]+)\".*" "\\1")
  foreach(header ${includes})
    if(NOT header IN_LIST headers)
      list(APPEND headers ${header})
      find_headers(${header})
    endif()
  endforeach()
endmacro()

# One module of modules(), whose variables it reads. `variant` is a list such as TYPE=f16;TILE=64x64.
function(add_module variant)
  set(name ${family})
  string(TOUPPER "FAMILY_${family}" members)
  foreach(choice ${variant})
    string(REGEX MATCH "(.+)=(.+)" _ ${choice})
    set(axis ${CMAKE_MATCH_1})
    string(APPEND name _${CMAKE_MATCH_2})
    string(TOUPPER ${CMAKE_MATCH_2} value)
    if(axis MATCHES TYPE$)
      set(settings ${axis}=PUMICE_${value})
    elseif(axis STREQUAL LAYOUT)
      set(settings LAYOUT=LAYOUT_${value})
    elseif(axis STREQUAL TILE)
      string(REGEX REPLACE "(.+)X(.+)" "TILE_M=\\1;TILE_N=\\2" settings ${value})
    else()
      set(settings ${choice})
    endif()
    foreach(setting ${settings}) # each is a macro for the kernel, and a member for the table
      list(APPEND options -D${setting})
      string(REGEX MATCH "(.+)=(.+)" _ ${setting})
      string(TOLOWER ${CMAKE_MATCH_1} member)
      string(APPEND members ", .${member} = ${CMAKE_MATCH_2}")
    endforeach()
  endforeach()

  set(bundle ${PROJECT_BINARY_DIR}/kernels/${name}.pmk)
  set(symbol NULL)
  if(NOT PUMICE_TARGETS STREQUAL none AND name MATCHES "^move$|^(${PUMICE_MODULES})")
    get_property(earlier GLOBAL PROPERTY pumice_bundles)
    if(earlier) # the first module has named the chips that clang lacks
      list(APPEND options --quiet)
    endif()
    string(REGEX MATCH "^:(mma|mma_80)?$" runs_on_cpu ":${arg_REQUIRES}")
    own_kernels(${bundle} kernels/${source} ${name}.pmk "${runs_on_cpu}" ${options}
                DEPENDS ${headers} ${kernel_api})
    set(symbol pumice_bundle_${name})
    set_property(GLOBAL APPEND PROPERTY pumice_bundles ${bundle})
    set_property(GLOBAL APPEND_STRING PROPERTY pumice_embedded "EMBED(${symbol}, \"${bundle}\");\n")
    set_property(GLOBAL APPEND_STRING PROPERTY pumice_declared "extern const char ${symbol}[];\n")
  endif()
  set_property(GLOBAL APPEND_STRING PROPERTY pumice_rows
               "    {{${members}}, \"${name}\", ${features}, ${arg_BLOCKS}, ${symbol}},\n")
endfunction()

# modules(FAMILY SOURCE keyword...), with these keywords:
#   TYPE, LAYOUT, TILE, VALUES  the values of each axis; the kernel gets one as a macro
#   B_TYPE    another axis: the type of a GEMM's B, where it is not A's
#   DEFINE    more macros, the same for each module
#   REQUIRES  the feature that a target must have, from src/base/targets.h
#   THREADS   the threads in a block, if not 256
#   BLOCKS    the blocks that must fit on an SM at once, which limits the registers on NVIDIA
#   WAVES     the waves that must fit on a SIMD at once, which limits the registers on AMD
#   USES      a feature that the code uses where there is one, which only some of a family's chips have
function(modules family source)
  set(axes TYPE B_TYPE LAYOUT TILE VALUES)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "REQUIRES;USES;THREADS;BLOCKS;WAVES" "${axes};DEFINE")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "modules(${family}) does not know ${arg_UNPARSED_ARGUMENTS}")
  endif()
  string(TOUPPER "FAMILY_${family}" enumerator)
  set_property(GLOBAL APPEND PROPERTY pumice_families ${enumerator})
  set(headers "")
  find_headers(kernels/${source})

  list(TRANSFORM arg_DEFINE PREPEND -D OUTPUT_VARIABLE options)
  set(features 0)
  if(arg_REQUIRES)
    list(APPEND options --requires=${arg_REQUIRES})
    string(TOUPPER FEATURE_${arg_REQUIRES} features)
  endif()
  if(arg_REQUIRES STREQUAL wgmma) # st.async needs PTX 8.1, which src/backends/gpu/cuda.c checks for
    list(APPEND options --flag=-Xclang=-target-feature --flag=-Xclang=+ptx81)
  endif()
  if(arg_THREADS)
    list(APPEND options --block-threads=${arg_THREADS})
  endif()
  if(arg_BLOCKS)
    list(APPEND options --blocks-per-unit=${arg_BLOCKS})
  else()
    set(arg_BLOCKS 0)
  endif()
  if(arg_WAVES)
    list(APPEND options --flag=-Xclang=-default-function-attr
         --flag=-Xclang=amdgpu-waves-per-eu=${arg_WAVES})
  endif()
  list(APPEND options --by-family)
  if(arg_USES)
    list(APPEND options --uses=${arg_USES})
  endif()

  set(variants ",") # each is its choices, with commas between
  foreach(axis ${axes})
    if(arg_${axis})
      set(longer "")
      foreach(value ${arg_${axis}})
        list(TRANSFORM variants APPEND "${axis}=${value}," OUTPUT_VARIABLE some)
        list(APPEND longer ${some})
      endforeach()
      set(variants ${longer})
    endif()
  endforeach()
  foreach(variant ${variants})
    string(REPLACE "," ";" variant ${variant})
    add_module("${variant}")
  endforeach()
endfunction()

include(kernels/manifest.cmake)

foreach(gathered bundles embedded declared rows families)
  get_property(${gathered} GLOBAL PROPERTY pumice_${gathered})
endforeach()
list(REMOVE_DUPLICATES families)
list(JOIN families ",\n    " families)
file(CONFIGURE OUTPUT generated/builtin_families.h CONTENT
     "/* Written by cmake/BuiltinKernels.cmake. */\nenum family {\n    @families@\n};\n")
configure_file(cmake/builtin_modules.c.in generated/builtin_modules.c @ONLY)
target_include_directories(pumice_core PUBLIC ${PROJECT_BINARY_DIR}/generated)
target_sources(pumice_core PRIVATE ${PROJECT_BINARY_DIR}/generated/builtin_modules.c)

# The library and the command each hold the bundles, so that neither needs another file. In a wheel
# they share one copy, whose name has the version because it suits no other.
set(embedder ${PROJECT_BINARY_DIR}/generated/builtin_bundles.c)
if(SKBUILD)
  set(holder pumice_bundles)
  set(visibility globl)
  add_library(pumice_bundles SHARED)
  set_target_properties(pumice_bundles PROPERTIES OUTPUT_NAME pumice_kernels-${PROJECT_VERSION})
  target_link_libraries(pumice_core PUBLIC pumice_bundles)
else()
  set(holder pumice_core)
  set(visibility hidden)
endif()
configure_file(cmake/builtin_bundles.c.in ${embedder} @ONLY)
set_source_files_properties(${embedder} PROPERTIES OBJECT_DEPENDS "${bundles}")
target_sources(${holder} PRIVATE ${embedder})
add_custom_target(pumice_kernels DEPENDS ${bundles})
add_dependencies(${holder} pumice_kernels)
