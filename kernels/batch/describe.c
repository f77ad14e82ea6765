/* The first step of fetching and of training: it finds out what the host cannot know of a batch.
 *
 * There is one block. If the features come in its arguments, its threads first copy them to the
 * workspace, a word at a time. Then each finds the facts of some features. For training, a scan
 * gives each feature its place among the items to be sorted. Shared memory (LDS) holds
 *
 *     | the entries of the feature in each place | a total for each wave, for the scan | */
#include <pumice/kernel.h>

#include "kernels/batch/batch.h"
#include "kernels/block.h"
#include "kernels/nvidia/pdl.h"

_Static_assert(sizeof(struct feature) % sizeof(uint64_t) == 0, "features are copied in words");

PUMICE_SHARED uint32_t lengths[MOST_FEATURES];

PUMICE_INLINE void copy_features(const describe_args *args)
{
    uint64_t *to = (uint64_t *)(args->batch.features + args->first);
    int words = args->count * (int)(sizeof(struct feature) / sizeof *to);
    for (int word = pumice_thread(); word < words; word += PUMICE_BLOCK_THREADS)
        to[word] = ((const uint64_t *)args->features)[word];
}

/* The place past the last gets the totals. */
PUMICE_INLINE void place_features(const describe_args *args)
{
    const struct batch *batch = &args->batch;
    bool in_order = !batch->summary->out_of_order;
    uint32_t items = 0, shares = 0;
    for (int first = 0; first <= batch->feature_count; first += PUMICE_BLOCK_THREADS) {
        int place = first + pumice_thread();
        uint32_t length = in_order && place < batch->feature_count ? lengths[place] : 0;
        struct scan by_items = block_scan(length);
        struct scan by_shares =
            block_scan((length + batch->share_length - 1) / batch->share_length);
        if (place <= batch->feature_count) {
            batch->places[place].first_item = items + by_items.before;
            batch->places[place].first_share = shares + by_shares.before;
        }
        items += by_items.total;
        shares += by_shares.total;
    }
    if (pumice_thread() == 0 && !args->step.count_in)
        batch->summary->entries = items;
}

PUMICE_KERNEL(describe, describe_args, args)
{
    pdl_begin();
    const struct batch *batch = &args->batch;
    copy_features(args);
    if (args->first + args->count < batch->feature_count)
        return;
    if (pumice_thread() == 0)
        start_summary(args);
    pumice_barrier();
    for (int number = pumice_thread(); number < batch->feature_count;
         number += PUMICE_BLOCK_THREADS) {
        const struct feature *feature = &batch->features[number];
        uint32_t place = feature->place;
        uint64_t first_key = (uint64_t)feature->first_key;
        struct feature_facts facts = find_facts(args, number);
        if (batch->places) {
            lengths[place] = facts.end - facts.begin;
            batch->places[place].first_key = first_key;
            batch->places[place].feature = (uint32_t)number;
        }
    }
    pumice_barrier();
    if (batch->places)
        place_features(args);
}
