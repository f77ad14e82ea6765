/* The quick way to store a C of halves, once finish.h has applied its terms. A box of 64 columns is
 * rounded in registers and put in the staging, from where TMA writes it out. */
#pragma once

#include "kernels/gemm/hopper/finish.h"
#include "kernels/nvidia/mma.h"

/* ---- Staging ---- */

struct rounded_box {
    pumice_u32x4 words[4];
};

PUMICE_INLINE struct rounded_box round_box(bool is_f16, const float *values)
{
    struct rounded_box box;
    FOR_EACH (i, BOX_VALUES / 2)
        box.words[i / 4][i % 4] =
            is_f16 ? pumice_pack_pair(PUMICE_F16, values[2 * i], values[2 * i + 1])
                   : pumice_pack_pair(PUMICE_BF16, values[2 * i], values[2 * i + 1]);
    return box;
}

/* A team of warps stages a box together, each with its 16 rows, so that TMA writes whole cache
 * lines even if the product is swapped. The team pools its staging, whose two halves take turns. */
struct staging {
    uint32_t start, turn;
    uint32_t warps, member;
    uint32_t barrier;
    uint32_t offset; /* of the lane's first row in a box */
};

/* A box becomes swizzled rows of 128 bytes or, for a lone warp of a swapped product, 64 plain rows
 * of 32. stmatrix takes the address of a row of an 8 x 8 matrix from each lane. */
PUMICE_INLINE uint32_t offset_in_box(bool swapped, uint32_t warps, uint32_t member)
{
    uint32_t lane = (uint32_t)lane_now();
    if (!swapped)
        return (HOPPER_WARP_ROWS * member + lane % 16) * 128 + (lane / 16 ^ lane % 8) * 16;
    return 32 * warps * (lane / 16 * 8 + lane % 8) +
           ((2 * member + lane / 8 % 2) ^ (warps > 1 ? lane % 8 : 0)) * 16;
}

PUMICE_INLINE struct staging staging_of(const hopper_args *args, struct pipeline pipeline,
                                        uint32_t warp)
{
    uint32_t member = warp & (args->team - 1), first = warp - member;
    return (struct staging){pipeline.start + HOPPER_BUFFER_BYTES -
                                (args->consumer_warps - first) * HOPPER_STAGING_BYTES,
                            0,
                            args->team,
                            member,
                            FIRST_TEAM + first,
                            offset_in_box(args->swapped, args->team, member)};
}

PUMICE_INLINE void stage_box(struct rounded_box box, bool swapped, uint32_t warps, uint32_t to)
{
    PUMICE_UNROLL
    for (uint32_t i = 0; i < 4; i++) {
        if (swapped)
            stmatrix_transposed(to + 16 * i * 32 * warps, box.words[i]);
        else
            stmatrix(to ^ 32 * i, box.words[i]);
    }
}

/* ---- An aligned C ---- */

/* Stores the first box of a place, and moves the place on. The box is cut to its columns by a
 * window: see windows_of_c() in src/ops/gemm/families/hopper.c. */
PUMICE_INLINE void store_box(const hopper_args *args, struct rounded_box box, bool swapped,
                             struct place *place, struct staging *staging)
{
    uint32_t from = staging->start + (staging->turn ^= staging->warps * HOPPER_STAGING_BYTES / 2);
    tma_store_wait(1);
    named_barrier(staging->barrier, 32 * staging->warps);
    stage_box(box, swapped, staging->warps, from + staging->offset);
    int columns = remaining(place->columns, 0, HOPPER_BOX);
    int first = HOPPER_BOX - columns, end = place->column + columns;
    struct tma_box to = {MAP(c_map), swapped ? place->row : first, swapped ? first : place->row,
                         args->work.c_step ? place->item : 0};
    tma_store_fence();
    named_barrier(staging->barrier, 32 * staging->warps);
    if (!staging->member)
        tma_store(to, swapped ? end : end >> 3, from);
    place->column += HOPPER_BOX, place->columns -= HOPPER_BOX;
}

