/* Finishing C. A wave stages its sums in the LDS, 16 rows at a time, and reads them back along the
 * rows. So neighbouring lanes store neighbouring quads, and one copy of the epilogue serves them
 * all. */
#pragma once

#include "kernels/gemm/amd_matrix/shape.h"

enum {
    STAGED_BLOCKS = WAVES * ACROSS * 256 * sizeof(real) <= LDS_BYTES ? ACROSS : 1,
    STAGED_QUADS = 4 * STAGED_BLOCKS, /* in a row */
};

_Static_assert(sizeof(real4[WAVES][16][STAGED_QUADS]) <= LDS_BYTES,
               "the stages replace the slices");

typedef PUMICE_IN_SHARED real *stage;

/* Quads are swizzled by their row, to spread a column over the banks. */
PUMICE_INLINE stage in_stage(stage own, uint32_t row, uint32_t column)
{
    enum { SPREAD = STAGED_QUADS & -STAGED_QUADS };
    return own + 4 * (row * STAGED_QUADS + (column / 4 ^ row % SPREAD)) + column % 4;
}

PUMICE_INLINE void stage_sums(stage own, uint32_t lane, const block_sums *sums)
{
    PUMICE_UNROLL
    for (uint32_t j = 0; j < STAGED_BLOCKS; j++) {
        PUMICE_UNROLL
        for (uint32_t i = 0; i < LANE_SUMS; i++)
            *in_stage(own, lane % 16, 16 * j + sum_column(lane / 16, i)) = sums[j][i];
    }
}

/* Where the `index`th quad of a staging lies in it. */
PUMICE_INLINE uint32_t quad_row(uint32_t index)
{
    return index / STAGED_QUADS;
}

PUMICE_INLINE uint32_t quad_column(uint32_t index)
{
    return index % STAGED_QUADS * 4;
}

PUMICE_INLINE real4 staged_quad(stage own, uint32_t index)
{
    return *(PUMICE_IN_SHARED real4 *)in_stage(own, quad_row(index), quad_column(index));
}

PUMICE_INLINE int64_t c_bytes(const gemm_args *args)
{
    return c_is_narrow(args) ? ELEMENT_BYTES : sizeof(real);
}

/* Whether C = alpha A B, and its rows start on words, and lie near enough for 32-bit offsets. */
PUMICE_INLINE bool is_plain(const gemm_args *args)
{
    return ((uintptr_t)args->c | (uintptr_t)(args->ldc * c_bytes(args))) % 4 == 0 &&
           args->ldc < 1 << 24 && args->beta == 0 && !args->bias && args->activation == IDENTITY;
}

/* Stores a staging that lies wholly inside such a C, with no test for each quad. `narrow` is
 * c_is_narrow(), as a constant. */
PUMICE_INLINE void store_plainly(const gemm_args *args, bool narrow, int64_t top, int64_t left,
                                 stage own, uint32_t lane)
{
    typedef real4 wide_quad __attribute__((aligned(4)));
    typedef pumice_u32x2 narrow_quad __attribute__((aligned(4)));
    uint32_t bytes = narrow ? ELEMENT_BYTES : sizeof(real);
    PUMICE_IN_GLOBAL char *first =
        (PUMICE_IN_GLOBAL char *)args->c + (top * args->ldc + left) * bytes;
    PUMICE_UNROLL
    for (uint32_t done = 0; done < 16 * STAGED_QUADS; done += PUMICE_TARGET_WAVE) {
        uint32_t index = done + lane;
        real4 values = staged_quad(own, index);
        apply_epilogue((struct epilogue){(real)args->alpha}, (real *)&values, 4, NULL, NULL);
        PUMICE_IN_GLOBAL char *to =
            first + (quad_row(index) * (uint32_t)args->ldc + quad_column(index)) * bytes;
        if (narrow)
            *(PUMICE_IN_GLOBAL narrow_quad *)to =
                pumice_pack(TYPE, pumice_join(__builtin_convertvector(values, pumice_f32x4), 0)).xy;
        else
            *(PUMICE_IN_GLOBAL wide_quad *)to = values;
    }
}

PUMICE_INLINE void store_staging(const gemm_args *args, int64_t top, int64_t left, stage own,
                                 uint32_t lane)
{
    _Static_assert(TYPE == ACCUMULATOR || ELEMENT_BYTES == 2 || EIGHT_BIT,
                   "a narrow quad is packed into two words");
    if (EIGHT_BIT || !is_plain(args) || top + 16 > args->m || left + 4 * STAGED_QUADS > args->n) {
        PUMICE_NO_UNROLL
        for (uint32_t done = 0; done < 16 * STAGED_QUADS; done += PUMICE_TARGET_WAVE)
            finish_quad(args, top + quad_row(done + lane), left + quad_column(done + lane),
                        staged_quad(own, done + lane));
    } else if (c_is_narrow(args)) {
        store_plainly(args, true, top, left, own, lane);
    } else {
        store_plainly(args, false, top, left, own, lane);
    }
}

/* No wave may still be reading the slices. */
PUMICE_INLINE void finish(const struct job *job, const block_sums sums[DOWN][ACROSS], slice lds)
{
    uint32_t lane = pinned_thread() % PUMICE_TARGET_WAVE, first = first_of_wave();
    stage own = (stage)lds + first / PUMICE_TARGET_WAVE * 256 * STAGED_BLOCKS;
    PUMICE_NO_UNROLL
    for (uint32_t block = 0; block < DOWN * ACROSS; block += STAGED_BLOCKS) {
        int64_t top = job->top + (wave_row(first) + block / ACROSS * 16);
        int64_t left = job->left + (wave_column(first) + block % ACROSS * 16);
        if (top >= job->args.m)
            return;
        PUMICE_UNROLL
        for (uint32_t i = 0; i < DOWN * ACROSS; i += STAGED_BLOCKS) { /* registers have no index */
            if (i == block)
                stage_sums(own, lane, &sums[i / ACROSS][i % ACROSS]);
            wave_barrier();
        }
        store_staging(&job->args, top, left, own, lane);
        wave_barrier();
    }
}
