/* Finishing C a quad at a time, for any alignment and any epilogue. C and the bias are of TYPE, or
 * of the accumulators' type. With an operand of 8 bits, their type is known only at run time. */
#pragma once

#include "kernels/gemm/tile.h"

#include "kernels/gemm/epilogue.h"

/* The bytes of one value or four are moved in pieces of at most 16. */
typedef union {
    real4 values;
    pumice_u32x4 pieces[sizeof(real4) / 16];
} real_pieces;

PUMICE_INLINE bool c_is_narrow(const gemm_args *args)
{
    if (EIGHT_BIT)
        return args->c_type == PUMICE_F16 || args->c_type == PUMICE_BF16;
    return TYPE != ACCUMULATOR && args->c_type == TYPE;
}

/* These three are for a narrow C, which is of halves. */
PUMICE_INLINE bool c_is_f16(const gemm_args *args)
{
    return (EIGHT_BIT ? args->c_type : TYPE) == PUMICE_F16;
}

PUMICE_INLINE pumice_f32x2 unpack_c_pair(const gemm_args *args, uint32_t word)
{
    return c_is_f16(args) ? pumice_unpack_pair(PUMICE_F16, word)
                          : pumice_unpack_pair(PUMICE_BF16, word);
}

PUMICE_INLINE uint32_t pack_c_pair(const gemm_args *args, float low, float high)
{
    return c_is_f16(args) ? pumice_pack_pair(PUMICE_F16, low, high)
                          : pumice_pack_pair(PUMICE_BF16, low, high);
}

/* One value, four times over, or four values. */
PUMICE_INLINE real4 load_c(const gemm_args *args, const void *array, int64_t at, int count)
{
    real_pieces loaded = {0};
    if (c_is_narrow(args)) {
        pumice_u32x4 bits = pumice_load_bits_any((const uint16_t *)array + at, 2 * count, 2);
        loaded.values.lo = __builtin_convertvector(unpack_c_pair(args, bits.x), real2);
        loaded.values.hi = __builtin_convertvector(unpack_c_pair(args, bits.y), real2);
    } else {
        int bytes = count * (int)sizeof(real);
        PUMICE_UNROLL
        for (int i = 0; 16 * i < bytes; i++)
            loaded.pieces[i] =
                pumice_load_bits_any((const char *)((const real *)array + at) + 16 * i,
                                     bytes < 16 ? bytes : 16, sizeof(real));
    }
    return count == 1 ? loaded.values.xxxx : loaded.values;
}

PUMICE_INLINE void store_c(const gemm_args *args, int64_t at, int count, real4 values)
{
    if (!c_is_narrow(args)) {
        real_pieces stored = {values};
        int bytes = count * (int)sizeof(real);
        PUMICE_UNROLL
        for (int i = 0; 16 * i < bytes; i++)
            pumice_store_bits_any((char *)((real *)args->c + at) + 16 * i, bytes < 16 ? bytes : 16,
                                  sizeof(real), stored.pieces[i]);
    } else {
        pumice_u32x4 bits = {pack_c_pair(args, (float)values.x, (float)values.y),
                             pack_c_pair(args, (float)values.z, (float)values.w), 0, 0};
        pumice_store_bits_any((uint16_t *)args->c + at, 2 * count, 2, bits);
    }
}

/* Where one value of C lies, or the first of four along a row. */
struct run {
    const gemm_args *args;
    int64_t row, column;
    bool single;
    real4 loaded;
};

PUMICE_INLINE struct terms load_for_run(void *context, enum term term)
{
    struct run *run = context;
    const gemm_args *args = run->args;
    if (term == SCALES) {
        float of_row = line_factor(args->a.scale, run->row);
        FOR_EACH (i, 4)
            run->loaded[i] =
                of_row * line_factor(args->b.scale, run->column + (run->single ? 0 : i));
        return (struct terms){(real *)&run->loaded, 1};
    }
    bool by_row = term == BIAS && args->bias_by_row;
    const void *array = term == OLD_C ? args->c : args->bias;
    int64_t at = by_row ? run->row : run->column + (term == OLD_C ? run->row * args->ldc : 0);
    run->loaded = run->single || by_row ? load_c(args, array, at, 1) : load_c(args, array, at, 4);
    return (struct terms){(real *)&run->loaded, 1};
}

/* `count` is 1 or 4. A single value is worked out as a quad too, which takes fewer registers than
 * code of its own. */
PUMICE_INLINE void finish_run(const gemm_args *args, int64_t row, int64_t column, int count,
                              real4 values)
{
    apply_epilogue(epilogue_of(args), (real *)&values, 4, load_for_run,
                   &(struct run){args, row, column, count == 1});
    store_c(args, row * args->ldc + column, count, values);
}

/* Turns four accumulators into C[row][column...], as far as those exist. It is long, so call it in
 * a loop that is not unrolled. */
PUMICE_INLINE void finish_quad(const gemm_args *args, int64_t row, int64_t column,
                               real4 accumulators)
{
    if (row >= args->m)
        return;
    if (column + 4 <= args->n) {
        finish_run(args, row, column, 4, accumulators);
        return;
    }
    PUMICE_NO_UNROLL
    for (; column < args->n; column++, accumulators = accumulators.yzww)
        finish_run(args, row, column, 1, accumulators);
}

/* Takes the first of `count` quads and moves the rest down. A loop that does this can go through
 * registers without indexing them, which would send them to memory. */
PUMICE_INLINE real4 shift_out(real4 *quads, int count)
{
    real4 first = quads[0];
    PUMICE_UNROLL
    for (int i = 1; i < count; i++)
        quads[i - 1] = quads[i];
    return first;
}
