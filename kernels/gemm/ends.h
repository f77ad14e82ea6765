/* Reading a call's ends, on a GPU or on the CPU. They come from the caller's own kernels, so each
 * is clamped as it is read: bad ones may make groups overlap, but no group leaves the arrays. */
#pragma once

#include "kernels/gemm/args.h"
#include "kernels/report.h"

/* The size that the ends divide. All three are read, since a load from a chosen address would put a
 * copy of the kernel's arguments in local memory. */
GEMM_INLINE int32_t divided_size(const gemm_work *work)
{
    enum ragged axis = work->ends.axis;
    int64_t m = work->first.m, n = work->first.n, k = work->first.k;
    return (int32_t)(axis == RAGGED_M ? m : axis == RAGGED_N ? n : k);
}

/* Where an item ends. Item -1 ends at 0, and the one past the last end takes the rest. */
GEMM_INLINE int32_t end_of(const gemm_work *work, int32_t item)
{
    int32_t size = divided_size(work);
    int32_t end = item < 0 ? 0 : item < work->ends.count ? work->ends.data[item] : size;
    return end < 0 ? 0 : end < size ? end : size;
}

GEMM_INLINE void check_end(const gemm_work *work, int32_t item, struct report_sink errors)
{
    if (item >= work->ends.count)
        return;
    int32_t end = work->ends.data[item];
    if (end < end_of(work, item - 1) || end > divided_size(work))
        report(errors, REPORT_OFFSET, item, end, divided_size(work), -1);
}

/* An item's row in the table of groups, but for its first tile. */
GEMM_INLINE struct gemm_group group_between_ends(const gemm_work *work, int32_t item)
{
    int32_t start = end_of(work, item - 1), end = end_of(work, item);
    int32_t size = end > start ? end - start : 0,
            k = item < work->ends.count ? (int32_t)work->first.k : 0;
    enum ragged axis = work->ends.axis;
    return (struct gemm_group){axis == RAGGED_M ? size : (int32_t)work->first.m,
                               axis == RAGGED_N ? size : (int32_t)work->first.n,
                               axis == RAGGED_K ? size : k, .start = start};
}

/* For the kernel that writes that table. */
typedef struct {
    gemm_work work;
    struct gemm_group *table;
    struct report_sink errors;
    uint32_t tile_m, tile_n;
} ends_args;
