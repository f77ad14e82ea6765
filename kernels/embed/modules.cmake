# The embedding modules inside the library: one for each type of table and width of access.
foreach(type f16 bf16 f32)
  string(TOUPPER "-DTYPE=PUMICE_${type}" define_type)
  foreach(bytes 2 4 8 16)
    if(type MATCHES "16" OR bytes GREATER 2)
      add_module(embed_${type}_${bytes} embed/portable.c ${define_type} -DBYTES=${bytes})
    endif()
  endforeach()
endforeach()
