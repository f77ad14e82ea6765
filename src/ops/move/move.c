#include "ops/move/move.h"

convert_row *convert_row_for(enum isa isa)
{
    switch (isa) {
#if defined(__x86_64__)
    case ISA_AVX512: return convert_row_avx512;
    case ISA_AVX2:   return convert_row_avx2;
#endif
    default: return convert_row_generic;
    }
}
