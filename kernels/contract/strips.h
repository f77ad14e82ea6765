/* Loading and storing a thread's strip: a few places of a tensor that lie a fixed step apart.
 *
 * Finding a place takes a division for each axis, and the tensors' types are known only at run
 * time. A strip pays for both once, and has all its loads in flight together. Neighbouring halves
 * move 16 bytes at a time where they are aligned, which changes no bit of a result. Every `length`
 * is a constant. */
#pragma once

#include "kernels/contract/args.h"
#include "kernels/element.h"
#include "kernels/float_types.h"
#include "kernels/for_each.h"
#include "kernels/wave.h"

typedef TYPE_STORAGE(TYPE) real;

struct strip {
    PUMICE_IN_GLOBAL char *first;
    int64_t step; /* in elements */
    pumice_type type;
    int count; /* of the places that exist. It may be negative, or more than the length */
    int is_one_value;
};

PUMICE_INLINE bool is_narrow(pumice_type type)
{
    return TYPE == PUMICE_F32 && float_bytes(type) == 2;
}

PUMICE_INLINE struct strip strip_of(const sweep_args *args, enum tensor tensor, int64_t offset,
                                    int64_t step, int count)
{
    pumice_type type = args->types[tensor];
    int64_t bytes = is_narrow(type) ? 2 : (int64_t)sizeof(real);
    return (struct strip){(PUMICE_IN_GLOBAL char *)args->data[tensor] + offset * bytes, step, type,
                          count};
}

/* Of a strip of halves. */
PUMICE_INLINE bool is_packed(struct strip strip, int length)
{
    return length % PACKED_HALVES == 0 && strip.step == 1 && strip.count >= length &&
           (uintptr_t)strip.first % 16 == 0;
}

/* Lets a strip that does not vary be loaded once. Its missing places then have that value too. */
PUMICE_INLINE struct strip broadcast(struct strip strip)
{
    strip.is_one_value = !strip.step;
    return strip;
}

/* ---- Loads ---- */

/* On NVIDIA's GPUs the count is made opaque. Otherwise the tests of all the branches are made
 * beforehand, and each one's outcome takes a register. */
PUMICE_INLINE int places_of(struct strip strip)
{
#if defined(__NVPTX__)
    return (int)opaque_word((uint32_t)strip.count);
#else
    return strip.count;
#endif
}

PUMICE_INLINE void load_each(struct strip strip, bool halves, real *values, int length)
{
    int count = places_of(strip);
    const PUMICE_IN_GLOBAL char *from = strip.first;
    FOR_EACH (i, length) {
        values[i] = i >= count ? 0
                    : halves   ? pumice_float_from_bits(*(const PUMICE_IN_GLOBAL uint16_t *)from)
                               : *(const PUMICE_IN_GLOBAL real *)from;
        from += strip.step * (halves ? 2 : (int64_t)sizeof(real));
    }
}

/* Until `widen`, halves wait in `values` as their bits. A place that does not exist gives zero. */
PUMICE_INLINE void start_loads(struct strip strip, real *values, int length)
{
    if (strip.is_one_value) {
        load_each(strip, is_narrow(strip.type), values, 1);
    } else if (!is_narrow(strip.type)) {
        load_each(strip, false, values, length);
    } else if (!is_packed(strip, length)) {
        load_each(strip, true, values, length);
    } else {
        FOR_EACH (i, length / PACKED_HALVES) {
            pumice_u32x4 bits = ((const PUMICE_IN_GLOBAL pumice_u32x4 *)strip.first)[i];
            FOR_EACH (word, 4)
                values[4 * i + word] = pumice_float_from_bits(bits[word]);
        }
    }
}

/* It goes backward, so that no word is overwritten before it has been unpacked. */
PUMICE_INLINE void widen_as(pumice_type type, int in_a_word, real *values, int length)
{
    PUMICE_UNROLL
    for (int i = length - 1; i >= 0; i--)
        values[i] = pumice_unpack_pair(
            type, pumice_float_bits((float)values[i / in_a_word]))[i % in_a_word];
}

PUMICE_INLINE void widen_halves(pumice_type type, int in_a_word, real *values, int length)
{
    if (type == PUMICE_F16)
        widen_as(PUMICE_F16, in_a_word, values, length);
    else
        widen_as(PUMICE_BF16, in_a_word, values, length);
}

/* Waits for the loads, and makes reals of them. */
PUMICE_INLINE void widen(struct strip strip, real *values, int length)
{
    if (strip.is_one_value) {
        if (is_narrow(strip.type))
            widen_halves(strip.type, 1, values, 1);
        FOR_EACH (i, length)
            values[i] = values[0];
    } else if (is_narrow(strip.type) && is_packed(strip, length)) {
        widen_halves(strip.type, 2, values, length);
    } else if (is_narrow(strip.type)) {
        widen_halves(strip.type, 1, values, length);
    }
}

/* ---- Stores, of at most PACKED_HALVES places ---- */

PUMICE_INLINE pumice_u32x4 pack_as(pumice_type type, const real *values, int length)
{
    pumice_u32x4 words = 0;
    PUMICE_UNROLL
    for (int i = 0; i < length; i += 2)
        words[i / 2] =
            pumice_pack_pair(type, (float)values[i], i + 1 < length ? (float)values[i + 1] : 0);
    return words;
}

PUMICE_INLINE void store(struct strip strip, const real *values, int length)
{
    if (!is_narrow(strip.type)) {
        int count = places_of(strip);
        FOR_EACH (i, length)
            if (i < count)
                ((PUMICE_IN_GLOBAL real *)strip.first)[i * strip.step] = values[i];
        return;
    }
    pumice_u32x4 words = strip.type == PUMICE_F16 ? pack_as(PUMICE_F16, values, length)
                                                  : pack_as(PUMICE_BF16, values, length);
    if (is_packed(strip, length)) {
        *(PUMICE_IN_GLOBAL pumice_u32x4 *)strip.first = words;
        return;
    }
    int count = places_of(strip);
    FOR_EACH (i, length)
        if (i < count)
            ((PUMICE_IN_GLOBAL uint16_t *)strip.first)[i * strip.step] =
                (uint16_t)(words[i / 2] >> i % 2 * 16);
}
