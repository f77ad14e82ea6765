# The GEMM modules inside the library.
set(hopper_nn -DA_K_CONTIGUOUS=1 -DB_K_CONTIGUOUS=0)
set(hopper_nt -DA_K_CONTIGUOUS=1 -DB_K_CONTIGUOUS=1)
set(hopper_tn -DA_K_CONTIGUOUS=0 -DB_K_CONTIGUOUS=0)
set(hopper_tt -DA_K_CONTIGUOUS=0 -DB_K_CONTIGUOUS=1)

add_module(gemm_arrange gemm/arrange.c)

foreach(type f16 bf16 f32 f64)
  string(TOUPPER "-DTYPE=PUMICE_${type}" define_type)

  add_module(gemm_sum_${type} gemm/sum.c ${define_type})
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
