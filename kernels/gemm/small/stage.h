/* How kernel.c brings a block's operands into shared memory, and takes its results out. */
#pragma once

#include "kernels/gemm/small/args.h"
#include "kernels/gemm/store.h"
#include "kernels/nvidia/cp_async.h"
#include "kernels/wave.h"

typedef PUMICE_IN_SHARED char *shared;

#if defined(__NVPTX__)
extern PUMICE_IN_SHARED __attribute__((aligned(128))) char stage[];
#else
PUMICE_SHARED __attribute__((aligned(32))) char stage[SMALL_SHARED_BYTES];
#endif

/* The block's run of items. */
struct share {
    int64_t first;
    uint32_t count;
};

/* ---- A and B ---- */

/* Starts to copy a chunk. If it lies across an end of the array, its elements go one by one. */
PUMICE_INLINE void copy_checked(shared to, uintptr_t from, uintptr_t start, uintptr_t end)
{
    if (from >= start && from + SMALL_CHUNK <= end) {
        cp_async(to, (const void *)from, SMALL_CHUNK, SMALL_CHUNK);
        return;
    }
    enum { COUNT = SMALL_CHUNK / ELEMENT_BYTES };
    element values[COUNT];
    FOR_EACH (i, COUNT) {
        uintptr_t at = from + (uintptr_t)i * ELEMENT_BYTES;
        values[i] = at >= start && at < end ? *(const PUMICE_IN_GLOBAL element *)at : 0;
    }
    FOR_EACH (i, COUNT)
        ((PUMICE_IN_SHARED element *)to)[i] = values[i];
}

/* Starts to copy every aligned chunk that holds part of the share of `array`, and gives the place
 * of the share's first element. */
PUMICE_INLINE shared start_copy(uint32_t threads, const struct small_operand *plan,
                                const void *array, struct share share)
{
    uintptr_t start = (uintptr_t)array, first = start + (uint64_t)share.first * plan->item_stride;
    bool is_inside = first - first % SMALL_CHUNK >= start && first <= plan->last_inside;
    shared corner = stage + (plan->at + (uint32_t)first % SMALL_CHUNK);
    uint32_t runs = (share.count < plan->items ? share.count : plan->items) * plan->runs.value;
    uint32_t thread = (uint32_t)pumice_thread(), step = SMALL_CHUNK << plan->team_bits;
    PUMICE_NO_UNROLL
    for (uint32_t run = thread >> plan->team_bits; run < runs; run += threads >> plan->team_bits) {
        uint32_t item = opaque_word(quotient(run, plan->runs)), row = run - item * plan->runs.value;
        uintptr_t from =
            first + (uint64_t)item * plan->item_stride + (uint64_t)row * plan->row_stride;
        shared to = corner + (item * plan->item_pitch + row * plan->row_pitch);
        int32_t at = (int32_t)((thread * SMALL_CHUNK & (step - 1)) - from % SMALL_CHUNK);
        if (__builtin_expect(is_inside, true)) {
            PUMICE_NO_UNROLL
            for (; at < plan->run_bytes; at += (int32_t)step)
                cp_async(to + at, (const char *)from + at, SMALL_CHUNK, SMALL_CHUNK);
            continue;
        }
        PUMICE_NO_UNROLL
        for (; at < plan->run_bytes; at += (int32_t)step)
            copy_checked(to + at, from + (uintptr_t)at, start, plan->end);
    }
    return corner;
}

/* ---- C ---- */

/* Results are staged as accumulators, in C's order. A swizzle moves each quad within its run, so
 * that rows or items of a round size do not all start on one bank. */
PUMICE_INLINE PUMICE_IN_SHARED real *result_at(uint32_t at)
{
    return (PUMICE_IN_SHARED real *)(stage + (at ^ (at / 8 & (SMALL_SWIZZLE - 4) * sizeof(real))));
}

/* The cells that stay empty before the first result, so that quads of cells are aligned in C. */
PUMICE_INLINE uint32_t empty_cells(const small_args *launch, const gemm_args *args)
{
    uint32_t address = (uint32_t)(uintptr_t)args->c;
    return launch->one_row ? (c_is_narrow(args) ? address / 2 : address / sizeof(real)) % 4 : 0;
}

/* Stores alpha A B from `start` up to `end`, with none of finish_quad()'s tests. A thread takes 16
 * bytes of cells at a time, so that a warp's stores fill whole sectors. */
PUMICE_INLINE void store_plain(const small_args *launch, const gemm_args *args, int32_t empty,
                               int32_t start, int32_t end)
{
    enum { WIDTH = 16 / sizeof(real) };
    PUMICE_NO_UNROLL
    for (int32_t column = start + WIDTH * pumice_thread(); column < end;
         column += WIDTH * (int32_t)launch->threads) {
        real_pieces results = {0};
        results.pieces[0] =
            *(PUMICE_IN_SHARED pumice_u32x4 *)result_at((uint32_t)(empty + column) * sizeof(real));
        apply_epilogue((struct epilogue){(real)args->alpha}, (real *)&results.values, WIDTH, NULL,
                       NULL);
        pumice_f32x4 values = __builtin_convertvector(results.values, pumice_f32x4);
        if (c_is_narrow(args))
            pumice_store_bits((uint16_t *)args->c + column, 8,
                              (pumice_u32x4){pack_c_pair(args, values.x, values.y),
                                             pack_c_pair(args, values.z, values.w)});
        else
            pumice_store_bits((real *)args->c + column, 16, results.pieces[0]);
    }
}

PUMICE_INLINE real4 quad_at(uint32_t cell)
{
    return *(PUMICE_IN_SHARED real4 *)result_at(cell * sizeof(real));
}

/* `args` are those of the share's first item. */
PUMICE_INLINE void store_one_row(const small_args *launch, struct share share, gemm_args args)
{
    int32_t count = (int32_t)(share.count * launch->item_cells);
    int32_t empty = (int32_t)empty_cells(launch, &args), head = -empty & 3;
    int32_t done = head, thread = pumice_thread();
    if (args.beta == 0 && args.activation == IDENTITY && count > head) {
        done = count - (count - head) % 4;
        store_plain(launch, &args, empty, head, done);
    }
    args.bias = NULL;
    args.n = count;
    PUMICE_NO_UNROLL
    for (int32_t column = done + 4 * thread; column < count; column += 4 * (int32_t)launch->threads)
        finish_quad(&args, 0, column, quad_at((uint32_t)(empty + column)));
    if (thread < head && thread < count)
        finish_run(&args, 0, thread, 1, *result_at((uint32_t)(empty + thread) * sizeof(real)));
}

PUMICE_INLINE void store_rows(const small_args *launch, struct share share, gemm_args first)
{
    const gemm_work *work = &launch->work;
    PUMICE_NO_UNROLL
    for (uint32_t index = (uint32_t)pumice_thread(); index < share.count * launch->quads.value;
         index += launch->threads) {
        uint32_t item = quotient(index, launch->quads), within = index - item * launch->quads.value;
        uint32_t row = quotient(within, launch->row_quads);
        uint32_t column = 4 * (within - row * launch->row_quads.value);
        gemm_args args = first;
        args.c = gemm_array(first.c, first.c_type, item * work->c_step, false, 0);
        if (first.bias)
            args.bias = gemm_array(first.bias, first.c_type, item * work->bias_step, false, 0);
        finish_quad(&args, row, column, quad_at(4 * index));
    }
}
