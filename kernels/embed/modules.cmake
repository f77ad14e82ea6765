# The embedding modules inside the library: those that pool come in one for each type of table and
# width of access.
set(borrowed_headers kernels/*.h)
foreach(type f16 bf16 f32)
  string(TOUPPER "-DTYPE=PUMICE_${type}" define_type)
  foreach(bytes 2 4 8 16)
    if(type MATCHES "16" OR bytes GREATER 2)
      add_module(embed_${type}_${bytes} embed/portable.c ${define_type} -DBYTES=${bytes})
    endif()
    if(bytes GREATER 4)
      add_module(embed_long_${type}_${bytes} embed/plain.c ${define_type} -DBYTES=${bytes}
                 -DROWS_IN_FLIGHT=8 --block-threads=128 --blocks-per-unit=10)
    endif()
  endforeach()
  add_module(embed_short_${type}_16 embed/plain.c ${define_type} -DBYTES=16 -DROWS_IN_FLIGHT=1
             --blocks-per-unit=8)
endforeach()

foreach(values 1 8)
  add_module(embed_codes_${values} embed/portable.c -DVALUES=${values})
endforeach()
add_module(quantize embed/quantize.c)

add_module(sort sort/portable.c)
list(APPEND borrowed_headers kernels/embed/bags.h kernels/sort/*.h kernels/batch/*.h)
add_module(describe batch/describe.c --block-threads=64)
add_module(stage batch/stage.c)
add_module(train_list train/list.c)
foreach(values 1 4 8)
  add_module(train_${values} train/portable.c -DVALUES=${values} --blocks-per-unit=3)
endforeach()
unset(borrowed_headers)
