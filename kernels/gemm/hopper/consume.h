/* A consumer's way through its tiles: each is multiplied, added up if k is split, and stored. */
#pragma once

#include "kernels/gemm/hopper/multiply.h"
#include "kernels/gemm/hopper/reduce.h"
#include "kernels/gemm/hopper/store_halves.h"

/* Stores the warp's rows a box at a time, each from the registers of the first, as a box's code is
 * long. */
PUMICE_INLINE void store_boxes(const hopper_args *args, bool in_halves,
                               const struct results *results, uint32_t split, uint32_t staging)
{
    float *accumulators = results->parts[0];
    struct place box = results->place;
    PUMICE_NO_UNROLL
    for (int next = 1;; next++) {
        __asm__ volatile("" : "+r"(box.row), "+r"(box.item)); /* or addresses fill the registers */
        if (in_halves)
            store_unaligned(&args->work, accumulators, box, staging);
        else
            store_any(args, accumulators, box, split, staging);
        warp_barrier();
        box.column += HOPPER_BOX, box.columns -= HOPPER_BOX;
        if (box.columns <= 0) {
            if (!results->has_lower || next > BOXES)
                return;
            box = results->place, box.row += HOPPER_UPPER_ROWS, next = BOXES;
        }
        FOR_EACH (from, (TALL ? 2 : 1) * BOXES)
            if (from > 0 && from == next)
                FOR_EACH (i, BOX_VALUES)
                    accumulators[i] = results->parts[from / BOXES][from % BOXES * BOX_VALUES + i];
    }
}

/* After the block's only tile, each consumer takes one of the next stages, as a producer would. */
PUMICE_INLINE uint32_t staging_in_stages(const hopper_args *args, struct pipeline pipeline,
                                         uint32_t warp)
{
    if (warp >= HOPPER_GROUP_WARPS)
        advance(args, &pipeline);
    mbarrier_wait(empty_barrier(pipeline), pipeline.parity ^ 1);
    return line_address(args, pipeline, 0) + warp % HOPPER_GROUP_WARPS * HOPPER_STAGING_BYTES;
}

/* A consumer warp, and what it keeps from tile to tile. */
struct consumer {
    uint32_t warp;
    struct pipeline pipeline;
    struct staging staging;
    struct backlog backlog;
};

/* The two consumers stop for their backlogs after different stages. */
PUMICE_INLINE void multiply_tile(const hopper_args *args, const struct schedule *tile,
                                 struct consumer *self, const struct results *results)
{
    int depth = tile->last_k - tile->first_k, k = 0;
    int due = self->warp < HOPPER_GROUP_WARPS ? STAGE_DEPTH : 2 * STAGE_DEPTH;
    PUMICE_NO_UNROLL
    do {
        struct span span = {k, has_boxes(&self->backlog) ? __builtin_elementwise_min(due, depth)
                                                         : depth};
        if (!DEFERS || span.from < span.to)
            multiply_span(args, tile, span, &self->pipeline, self->warp, results->parts[0],
                          results->parts[1]);
        // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): unless it DEFERS
        k = span.to, due += args->pace * STAGE_DEPTH;
        if (has_boxes(&self->backlog))
            store_deferred_box(args, &self->backlog, &self->staging);
    } while (DEFERS && (k < depth || has_boxes(&self->backlog)));
    self->backlog.place = (struct place){0};
}

PUMICE_INLINE void store_tile(const hopper_args *args, const struct schedule *tile,
                              struct consumer *self, const struct results *results)
{
    bool in_halves = ELEMENT_BYTES <= 2 && __builtin_expect(args->stores_halves, true);
    if (in_halves) {
        finish_results(args, results);
        if (DEFERS && __builtin_expect(args->pace && tile->index < args->jobs, false))
            return defer(args, results, &self->backlog);
        if (__builtin_expect(args->c_aligned, true))
            return store_by_tma(args, results, &self->staging);
        store_boxes(args, true, results, 0, self->staging.start);
    } else {
        store_boxes(args, false, results, tile->split, self->staging.start);
    }
    self->backlog = (struct backlog){0}; /* or it would keep its registers meanwhile */
}

PUMICE_INLINE void consume(const hopper_args *args, struct pipeline pipeline, uint32_t warp)
{
    const gemm_work *work = &args->work;
    struct consumer self = {warp, pipeline, staging_of(args, pipeline, warp)};
    uint32_t leader = warp - self.staging.member;
    float accumulators[WGMMA_ACCUMULATORS] = {0}, lower[WGMMA_ACCUMULATORS] = {0};
    pdl_wait();
    for (struct schedule schedule = schedule_start(args); schedule_next(args, &schedule);) {
        struct place place = {schedule.top + (int)warp * HOPPER_WARP_ROWS, schedule.left,
                              remaining(schedule.end, schedule.left, schedule.width),
                              schedule.item - (RAGGED_COLUMNS && schedule.item == work->ends.count),
                              is_empty(&schedule)};
        int team_row = schedule.top + (int)leader * HOPPER_WARP_ROWS;
        struct results results = {place,
                                  {accumulators, lower},
                                  has_lower(args, warp * HOPPER_WARP_ROWS) &&
                                      team_row + HOPPER_UPPER_ROWS < work->first.m};
        if (work->first.bias || work->first.beta != 0)
            prefetch_terms(args, place);
        if (EIGHT_BIT)
            load_first_scales(&work->first, &results);
        multiply_tile(args, &schedule, &self, &results);
        bool stores = team_row < work->first.m && place.columns > 0;
        if (!TALL && !ENDS && __builtin_expect(args->cluster_split_k, false))
            stores = reduce_in_cluster(args, self.pipeline, warp, stores, accumulators);
        else if (!ENDS && args->stores_from_stages)
            self.staging.start = staging_in_stages(args, self.pipeline, leader);
        if (stores)
            store_tile(args, &schedule, &self, &results);
        /* This shows the assembler that the lanes have joined again. Only then does it run the
         * main loop on the uniform registers, in half the instructions. */
        warp_barrier();
    }
    tma_store_wait(0);
}
