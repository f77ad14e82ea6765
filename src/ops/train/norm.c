/* Enqueues the norm of the sparse gradient that a backward call has appended to. */
#include <math.h>

#include "base/util.h"
#include "ops/train/train.h"

/* A block is worth launching for this many entries. */
enum { ENTRIES_PER_PART = 8 * NORM_THREADS / NORM_LANES };

norm_args norm_lay_out(const train_args *args, float *norm, struct bump_allocator *allocator)
{
    int64_t parts = MIN(MOST_NORM_PARTS, args->sparse_out.capacity / ENTRIES_PER_PART + 1);
    return (norm_args){args->sparse_out,
                       args->batch.features,
                       args->batch.feature_count,
                       (int32_t)parts,
                       bump_allocate(allocator, parts, sizeof(double)),
                       norm};
}

static void norm_on_cpu(const void *arguments)
{
    const norm_args *args = arguments;
    double sum = 0;
    for (int64_t entry = 0; entry < norm_entries(args); entry++)
        sum += entry_squares(args, entry, 0, 1);
    *args->norm = (float)sqrt(sum);
}

pumice_status find_norm(const struct launcher *launcher, bool on_cpu, const norm_args *args)
{
    if (on_cpu)
        return launch_on_cpu(launcher, "norm", norm_on_cpu, args, sizeof *args);
    TRY(launch_threads(launcher, VARIANT(FAMILY_TRAIN_NORM), "sum_squares",
                       (int64_t)args->part_count * NORM_THREADS, args, sizeof *args));
    return launch_threads(launcher, VARIANT(FAMILY_TRAIN_NORM), "finish_norm", NORM_THREADS, args,
                          sizeof *args);
}
