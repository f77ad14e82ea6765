/* Storing a row's new values on a GPU, rounded to nearest or at random. */
#pragma once

#include "kernels/train/terms.h"

/* Gives one of the two values of the type that lie around `value`, with odds that leave its mean
 * unchanged: it adds random bits where the f32 has more than the type, and then drops those bits.
 *
 * An f16 is first scaled so that its exponents are f32's lowest. Its subnormals are then f32's too,
 * and have as many bits to drop as any other value. A GPU does that at full speed. The scaled value
 * is added back at the end: that is far too little to change an f16, but it keeps a NaN. */
PUMICE_INLINE float rounded_at_random(float value, pumice_type type, uint32_t random)
{
    int dropped = type_info(PUMICE_F32).digits - type_info(type).digits;
    float scaled = type == PUMICE_F16 ? value * 0x1p-112F : value;
    uint32_t bits = pumice_float_bits(scaled) + (random >> (32 - dropped));
    float rounded = pumice_float_from_bits(bits >> dropped << dropped);
    if (type == PUMICE_F16)
        return rounded * 0x1p112F + scaled;
    return __builtin_isnan(value) ? value : rounded;
}

/* A store that is the first to leave the L2 cache, which the gradients need more. */
PUMICE_INLINE void store_streaming(void *to, int bytes, pumice_u32x4 bits)
{
#if defined(__NVPTX__)
    if (bytes == 8)
        __asm__ volatile("st.global.cs.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(bits.x), "r"(bits.y));
    else if (bytes == 16)
        __asm__ volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(bits.x),
                         "r"(bits.y), "r"(bits.z), "r"(bits.w));
    else
#endif
        pumice_store_bits(to, bytes, bits);
}

/* `type` must be a constant. Each value's random bits are the top of a product of one hash with an
 * odd number of its own, so each is uniform. */
PUMICE_INLINE void store_row(char *row, pumice_type type, struct parts parts, pumice_f32x8 values,
                             bool at_random, uint32_t salt)
{
    if (float_bytes(type) == 2 && at_random) {
        uint32_t hash = mix_bits(salt + parts.columns[0]);
        FOR_EACH_VALUE (i)
            values[i] = rounded_at_random(values[i], type, hash * (mix_bits((uint32_t)i + 1) | 1));
    }
    PUMICE_UNROLL
    for (int part = 0; part < PARTS; part++)
        if (parts.in_row[part])
            store_streaming(address_of_part(row, type, parts, part),
                            VALUES * pumice_type_bytes(type),
                            pumice_pack(type, part ? values.s45674567 : values));
}
