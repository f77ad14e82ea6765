/* Aligned vectors of f32, f16 or bf16, where the type is known only at run time. `count` is a
 * constant, and `first` an element's place in the row. */
#pragma once

#include <pumice/kernel.h>

#include "kernels/float_types.h"

/* A load that has been started. Nothing waits for it until it is unpacked. */
struct raw_values {
    pumice_u32x4 low, high;
};

PUMICE_INLINE struct raw_values load_raw(const char *row, pumice_type type, uint64_t first,
                                         int count)
{
    struct raw_values raw = {0};
    if (float_bytes(type) == 2) {
        raw.low = pumice_load_bits(row + 2 * first, 2 * count);
        return raw;
    }
    raw.low = pumice_load_bits(row + 4 * first, count < 4 ? 4 * count : 16);
    if (count > 4)
        raw.high = pumice_load_bits(row + 4 * first + 16, 16);
    return raw;
}

PUMICE_INLINE pumice_f32x8 unpack_raw(struct raw_values raw, pumice_type type)
{
    switch (type) {
    case PUMICE_F16:  return pumice_unpack(PUMICE_F16, raw.low);
    case PUMICE_BF16: return pumice_unpack(PUMICE_BF16, raw.low);
    case PUMICE_F32:
    case OTHER_TYPES: break;
    }
    return pumice_join(pumice_unpack(PUMICE_F32, raw.low).lo,
                       pumice_unpack(PUMICE_F32, raw.high).lo);
}

PUMICE_INLINE pumice_f32x8 load_values(const char *row, pumice_type type, uint64_t first, int count)
{
    return unpack_raw(load_raw(row, type, first, count), type);
}

PUMICE_INLINE void store_values(char *row, pumice_type type, uint64_t first, int count,
                                pumice_f32x8 values)
{
    DISPATCH_FLOAT_TYPE(
        type, to,
        pumice_store(pumice_opaque(row + pumice_type_bytes(to) * first), to, count, values));
}
