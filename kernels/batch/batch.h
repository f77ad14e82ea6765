/* A batch whose rows are to be sorted, as the kernels that fetch and train see it.
 *
 * Several kernels in turn need all the tables, so their descriptions are put in the workspace, by
 * launches of `describe`. Each row has a key: its number, counted through the distinct tables. */
#pragma once

#include "kernels/batch/cache.h"
#include "kernels/embed/bags.h"
#include "pumice/detail/optimizer_table.h"

enum { FEATURES_PER_LAUNCH = 32 }; /* about what a launch's arguments have room for */

/* One of a call's tables. Several features may have the same one. */
struct feature {
    struct bag_table table;
    struct cache cache;      /* `row_bytes` is set even if there is none */
    void *slots[MOST_SLOTS]; /* of the optimizer's state */
    uint64_t *random_state;
    int32_t owner; /* the first feature that has this table */
    uint8_t type;
    bool fetched; /* its rows are brought to the device first: see fetch.c */
};

/* What only the device can find out about it, and `describe` does. */
struct feature_facts {
    uint32_t begin, end; /* its positions */
    uint32_t bag_length; /* the average, and at least 1 */
    uint32_t seed;       /* for this update's rounding */
};

/* What kernels leave for later ones. */
struct batch_summary {
    uint32_t out_of_order; /* the offsets between tables run backwards, so nothing is listed */
    uint32_t has_bad_data; /* an index or offset is bad, so nothing is trained */
    uint32_t listed;       /* entries whose rows must be fetched */
    uint32_t runs;         /* of equal keys: the distinct rows to fetch, or to train */
    uint32_t evictions;    /* dirty lines to write back */
    uint32_t now;          /* the caches' time */
    int64_t sparse_count;  /* before the call */
};

struct batch {
    struct bags bags;
    struct feature *features;
    struct feature_facts *facts;
    struct batch_summary *summary;
    int32_t feature_count;
};

typedef struct {
    struct batch batch;
    struct cache_totals *totals; /* or NULL */
    const int64_t *sparse_count; /* or NULL */
    int32_t first, count;
    struct feature features[FEATURES_PER_LAUNCH];
} describe_args;

_Static_assert(sizeof(describe_args) <= MOST_ARGUMENT_BYTES,
               "the features fit in a launch's arguments");

/* One thread does this, before the first launch's features are described. */
BAG_INLINE void start_summary(const describe_args *args)
{
    struct batch_summary *summary = args->batch.summary;
    *summary = (struct batch_summary){.sparse_count = args->sparse_count ? *args->sparse_count : 0};
    if (args->totals)
        summary->now = args->totals->clock += TICK;
}

/* MurmurHash3's finalizer. */
BAG_INLINE uint32_t mix_bits(uint32_t bits)
{
    bits = (bits ^ bits >> 16) * 0x85ebca6bU;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    return bits ^ bits >> 16;
}

BAG_INLINE int64_t within_indices(const struct bags *bags, int64_t offset)
{
    return offset < 0 ? 0 : offset < bags->index_count ? offset : bags->index_count;
}

/* Finds the facts of a feature that is in the workspace. */
BAG_INLINE void find_facts(const struct batch *batch, int number)
{
    const struct feature *feature = &batch->features[number];
    const struct bags *bags = &batch->bags;
    struct positions span = claimed_bags(bags, feature->table.number, 0, bags->batch);
    span = (struct positions){within_indices(bags, span.begin), within_indices(bags, span.end)};
    if (span.begin > span.end)
        __atomic_store_n(&batch->summary->out_of_order, 1, __ATOMIC_RELAXED);
    uint32_t length = (uint32_t)span.end - (uint32_t)span.begin;
    uint64_t random = feature->random_state ? *feature->random_state : 0;
    batch->facts[number] = (struct feature_facts){
        (uint32_t)span.begin, (uint32_t)span.end,
        length > bags->batch && bags->batch ? length / (uint32_t)bags->batch : 1,
        mix_bits(mix_bits((uint32_t)(random >> 32)) + (uint32_t)random)};
}

/* The feature that a position belongs to, or -1. */
BAG_INLINE int feature_at(const struct batch *batch, uint32_t position)
{
    int first = 0;
    for (int count = batch->feature_count; count > 1;) {
        int half = count / 2;
        first += batch->facts[first + half].begin <= position ? half : 0;
        count -= half;
    }
    const struct feature_facts *facts = &batch->facts[first];
    return !batch->summary->out_of_order && position >= facts->begin && position < facts->end
               ? first
               : -1;
}
