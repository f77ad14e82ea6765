/* Converting a row on the CPU. Compiled once for each vector extension. */
#include "kernels/move/args.h"
#include "kernels/simd/simd.h"

SIMD_INLINE void convert(char *to, pumice_type to_type, const char *from, pumice_type from_type,
                         int64_t count)
{
    int64_t to_bytes = pumice_type_bytes(to_type), from_bytes = pumice_type_bytes(from_type), i = 0;
    for (; i + LANES <= count; i += LANES)
        store_floats(to + i * to_bytes, to_type, load_floats(from + i * from_bytes, from_type));
    int rest = (int)(count - i);
    if (rest)
        store_some(to + i * to_bytes, to_type, load_some(from + i * from_bytes, from_type, rest),
                   rest);
}

SIMD_INLINE void convert_from(char *to, pumice_type to_type, const char *from,
                              pumice_type from_type, int64_t count)
{
    DISPATCH_FLOAT_TYPE(to_type, type, convert(to, type, from, from_type, count));
}

/* Defines convert_row_generic, convert_row_avx2 or convert_row_avx512. */
void FOR_THIS_ISA(convert_row)(void *to, pumice_type to_type, const void *from,
                               pumice_type from_type, int64_t count)
{
    DISPATCH_FLOAT_TYPE(from_type, type, convert_from(to, to_type, from, type, count));
}