PUMICE_INLINE void store_results(const hopper_args *args, const struct results *results,
                                 bool is_f16, bool swapped, struct staging *staging)
{
    FOR_EACH (part, PARTS) {
        struct place place = results->place;
        place.row += part * HOPPER_UPPER_ROWS;
        FOR_EACH (i, BOXES) {
            if ((part && !results->has_lower) || (i && place.columns <= 0))
                break;
            store_box(args, round_box(is_f16, &results->parts[part][i * BOX_VALUES]), swapped,
                      &place, staging);
        }
    }
}

PUMICE_INLINE void store_by_tma(const hopper_args *args, const struct results *results,
                                struct staging *staging)
{
    bool is_f16 = c_is_f16(&args->work.first);
    if (args->swapped && is_f16)
        store_results(args, results, true, true, staging);
    else if (args->swapped)
        store_results(args, results, false, true, staging);
    else if (is_f16)
        store_results(args, results, true, false, staging);
    else
        store_results(args, results, false, false, staging);
}

/* ---- The backlog ---- */

/* All blocks end a tile together, and a burst of stores holds up their loads. So where there are
 * registers to spare, a tile that is not the block's last is only rounded. Its boxes are stored
 * one by one, between the stages of the next. */
enum { DEFERS = ELEMENT_BYTES == 2 && !TALL && !ENDS };

struct backlog {
    struct place place; /* it has no columns once all are stored */
    struct rounded_box boxes[BOXES];
};

PUMICE_INLINE void defer(const hopper_args *args, const struct results *results,
                         struct backlog *backlog)
{
    backlog->place = results->place;
    if (c_is_f16(&args->work.first)) {
        FOR_EACH (i, BOXES)
            backlog->boxes[i] = round_box(true, &results->parts[0][i * BOX_VALUES]);
    } else {
        FOR_EACH (i, BOXES)
            backlog->boxes[i] = round_box(false, &results->parts[0][i * BOX_VALUES]);
    }
}

PUMICE_INLINE bool has_boxes(const struct backlog *backlog)
{
    return DEFERS && __builtin_expect(backlog->place.columns > 0, false);
}

PUMICE_INLINE void store_deferred_box(const hopper_args *args, struct backlog *backlog,
                                      struct staging *staging)
{
    store_box(args, backlog->boxes[0], args->swapped, &backlog->place, staging);
    FOR_EACH (i, BOXES - 1)
        backlog->boxes[i] = backlog->boxes[i + 1];
}

/* ---- A C that is not aligned ---- */

PUMICE_INLINE uint32_t pair_in_box(uint32_t box, int row, int pair)
{
    int at = row * 128 + (pair * 4 ^ row % 8 * 16);
    return *(PUMICE_IN_SHARED uint32_t *)(uintptr_t)(box + (uint32_t)at);
}

/* Whether a half is the second of an aligned pair. */
PUMICE_INLINE bool is_odd(const uint16_t *half)
{
    return (uintptr_t)half % 4 != 0;
}

/* Stores a box into a C of any alignment. A row goes in aligned pairs, which can leave a half at
 * each of its ends. Then two lanes see to the ends of each row. */
PUMICE_INLINE void store_unaligned(const gemm_work *work, const float *values, struct place place,
                                   uint32_t from)
{
    const gemm_args *args = &work->first;
    stage_box(round_box(c_is_f16(args), values), false, 1, from + offset_in_box(false, 1, 0));
    warp_barrier();
    int lane = lane_now(), rows = (int)args->m - place.row;
    int columns = remaining(place.columns, 0, HOPPER_BOX);
    uint16_t *c = (uint16_t *)args->c + place.item * work->c_step;
    uint16_t *corner = c + place.row * args->ldc + place.column, *to = corner + 2 * lane;
    PUMICE_UNROLL
    for (int row = 0; row < HOPPER_WARP_ROWS; row++, to += args->ldc) {
        uint64_t own = pair_in_box(from, row, lane), next = pair_in_box(from, row, (lane + 1) % 32);
        int odd = is_odd(to);
        store_if(row < rows && 2 * lane + odd + 1 < columns, to + odd, 4,
                 (uint32_t)((next << 32 | own) >> 16 * odd));
    }

    bool last = lane % 2;
    int row = lane / 2, column = last && columns > 0 ? columns - 1 : 0;
    to = corner + row * args->ldc + column;
    store_if(row < rows && columns > 0 && is_odd(to) != last, to, 2,
             pair_in_box(from, row, column / 2) >> column % 2 * 16);
}
