/* The embedding benchmark: one large f16 table and uniform indices, beside the copy bandwidth. The
 * bytes counted are the rows asked for, the indices and the output. */
#include <inttypes.h>
#include <math.h>

#include "base/random.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "ops/embed/embed.h"

enum { SAMPLES_CHECKED = 24, SETS = 8 };

struct lookups {
    pumice_queue *queue;
    int access_bytes;
    pumice_table table;
    pumice_embed_params params;
    int32_t *host_indices; /* all the sets */
};

static pumice_status enqueue_set(void *context, int set)
{
    const struct lookups *lookup = context;
    pumice_embed_params params = lookup->params;
    params.indices = (const int32_t *)params.indices + set * params.index_count;
    params.output = (uint16_t *)params.output + set * params.batch * lookup->table.columns;
    return embed_with_accesses(lookup->queue, &params, lookup->access_bytes);
}

static pumice_status check(struct bench *bench, struct lookups *lookup,
                           const struct random_fill *fill, int64_t length)
{
    int64_t columns = lookup->table.columns;
    struct random random = {0};
    TRY(enqueue_set(lookup, 0));
    for (int sample = 0; sample < SAMPLES_CHECKED; sample++) {
        int64_t at = random_between(&random, 0, lookup->params.batch * columns - 1);
        double expected = 0, found;
        for (int64_t i = 0; i < length; i++)
            expected += random_fill_at(
                fill, lookup->host_indices[at / columns * length + i] * columns + at % columns);
        TRY(fetch_element(bench, lookup->params.output, PUMICE_F16, at, &found));
        if (!(fabs(found - expected) <= 1e-3 * (fabs(expected) + 1)))
            return FAILURE(PUMICE_BAD_DATA, "output[%" PRId64 "] is %g, and should be %g", at,
                           found, expected);
    }
    return PUMICE_OK;
}

static pumice_status draw_bags(struct job *job, struct lookups *lookup, int64_t length)
{
    pumice_embed_params *params = &lookup->params;
    int64_t indices = SETS * params->index_count,
            bytes = (indices + params->offset_count) * (int64_t)sizeof(int32_t);
    void *on_device;
    TRY(job_alloc(job, PUMICE_MEMORY_PINNED, bytes, (void **)&lookup->host_indices));
    TRY(job_alloc(job, PUMICE_MEMORY_DEVICE, bytes, &on_device));
    struct random random = {1};
    for (int64_t i = 0; i < indices; i++)
        lookup->host_indices[i] = (int32_t)random_between(&random, 0, lookup->table.rows - 1);
    for (int64_t bag = 0; bag < params->offset_count; bag++)
        lookup->host_indices[indices + bag] = (int32_t)(bag * length);
    params->indices = on_device;
    params->offsets = (int32_t *)on_device + indices;
    return pumice_copy(job->queue, on_device, lookup->host_indices, (uint64_t)bytes);
}

/* `ceiling` is the copy bandwidth, which the first case to run measures. */
static pumice_status measure(struct bench *bench, const char *name, int64_t columns, int64_t length,
                             int access_bytes, double *ceiling)
{
    if (!bench_wants(bench, name))
        return PUMICE_OK;
    if (*ceiling == 0)
        TRY(copy_bandwidth(bench, ceiling));
    struct job *job = &bench->job;
    bool gpu = job->info.backend != PUMICE_CPU;
    int64_t area = (int64_t)bench->shrink * bench->shrink;
    int64_t batch = divide_up(gpu ? 65536 : 8192, area);
    int64_t rows = MIN(divide_up(gpu ? 10000000 : 1000000, area),
                       (int64_t)job->info.memory_bytes / 4 / (2 * columns));
    struct lookups lookup = {
        job->queue,
        access_bytes,
        {sizeof lookup.table, .rows = rows, .columns = columns, .type = PUMICE_F16}};
    lookup.params = (pumice_embed_params){sizeof lookup.params,
                                          &lookup.table,
                                          1,
                                          batch,
                                          .index_count = batch * length,
                                          .offset_count = batch + 1,
                                          .index_type = PUMICE_I32,
                                          .kernel = bench->kernel};
    struct random_fill fill;
    TRY(random_fill_create(bench, PUMICE_F16, &fill));
    TRY(random_fill_array(bench, &fill, rows * columns, &lookup.table.data));
    TRY(random_fill_array(bench, &fill, SETS * batch * columns, &lookup.params.output));
    TRY(draw_bags(job, &lookup, length));
    TRY(check(bench, &lookup, &fill, length));

    pumice_plan plan = {.size = sizeof plan};
    struct contender contender = {enqueue_set, &lookup};
    TRY(pumice_embed_plan(job->queue, &lookup.params, &plan));
    TRY(race(bench, &contender, 1, SETS));
    double bytes = (double)(batch * (length * (2 * columns + 4) + 2 * columns));
    bench_report(bench, (struct figure){name, bytes / contender.seconds / 1e9, "GB/s", "copy",
                                        *ceiling / 1e9, plan.kernel});
    return job_release(job);
}

pumice_status bench_embed(struct bench *bench)
{
    static const int widths[] = {16, 32, 128, 256}, lengths[] = {1, 20, 64};
    double ceiling = 0;
    char name[64];
    for (int i = 0; i < COUNT_OF(widths) * COUNT_OF(lengths); i++) {
        int columns = widths[i / COUNT_OF(lengths)], length = lengths[i % COUNT_OF(lengths)];
        snprintf(name, sizeof name, "f16 D=%d L=%d uniform", columns, length);
        TRY(measure(bench, name, columns, length, 16, &ceiling));
    }
    for (int bytes = 2; bytes <= 16 && bench->job.info.backend != PUMICE_CPU; bytes *= 2) {
        snprintf(name, sizeof name, "f16 D=128 L=20, %d-byte accesses", bytes);
        TRY(measure(bench, name, 128, 20, bytes, &ceiling));
    }
    return bench_host_tables(bench);
}
