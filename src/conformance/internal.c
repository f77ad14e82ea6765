/* Cases for the kernels that no small public call reaches in full, which are launched directly. */
#include <stdlib.h>

#include "base/util.h"
#include "conformance/trial.h"
#include "kernels/spin/args.h"
#include "ops/sort/sort.h"

/* ---- The sort. A batch would have to be large, and so would the GPU, to have many shares. ---- */

enum { PAYLOAD_BITS = 16 };

struct sort_case {
    int items, shares, keys;
    bool in_one_launch;
};

static int compare_items(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* An item's payload is its position, so a stable sort by key puts whole items in order. */
static pumice_status run_sort(struct trial *trial, struct sort_case shape)
{
    DESCRIBE(trial, "%d items in %d shares, %d keys", shape.items, shape.shares, shape.keys);
    int passes = passes_for((uint64_t)shape.keys);
    int group_words = passes * (int)groups_before((uint32_t)shape.shares) * DIGITS;
    struct array *items, *spare, *counts, *groups;
    TRY(TRIAL_ARRAY(trial, &items, "items", PUMICE_I64, 1, shape.items, .is_output = true));
    TRY(TRIAL_ARRAY(trial, &spare, "items", PUMICE_I64, 1, shape.items, .is_output = true));
    TRY(TRIAL_ARRAY(trial, &counts, "counts", PUMICE_I32, shape.shares, DIGITS, .is_output = true));
    TRY(TRIAL_ARRAY(trial, &groups, "groups' counts", PUMICE_I32, 1, group_words,
                    .is_output = true));
    struct sorter sorter = {{{items->device, .counts = counts->device,
                              .no_key = (uint64_t)shape.keys, .capacity = (uint32_t)shape.items,
                              .shares = (uint32_t)shape.shares, .payload_bits = PAYLOAD_BITS},
                             spare->device,
                             .share_count = (uint32_t)shape.shares,
                             .group_counts = groups->device,
                             .group_count_words = (uint32_t)group_words},
                            passes,
                            shape.in_one_launch};
    uint64_t *given = items->host;
    for (uint32_t at = 0; at < sorter.args.items.capacity; at++)
        given[at] = make_item(&sorter.args.items,
                              random_bits(&trial->random) % sorter.args.items.no_key, at);

    TRY(trial_upload(trial));
    TRY(queue_lock(trial->queue));
    TRY(queue_unlock(trial->queue, sort_on_gpu(&(struct launcher){trial->queue}, &sorter)));
    TRY(trial_download(trial));
    qsort(given, (size_t)shape.items, sizeof *given, compare_items);
    for (int at = 0; at < shape.items; at++)
        TRY(array_expect(sorter.args.items.data == items->device ? items : spare, 0, at,
                         (double)given[at], 0));
    return PUMICE_OK;
}

pumice_status sweep_sort(struct trial *trial)
{
    static const struct sort_case cases[] = {
        {2500, 1, 1000},               /* two digits, and two tiles in a share */
        {700, 3, 5},                   /* each block adds up the shares' counts itself */
        {9000, GROUP_SHARES + 3, 300}, /* it adds up those of groups of shares too */
        {2500, 3, 300, true},          /* one block does it all */
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        TRY(trial_end_case(trial, run_sort(trial, cases[i])));
    return PUMICE_OK;
}

/* ---- The benchmarks' spinning kernel, which must end, and write nothing ---- */

static pumice_status run_spin(struct trial *trial)
{
    struct array *result;
    DESCRIBE(trial, "100 steps");
    TRY(TRIAL_ARRAY(trial, &result, "result", PUMICE_F32, 1, 1));
    TRY(trial_upload(trial));
    spin_args args = {100, result->device};
    TRY(queue_lock(trial->queue));
    TRY(queue_unlock(trial->queue,
                     launch_threads(&(struct launcher){trial->queue}, VARIANT(FAMILY_SPIN), "spin",
                                    1, &args, sizeof args)));
    return trial_download(trial);
}

pumice_status sweep_spin(struct trial *trial)
{
    return trial_end_case(trial, run_spin(trial));
}
