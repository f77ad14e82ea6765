# The CPU's kernels, compiled once for each vector extension. The runtime picks among them.
set(cpu_bag_loops kernels/embed/cpu_floats.c kernels/embed/cpu_codes.c)
set(cpu_gemm_loops kernels/gemm/cpu/f32.c kernels/gemm/cpu/f64.c kernels/gemm/cpu/widened.c
    kernels/gemm/cpu/integers.c)
set(cpu_kernel_sources kernels/embed/cpu.c ${cpu_bag_loops} kernels/train/cpu.c ${cpu_gemm_loops}
    kernels/contract/cpu_f32.c kernels/contract/cpu_f64.c kernels/move/cpu.c)

# Instrumenting every copy of their loops would take minutes.
if(PUMICE_SANITIZE)
  set_source_files_properties(${cpu_bag_loops} kernels/train/cpu.c ${cpu_gemm_loops}
                              PROPERTIES COMPILE_DEFINITIONS SIMD_COMPACT)
endif()

# A row has the same bits in every loop only if each fuses its products. Tuned for some processors,
# GCC leaves a loop's only chain of sums unfused; clang does where a branch comes between, unless it
# is to fuse as it parses.
set_source_files_properties(
  kernels/gemm/cpu/f32.c kernels/gemm/cpu/f64.c PROPERTIES COMPILE_OPTIONS
  "$<$<C_COMPILER_ID:GNU>:--param=avoid-fma-max-bits=0>;$<$<C_COMPILER_ID:Clang>:-ffp-contract=on>")

# These read structs that were filled in a moment ago. A load that spans two of those stores waits for
# both to reach the cache, which takes as long as a tiny product.
set_source_files_properties(src/ops/gemm/families/cpu_shortcut.c src/compat/blas.c
                            PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)

function(add_cpu_kernels isa)
  add_library(pumice_${isa} OBJECT ${cpu_kernel_sources})
  target_link_libraries(pumice_${isa} PRIVATE pumice_base)
  target_compile_options(pumice_${isa} PRIVATE -ffp-contract=fast -fno-strict-aliasing ${ARGN})
  target_sources(pumice_core PRIVATE $<TARGET_OBJECTS:pumice_${isa}>)
endfunction()

add_cpu_kernels(generic)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -DPUMICE_ISA_AVX2 -mavx2 -mfma -mf16c)
  set(avx512 -DPUMICE_ISA_AVX512 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(PUMICE_SANITIZE) # such a build is for tests on this machine, so what it cannot run need only link
    include(CheckCSourceRuns)
    check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"avx512bw\"); }" RUNS_AVX512)
    if(NOT RUNS_AVX512)
      list(APPEND avx512 -O0 -fno-sanitize=all)
    endif()
  endif()
  add_cpu_kernels(avx2 ${avx2})
  add_cpu_kernels(avx512 ${avx512})
  set(cpu_kernel_sources kernels/gemm/cpu/integers.c) # only this gains by VNNI
  add_cpu_kernels(avx2_vnni ${avx2} -DWITH_VNNI -mavxvnni)
  add_cpu_kernels(avx512_vnni ${avx512} -DWITH_VNNI -mavx512vnni)
endif()
