# The manifest of the GPU kernels inside the library. The build rules and the library's table of
# modules both come from it; cmake/BuiltinKernels.cmake describes the keywords.
#
# A line names a family and its source, and stands for a module for each combination of the values
# of TYPE, B_TYPE, LAYOUT, TILE and VALUES. A driver loads, and on NVIDIA compiles, a whole module at
# a time, which is why each variant has its own.

# ---- Copies, fills and conversions. Every target in the build has the first module. ----
modules(move move/portable.c)
modules(spin spin/portable.c THREADS 64)

# ---- Embedding bags, by the tables' format ----
modules(embed embed/pool.c TYPE f16 bf16 f32 BLOCKS 4)
modules(embed_direct embed/direct.c TYPE f16 THREADS 128 BLOCKS 12) # and bf16
modules(embed_direct embed/direct.c TYPE f32 THREADS 128 BLOCKS 16)
modules(embed_int8 embed/pool.c DEFINE CODE_BITS=8 BLOCKS 4)
modules(embed_int4 embed/pool.c DEFINE CODE_BITS=4 BLOCKS 4)
modules(embed_f64 embed/f64.c THREADS 64)
modules(offset_ends embed/ends.c)
modules(quantize embed/quantize.c)

# ---- Host tables and training ----
modules(sort sort/portable.c)
modules(describe batch/describe.c)
modules(stage batch/fetch.c) # traces give its kernels under this name
modules(train_norm train/norm.c)
modules(train_list train/list.c)
modules(train_sums train/sums.c VALUES 1 2 4 BLOCKS 4)
modules(train train/update.c VALUES 1 2 4 THREADS 64 BLOCKS 16)

# ---- GEMM ----
modules(gemm_arrange gemm/arrange.c)
modules(gemm_repack gemm/repack.c)
modules(gemm_sum gemm/sum.c TYPE f16 bf16 f32 f64 i8)
modules(gemm_complex gemm/complex/kernel.c TYPE f32 BLOCKS 4) # by the type of the parts
modules(gemm_complex gemm/complex/kernel.c TYPE f64)
modules(gemm_transpose gemm/transpose.c TYPE f32 f16 i8 REQUIRES mma)

set(hopper gemm/hopper/kernel.c REQUIRES wgmma THREADS 384 BLOCKS 1)
foreach(shape "gemm_hopper;TALL=0" "gemm_hopper_tall;TALL=1")
  list(POP_FRONT shape family)
  modules(${family} ${hopper} TYPE f16 bf16 LAYOUT nn nt tn tt DEFINE ${shape} ENDS=0)
  modules(${family} ${hopper} TYPE f32 e4m3 e5m2 LAYOUT nt DEFINE ${shape} ENDS=0)
  modules(${family} ${hopper} TYPE e4m3 B_TYPE e5m2 LAYOUT nt DEFINE ${shape} ENDS=0)
  modules(${family} ${hopper} TYPE e5m2 B_TYPE e4m3 LAYOUT nt DEFINE ${shape} ENDS=0)
endforeach()
modules(gemm_hopper ${hopper} TYPE i8 LAYOUT nt DEFINE TALL=0 ENDS=0)
modules(gemm_hopper ${hopper} TYPE i8 e4m3 B_TYPE f16 bf16 LAYOUT nt DEFINE TALL=0 ENDS=0)
modules(gemm_hopper_ends ${hopper} TYPE f16 bf16 LAYOUT nt tt tn DEFINE TALL=0 ENDS=1)
modules(gemm_hopper_ends ${hopper} TYPE i8 e4m3 LAYOUT nt DEFINE TALL=0 ENDS=1)

modules(gemm_mma gemm/mma/kernel.c TYPE f16 TILE 128x128 64x64 REQUIRES mma THREADS 128 BLOCKS 2)
modules(gemm_mma gemm/mma/kernel.c TYPE bf16 TILE 128x128 64x64 REQUIRES mma_80 THREADS 128 BLOCKS 2)
modules(gemm_tf32 gemm/mma/kernel.c TYPE f32 TILE 128x64 64x64 REQUIRES mma_80 THREADS 128 BLOCKS 2)
modules(gemm_small gemm/small/kernel.c TYPE f16 bf16 TILE 256x256 REQUIRES mma_80 BLOCKS 4)
modules(gemm_small gemm/small/kernel.c TYPE f32 f64 TILE 256x256 REQUIRES mma_80 BLOCKS 3)
set(dmma gemm_dmma gemm/mma/kernel.c THREADS 128 DEFINE IN_F64) # VALUES 2 is for complex operands
set(needs_f64 REQUIRES mma_80)
set(needs_f32 REQUIRES mma_90)
modules(${dmma} TYPE f64 TILE 128x64 64x96 ${needs_f64} BLOCKS 2)
modules(${dmma} TYPE f64 TILE 32x96 VALUES 2 ${needs_f64} BLOCKS 3)
foreach(real f64 f32)
  modules(${dmma} TYPE ${real} TILE 128x32 64x64 32x96 32x64 32x32 ${needs_${real}} BLOCKS 3)
  modules(${dmma} TYPE ${real} TILE 32x64 VALUES 2 ${needs_${real}} BLOCKS 4)
endforeach()

