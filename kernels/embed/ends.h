/* What a caller may ask to have done about the two ends of the offsets, on any processor. */
#pragma once

#include "kernels/embed/bags.h"

typedef struct {
    struct bags bags;
    bool checks_first;  /* the first offset must be 0 */
    char *unpooled;     /* NULL, or the output whose rows outside the offsets are zeroed */
    int64_t pitch;      /* bytes */
    int64_t row_halves; /* a row's length, in units of two bytes */
    int64_t threads;
} ends_args;

BAG_INLINE void zero_rows(const ends_args *args, int64_t begin, int64_t end, int64_t thread)
{
    int64_t lanes = args->threads < 64 ? args->threads : 64;
    for (int64_t row = begin + thread / lanes; row < end; row += args->threads / lanes)
        for (int64_t at = thread % lanes; at < args->row_halves; at += lanes)
            ((uint16_t *)(args->unpooled + row * args->pitch))[at] = 0;
}

/* One thread's part. There is one, or a multiple of 64. */
BAG_INLINE void tend_ends(const ends_args *args, int64_t thread)
{
    const struct bags *bags = &args->bags;
    int64_t first = offset_at(bags, 0), last = offset_at(bags, bags->bag_count);
    if (args->checks_first && thread == 0)
        check_first_offset(bags, first);
    if (args->unpooled) {
        zero_rows(args, 0, within_indices(bags, first), thread);
        zero_rows(args, within_indices(bags, last), bags->index_count, thread);
    }
}
