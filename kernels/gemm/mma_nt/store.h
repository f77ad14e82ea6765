/* How kernel.c turns its sums into C. A tile's columns are `spacing` apart. */
#pragma once

#include "kernels/gemm/mma_nt/fragments.h"

PUMICE_INLINE void finish_spaced(const gemm_args *args, int64_t row, int64_t column, int spacing,
                                 real4 sums)
{
    PUMICE_NO_UNROLL
    for (int i = 0; i < 4 && column < args->n; i++, column += spacing, sums = sums.yzww)
        finish_run(args, row, column, 1, sums);
}

/* The sums go through the stages, as [part of k][token][weight], for WARP_M tokens at a time. Each
 * quad of C then has its parts added in order, by one thread. */
PUMICE_INLINE void store_staged(const struct job *job, bool flipped, int spacing,
                                const struct sums *sums)
{
    enum { ROW_QUADS = TILE_N / 4, PITCH = ROW_QUADS + 1, PART = WARP_M * PITCH };
    _Static_assert(sizeof(real4[WARPS_DEEP][PART]) <= SHARED_BYTES, "the staging fits");
    const gemm_args *args = &job->args;
    PUMICE_IN_SHARED real4 *staging = (PUMICE_IN_SHARED real4 *)stages;
    int thread = (int)thread_now(), lane = thread % 32;
    struct warp warp = warp_of((uint32_t)thread);
    int mine = (int)(warp.part * PART + warp.column / 4) + lane % 4 * 2 * PITCH + lane / 4;
    int tokens = flipped ? TILE_M : remaining(args->m, job->top, TILE_M);
    PUMICE_NO_UNROLL
    for (int first = 0; first < TILE_M && first < tokens; first += WARP_M) {
        if (first)
            pumice_barrier();
        PUMICE_UNROLL
        for (int i = 0; i < SIXTEENS * EIGHTS; i++) {
            int odd = i % 2, eight = i / 2 % EIGHTS, group = i / 2 / EIGHTS;
            if ((int)warp.row == first)
                staging[mine + (8 * eight + odd) * PITCH + 8 * group] =
                    quad_of(sums, group, eight, odd);
        }
        pumice_barrier();
        int quads = remaining(tokens, first, WARP_M) * ROW_QUADS;
        PUMICE_NO_UNROLL
        for (int i = thread; i < quads; i += PUMICE_BLOCK_THREADS) {
            int row = first + i / ROW_QUADS, column = i % ROW_QUADS * 4;
            int at = i / ROW_QUADS * PITCH + i % ROW_QUADS;
            real4 sum = staging[at];
            PUMICE_UNROLL
            for (int part = 1; part < WARPS_DEEP; part++)
                sum = add_sums(args, sum, staging[at + part * PART]);
            if (flipped) {
                int token = i % (WARP_M / 4) * 4;
                row = i / (WARP_M / 4), column = first + token;
                PUMICE_UNROLL
                for (int j = 0; j < 4; j++)
                    sum[j] = ((PUMICE_IN_SHARED real *)&staging[(token + j) * PITCH])[row];
            }
            if (spacing > 1)
                finish_spaced(args, job->top + row, job->left + (int64_t)column * spacing, spacing,
                              sum);
            else
                finish_quad(args, job->top + row, job->left + column, sum);
        }
    }
}

/* Whether C's quads are whole and aligned, and need only scales, alpha and a bias by columns. */
PUMICE_INLINE bool can_store_directly(const gemm_args *args)
{
    uintptr_t first = (uintptr_t)args->c / (c_is_narrow(args) ? 2 : 4);
    return (first | (uintptr_t)args->ldc | (uintptr_t)args->n) % 4 == 0 && args->beta == 0 &&
           args->activation == IDENTITY && !(args->bias && args->bias_by_row);
}

struct quad_terms {
    real4 bias, scales;
};

PUMICE_INLINE struct terms loaded_terms(void *context, enum term term)
{
    struct quad_terms *terms = context;
    return (struct terms){(real *)(term == BIAS ? &terms->bias : &terms->scales), 1};
}

/* Such a C is stored from the registers. Eight lanes write 32 neighbours. */
PUMICE_INLINE void store_directly(const struct job *job, const struct sums *sums)
{
    const gemm_args *args = &job->args;
    struct epilogue epilogue = epilogue_of(args);
    epilogue.beta = 0, epilogue.integer_beta = 0, epilogue.activation = IDENTITY;
    epilogue.integer_c &= INTEGER, epilogue.integer_sums &= INTEGER;
    uint32_t thread = thread_now(), lane = thread % 32;
    int64_t top = job->top + (warp_of(thread).row + lane % 4 * 2);
    int64_t column = job->left + (warp_of(thread).column + lane / 4 * 4);
    int64_t bytes = c_is_narrow(args) ? 2 : 4;
    int rows = remaining(args->m, top, WARP_M);
    PUMICE_UNROLL
    for (int group = 0; group < WARP_N / 32; group++, column += 32) {
        if (column >= args->n)
            break;
        struct quad_terms terms = {args->bias ? load_c(args, args->bias, column, 4) : 0};
        real4 of_columns = 1;
        FOR_EACH (i, epilogue.scales ? 4 : 0)
            of_columns[i] = line_factor(args->b.scale, column + i);
        float of_rows[2 * EIGHTS];
        FOR_EACH (i, 2 * EIGHTS)
            of_rows[i] = epilogue.scales && i / 2 * 8 + i % 2 < rows
                             ? line_factor(args->a.scale, top + (i / 2 * 8 + i % 2))
                             : 1;
        char *first = (char *)args->c + (top * args->ldc + column) * bytes;
        PUMICE_UNROLL
        for (int i = 0; i < 2 * EIGHTS; i++) {
            int row = i / 2 * 8 + i % 2;
            real4 values = quad_of(sums, group, i / 2, i % 2);
            terms.scales = of_rows[i] * of_columns;
            apply_epilogue(epilogue, (real *)&values, 4, loaded_terms, &terms);
            char *to = first + row * (args->ldc * bytes);
            if (row < rows && c_is_narrow(args))
                pumice_store_bits(to, 8,
                                  (pumice_u32x4){pack_c_pair(args, values.x, values.y),
                                                 pack_c_pair(args, values.z, values.w), 0, 0});
            else if (row < rows)
                pumice_store_bits(to, 16, (pumice_u32x4)values);
        }
    }
}