# In AMD's families and the portable ones, f16 times i8 stands for any operands that are widened.
set(mma_nt gemm_mma_nt gemm/mma_nt/kernel.c) # kernel.c says what its types stand for
set(needs_f16 REQUIRES mma)
set(needs_bf16 REQUIRES mma_80)
foreach(half f16 bf16)
  modules(${mma_nt} TYPE ${half} TILE 16x32 ${needs_${half}} THREADS 128 BLOCKS 2)
  modules(${mma_nt} TYPE ${half} TILE 32x64 ${needs_${half}} BLOCKS 2)
  modules(${mma_nt} TYPE ${half} TILE 64x128 128x128 REQUIRES mma_80 THREADS 128 BLOCKS 2)
  modules(${mma_nt} TYPE ${half} B_TYPE i8 TILE 16x32 ${needs_${half}} THREADS 128 BLOCKS 4)
  modules(${mma_nt} TYPE ${half} B_TYPE i8 TILE 8x32 32x64 ${needs_${half}} BLOCKS 2)
  modules(${mma_nt} TYPE ${half} B_TYPE i8 TILE 64x128 REQUIRES mma_80 BLOCKS 1)
  modules(${mma_nt} TYPE ${half} B_TYPE i8 TILE 128x128 ${needs_${half}} BLOCKS 1)
  modules(gemm_decode gemm/decode/kernel.c TYPE ${half} TILE 8x16 ${needs_${half}} THREADS 768 BLOCKS 1)
endforeach()
modules(gemm_unskew gemm/mma_nt/unskew.c TYPE i8 REQUIRES mma)
modules(${mma_nt} TYPE i8 e4m3 TILE 16x32 REQUIRES mma THREADS 128 BLOCKS 4)
modules(${mma_nt} TYPE i8 TILE 32x64 REQUIRES mma BLOCKS 2)
modules(${mma_nt} TYPE i8 TILE 128x128 REQUIRES mma THREADS 128 BLOCKS 2)
modules(${mma_nt} TYPE e4m3 TILE 128x128 REQUIRES mma BLOCKS 1)

set(amd_matrix gemm/amd_matrix/kernel.c WAVES 2)
modules(gemm_mfma ${amd_matrix} TYPE f16 bf16 TILE 256x256 REQUIRES mfma_f64 THREADS 512)
modules(gemm_mfma ${amd_matrix} TYPE f16 bf16 TILE 128x128 64x64 32x128 16x128 REQUIRES mfma)
modules(gemm_mfma ${amd_matrix} TYPE f32 TILE 128x128 64x64 32x96 16x128 REQUIRES mfma)
modules(gemm_mfma ${amd_matrix} TYPE f64 TILE 128x128 64x64 32x96 16x128 REQUIRES mfma_f64)
modules(gemm_mfma ${amd_matrix} TYPE i8 TILE 128x128 32x128 REQUIRES mfma)
modules(gemm_mfma ${amd_matrix} TYPE f16 B_TYPE i8 TILE 128x128 32x128 REQUIRES mfma)
modules(gemm_mfma32 ${amd_matrix} TYPE f16 bf16 TILE 128x128 DEFINE IN_F32 REQUIRES flushes_f16)
modules(gemm_wmma ${amd_matrix} TYPE f16 bf16 TILE 256x256 REQUIRES wmma THREADS 512)
modules(gemm_wmma ${amd_matrix} TYPE f16 bf16 TILE 128x128 64x64 32x128 16x128 REQUIRES wmma)
modules(gemm_wmma ${amd_matrix} TYPE i8 TILE 128x128 32x128 REQUIRES wmma)
modules(gemm_wmma ${amd_matrix} TYPE f16 B_TYPE i8 TILE 128x128 32x128 REQUIRES wmma)
modules(gemm_fma gemm/amd_fma/kernel.c TYPE f32 TILE 128x128 REQUIRES wmma THREADS 128)
modules(gemm_fma gemm/amd_fma/kernel.c TYPE f32 TILE 32x96 REQUIRES wmma THREADS 64)

set(portable gemm/portable/kernel.c WAVES 2) # only f16 and i8 can use a chip's dot product
modules(gemm_portable ${portable} TYPE f16 TILE 128x128 BLOCKS 2 USES dot)
modules(gemm_portable ${portable} TYPE f16 TILE 64x64 BLOCKS 4 USES dot)
modules(gemm_portable ${portable} TYPE bf16 f32 TILE 128x128 BLOCKS 2)
modules(gemm_portable ${portable} TYPE bf16 TILE 64x64 BLOCKS 4)
modules(gemm_portable ${portable} TYPE f32 f64 TILE 64x64)
modules(gemm_portable ${portable} TYPE i8 TILE 64x64 BLOCKS 3 USES dot)
modules(gemm_portable ${portable} TYPE f16 B_TYPE i8 TILE 64x64 BLOCKS 3)
modules(gemm_skinny gemm/skinny/kernel.c TYPE f16 bf16 f32 f64 TILE 4x64)
modules(gemm_skinny gemm/skinny/kernel.c TYPE f16 B_TYPE i8 TILE 4x64)
modules(gemm_tiny gemm/tiny/kernel.c TYPE f16 bf16 f32 f64 TILE 64x64)
modules(gemm_vector gemm/vector/kernel.c TYPE f16 bf16 f32 f64 TILE 1x32 BLOCKS 3)

# ---- Contractions that are no matrix products, by the type of their sums ----
modules(sweep contract/portable.c TYPE f32 BLOCKS 4)
modules(sweep contract/portable.c TYPE f64)
