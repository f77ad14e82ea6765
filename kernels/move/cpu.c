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
    switch (to_type) {
    case PUMICE_F16:  convert(to, PUMICE_F16, from, from_type, count); break;
    case PUMICE_BF16: convert(to, PUMICE_BF16, from, from_type, count); break;
    default:          convert(to, PUMICE_F32, from, from_type, count); break;
    }
}

/* Defines convert_row_generic, convert_row_avx2 or convert_row_avx512. */
void FOR_THIS_ISA(convert_row)(void *to, pumice_type to_type, const void *from,
                               pumice_type from_type, int64_t count)
{
    switch (from_type) {
    case PUMICE_F16:  convert_from(to, to_type, from, PUMICE_F16, count); break;
    case PUMICE_BF16: convert_from(to, to_type, from, PUMICE_BF16, count); break;
    default:          convert_from(to, to_type, from, PUMICE_F32, count); break;
    }
}
