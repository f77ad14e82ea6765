/* A batch whose rows are to be sorted, as the kernels that fetch and train see it.
 *
 * Several kernels in turn need all the tables, so their descriptions are in device memory: kept
 * from an earlier call, or else put in the workspace by launches of `describe`. Each row has a key:
 * its number, counted through the distinct tables. */
#pragma once

#include "kernels/batch/cache.h"
#include "kernels/embed/bags.h"
#include "pumice/detail/optimizer_table.h"

enum { FEATURES_PER_LAUNCH = 26 }; /* about what a launch's arguments have room for */

/* One of a call's tables. Several features may have the same one. */
struct feature {
    struct bag_table table;
    struct cache cache;      /* `row_bytes` is set even if there is none */
    void *slots[MOST_SLOTS]; /* of the optimizer's state */
    uint64_t *random_state;
    int64_t first_key; /* that of its first row */
    /* Features are sorted table by table. This is its place in that order, and its table's. */
    uint16_t place, first_place, end_place;
    uint16_t owner; /* the first feature that has this table */
    uint8_t type;
    bool fetched; /* its rows are brought to the device first: see fetch.c */
};

/* Adam's bias corrections, 1 / (1 - beta^t). */
struct corrections {
    float first, second;
};

/* What only the device can find out about it, and `describe` does. */
struct feature_facts {
    uint32_t begin, end; /* its positions */
    uint32_t bag_length; /* the average, and at least 1 */
    uint32_t seed;       /* for this update's rounding */
    struct corrections corrections;
};

/* A place in the order of sorting. Its members all rise from place to place. */
struct feature_place {
    uint64_t first_key, first_share;
    uint32_t first_item;
    uint32_t feature;
};

/* What kernels leave for later ones. */
struct batch_summary {
    uint32_t out_of_order; /* the offsets between tables run backwards, so nothing is listed */
    uint32_t has_bad_data; /* an index or offset is bad, so nothing is trained */
    uint32_t entries;      /* that are sorted for training */
    uint32_t listed;       /* entries whose rows must be fetched */
    uint32_t runs;         /* of equal keys: the distinct rows to fetch, or to train */
    uint32_t evictions;    /* dirty lines to write back */
    uint32_t now;          /* the caches' time */
    uint32_t is_skipped;   /* the caller's flag forbids this update */
    int64_t count_in, count_out; /* of the sparse gradients, before the call */
};

struct batch {
    struct bags bags;
    struct feature *features;
    struct feature_facts *facts;
    struct batch_summary *summary;
    struct feature_place *places; /* one more than the features; only for training on a GPU */
    uint32_t share_length;        /* of that sort */
    int32_t feature_count;
    bool are_stored; /* `features` is a copy that the device keeps, and not in the workspace */
};

/* What `describe` reads for a backward call, before any kernel changes it. A pointer may be NULL.
 */
struct step_inputs {
    pumice_optimizer optimizer;
    double beta1, beta2;
    const int64_t *count_in, *count_out;
    const float *skip_update;
};

typedef struct {
    struct batch batch;
    struct cache_totals *totals; /* or NULL */
    struct step_inputs step;
    int32_t first, count;
    struct feature features[FEATURES_PER_LAUNCH];
} describe_args;

_Static_assert(sizeof(describe_args) <= MOST_ARGUMENT_BYTES,
               "the features fit in a launch's arguments");

/* One thread does this, before any feature's facts are found. */
BAG_INLINE void start_summary(const describe_args *args)
{
    struct batch_summary *summary = args->batch.summary;
    const struct step_inputs *step = &args->step;
    *summary = (struct batch_summary){.is_skipped = step->skip_update && *step->skip_update != 0,
                                      .count_in = step->count_in ? *step->count_in : 0,
                                      .count_out = step->count_out ? *step->count_out : 0};
    summary->entries = (uint64_t)summary->count_in < UINT32_MAX ? (uint32_t)summary->count_in : 0;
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

/* The count of a table's updates, or NULL if the optimizer keeps none. */
BAG_INLINE int64_t *step_count(const struct feature *feature, pumice_optimizer optimizer)
{
    return slots_with(optimizer, PER_TABLE) ? feature->slots[MOST_SLOTS - 1] : NULL;
}

/* For the update after `steps` others. The power is made by squaring, in f64: in f32, 1 - 0.999^t
 * would start with only four good digits. */
BAG_INLINE float bias_correction(double beta, int64_t steps)
{
    double power = beta;
    for (; steps > 0; steps /= 2) {
        power *= steps % 2 ? beta : 1;
        beta *= beta;
    }
    return 1 / (float)(1 - power);
}

/* Finds the facts of a feature that is in the device's memory, and stores them. */
BAG_INLINE struct feature_facts find_facts(const describe_args *args, int number)
{
    const struct batch *batch = &args->batch;
    const struct feature *feature = &batch->features[number];
    const struct bags *bags = &batch->bags;
    uint32_t count = feature->table.bag_count;
    struct positions span = claimed_bags(bags, &feature->table, 0, count);
    span = (struct positions){within_indices(bags, span.begin), within_indices(bags, span.end)};
    if (span.begin > span.end)
        __atomic_store_n(&batch->summary->out_of_order, 1, __ATOMIC_RELAXED);
    uint32_t length = (uint32_t)span.end - (uint32_t)span.begin;
    uint64_t random = feature->random_state ? *feature->random_state : 0;
    struct feature_facts facts = {(uint32_t)span.begin, (uint32_t)span.end,
                                  length > count && count ? length / count : 1,
                                  mix_bits(mix_bits((uint32_t)(random >> 32)) + (uint32_t)random)};
    const int64_t *steps = step_count(feature, args->step.optimizer);
    if (steps)
        facts.corrections = (struct corrections){bias_correction(args->step.beta1, *steps),
                                                 bias_correction(args->step.beta2, *steps)};
    return batch->facts[number] = facts;
}

/* The feature that one of the call's bags belongs to. */
BAG_INLINE int feature_of_bag(const struct batch *batch, uint32_t bag)
{
    int first = 0;
    for (int count = batch->feature_count; count > 1;) {
        int half = count / 2;
        first += batch->features[first + half].table.first_bag <= bag ? half : 0;
        count -= half;
    }
    return first;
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
