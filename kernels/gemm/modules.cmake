# The GEMM modules inside the library. src/ops/gemm/kernels.c has a row for each kernel.

# gemm_tiles(FAMILY TYPE SOURCE TILES option...): a module for each of the TILES, such as 128x64.
macro(gemm_tiles family type source tiles)
  foreach(tile ${tiles})
    string(REPLACE x ";-DTILE_N=" define_tile -DTILE_M=${tile})
    add_module(gemm_${family}_${type}_${tile} gemm/${source}.c ${define_type} ${define_tile} ${ARGN})
  endforeach()
endmacro()

set(hopper_nn -DA_K_CONTIGUOUS=1 -DB_K_CONTIGUOUS=0)
set(hopper_nt -DA_K_CONTIGUOUS=1 -DB_K_CONTIGUOUS=1)
set(hopper_tn -DA_K_CONTIGUOUS=0 -DB_K_CONTIGUOUS=0)
set(hopper_tt -DA_K_CONTIGUOUS=0 -DB_K_CONTIGUOUS=1)
set(hopper_tall 128x256 128x224 128x192 128x160 128x128 128x96 128x64)
set(mma_f16 --requires=mma -DIN_F64=0)
set(mma_bf16 --requires=mma_80 -DIN_F64=0)
set(mma_f32 --requires=wgmma -DIN_F64=1)
set(mma_f64 --requires=mma_80 -DIN_F64=1)
set(four_warps --block-threads=128)

add_module(gemm_arrange gemm/arrange.c)

foreach(type f16 bf16 f32 f64)
  string(TOUPPER "-DTYPE=PUMICE_${type}" define_type)

  add_module(gemm_sum_${type} gemm/sum.c ${define_type})
  gemm_tiles(skinny ${type} skinny 4x64)
  gemm_tiles(portable ${type} portable 64x64)
  if(type STREQUAL f64)
    gemm_tiles(mfma f64 amd 128x128 --requires=mfma_f64)
  else()
    gemm_tiles(portable ${type} portable 128x128 --blocks-per-unit=2)
    gemm_tiles(mfma ${type} amd 128x128 --requires=mfma)
  endif()

  if(type MATCHES "16")
    gemm_tiles(wmma ${type} amd 128x128 --requires=wmma)
    gemm_tiles(mma ${type} mma "128x128;64x64" ${mma_${type}} ${four_warps} --blocks-per-unit=2)
    foreach(form nn nt tn tt)
      gemm_tiles(hopper ${type}_${form} hopper "${hopper_tall}" ${hopper_${form}}
                 --requires=wgmma --block-threads=384 --blocks-per-unit=1)
      gemm_tiles(hopper ${type}_${form} hopper "64x128;64x96;64x64" ${hopper_${form}}
                 --requires=wgmma --block-threads=256 --blocks-per-unit=1)
    endforeach()
  else()
    gemm_tiles(dmma ${type} mma "64x64;32x96;32x64;32x32" ${mma_${type}} ${four_warps}
               --blocks-per-unit=3)
  endif()

  if(type STREQUAL f64)
    gemm_tiles(dmma f64 mma "128x64;64x96" ${mma_f64} ${four_warps} --blocks-per-unit=2)
  elseif(type STREQUAL f32)
    gemm_tiles(tf32 f32 mma "128x64;64x64" --requires=mma_80 -DIN_F64=0 ${four_warps}
               --blocks-per-unit=2)
  endif()
endforeach()
