/* Embedding bags on an 8 GB table in host memory, beside a pinned copy. Whole calls are timed by
 * the host's clock, and no batch is used twice by a cache. The bytes counted are the rows asked
 * for. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cpu_count.h"
#include "base/pool.h"
#include "base/random.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "ops/embed/embed.h"

#define ZIPF 1.15
#define COPY_BYTES (256 * MIB)

enum {
    BATCH = 65536,
    COLUMNS = 128,
    ROW_BYTES = 2 * COLUMNS,
    REPEATS = 5,
    CALLS = 4,           /* in a turn, each with a batch of its own */
    CACHE_WARM_UP = 120, /* batches */
};
enum { BAG = 20, LONGEST_BAG = 64, MOST_INDICES = BATCH * LONGEST_BAG * CALLS };

struct table_case {
    const char *name;
    int columns, bag, access_bytes;
    bool zipf, cached, in_place;
};

struct host_bench {
    struct bench *bench;
    pumice_store *store;
    pumice_table table; /* with a cache of a tenth of its rows */
    int32_t *rows_by_rank, *drawn, *indices;
    void *outputs[2], *copy_target;
    double link; /* bytes a second */
    uint64_t draws;
    struct table_case variant; /* the one being measured */
};

static const struct table_case variants[] = {
    {"host D=128 L=20 uniform", 128, 20, 16},
    {"host D=128 L=64 uniform", 128, 64, 16},
    {"host D=256 L=20 uniform", 256, 20, 16},
    {"host D=256 L=64 uniform", 256, 64, 16},
    {"host D=32 L=20 uniform", 32, 20, 16},
    {"host D=128 L=20, 2-byte accesses", 128, 20, 2},
    {"host D=128 L=20, 4-byte accesses", 128, 20, 4},
    {"host D=128 L=20, 8-byte accesses", 128, 20, 8},
    {"host in place, 2-byte accesses", 128, 20, 2, .in_place = true},
    {"host in place, 4-byte accesses", 128, 20, 4, .in_place = true},
    {"host in place, 8-byte accesses", 128, 20, 8, .in_place = true},
    {"host in place, 16-byte accesses", 128, 20, 16, .in_place = true},
    {"host D=128 L=20 Zipf, cached", COLUMNS, BAG, 16, .zipf = true, .cached = true},
};

/* ---- Drawing batches ---- */

/* Draws from the continuous law, and rejects what that has over the discrete one. */
static int64_t zipf_rank(struct random *random, int64_t ranks)
{
    const double power = 1 - ZIPF, first = pow(0.5, power), last = pow((double)ranks + 0.5, power);
    for (;;) {
        double share = (random_real(random) + 1) / 2;
        double rank = fmin(round(pow(first + share * (last - first), 1 / power)), (double)ranks);
        double area = (pow(rank + 0.5, power) - pow(rank - 0.5, power)) / power;
        if (rank >= 1 && (random_real(random) + 1) / 2 * area <= pow(rank, -ZIPF))
            return (int64_t)rank - 1;
    }
}

static pumice_table table_for(const struct host_bench *host, struct table_case variant)
{
    if (variant.cached)
        return host->table;
    return (pumice_table){sizeof(pumice_table), host->table.data,
                          host->table.rows * COLUMNS / variant.columns, variant.columns,
                          .type = PUMICE_F16};
}

static void draw_part(const void *context, int64_t part, int thread_index)
{
    (void)thread_index;
    const struct host_bench *host = context;
    int64_t rows = table_for(host, host->variant).rows;
    struct random random = {host->draws << 32 | (uint64_t)part};
    random.state = random_bits(&random);
    for (int64_t i = part * BATCH; i < (part + 1) * BATCH; i++)
        host->drawn[i] = host->variant.zipf ? host->rows_by_rank[zipf_rank(&random, rows)]
                                            : (int32_t)random_between(&random, 0, rows - 1);
}

/* Puts CALLS new batches on the device. */
static pumice_status draw_batches(void *context)
{
    struct host_bench *host = context;
    int64_t parts = (int64_t)CALLS * host->variant.bag;
    host->draws++;
    pool_run(MOST_THREADS, parts, draw_part, host);
    TRY(pumice_copy(host->bench->job.queue, host->indices, host->drawn,
                    (uint64_t)parts * BATCH * sizeof(int32_t)));
    return pumice_queue_wait(host->bench->job.queue, PUMICE_FOREVER);
}

/* ---- Measuring ---- */

/* Reading in place is slow enough for one batch to make a turn. */
static int calls_of(struct table_case variant)
{
    return variant.in_place ? 1 : CALLS;
}

/* Looks up the last batches that were drawn, and waits. */
static pumice_status look_up(const struct host_bench *host, struct table_case variant, void *output)
{
    pumice_queue *queue = host->bench->job.queue;
    pumice_table table = table_for(host, variant);
    pumice_embed_params params = {sizeof params,
                                  &table,
                                  1,
                                  BATCH,
                                  .index_count = (int64_t)BATCH * variant.bag,
                                  .index_type = PUMICE_I32,
                                  .output = output,
                                  .kernel = variant.in_place ? "portable" : NULL};
    for (int call = CALLS - calls_of(variant); call < CALLS; call++) {
        params.indices = host->indices + call * params.index_count;
        TRY(embed_with_accesses(queue, &params, variant.access_bytes));
    }
    return pumice_queue_wait(queue, PUMICE_FOREVER);
}

static pumice_status as_given(void *context)
{
    const struct host_bench *host = context;
    return look_up(host, host->variant, host->outputs[0]);
}

static pumice_status without_cache(void *context)
{
    const struct host_bench *host = context;
    struct table_case uncached = host->variant;
    uncached.cached = false;
    return look_up(host, uncached, host->outputs[0]);
}

/* The last batch's output must be what reading the table in place gives. */
static pumice_status check(struct host_bench *host)
{
    struct table_case variant = host->variant;
    size_t bytes = (size_t)BATCH * 2 * (size_t)variant.columns;
    char *copies = (char *)host->drawn;
    TRY(as_given(host));
    TRY(look_up(host, (struct table_case){"", variant.columns, variant.bag, 16, .in_place = true},
                host->outputs[1]));
    for (size_t i = 0; i < 2; i++)
        TRY(pumice_copy(host->bench->job.queue, copies + i * bytes, host->outputs[i], bytes));
    TRY(pumice_queue_wait(host->bench->job.queue, PUMICE_FOREVER));
    return memcmp(copies, copies + bytes, bytes) == 0
               ? PUMICE_OK
               : FAILURE(PUMICE_BAD_DATA, "%s differs from reading in place", variant.name);
}

static pumice_status measure(struct host_bench *host, struct table_case variant)
{
    host->variant = variant;
    TRY(draw_batches(host));
    /* The harness's own warm-up is the last turn of the cache's. */
    for (int turn = 1; variant.cached && turn < CACHE_WARM_UP / CALLS; turn++) {
        TRY(as_given(host));
        TRY(draw_batches(host));
    }
    double seconds[2], bytes = 2.0 * calls_of(variant) * BATCH * variant.bag * variant.columns;
    TRY(time_on_host((timed_call *[]){as_given, without_cache}, variant.cached ? 2 : 1,
                     draw_batches, host, REPEATS, seconds));
    TRY(check(host));
    bench_report(host->bench,
                 (struct figure){variant.name, bytes / seconds[0] / 1e9, "GB/s",
                                 variant.cached ? "uncached" : "pinned copy",
                                 (variant.cached ? bytes / seconds[1] : host->link) / 1e9,
                                 variant.in_place ? "portable" : "staged"});
    return PUMICE_OK;
}

/* ---- Setting up ---- */

static pumice_status pinned_copies(void *context)
{
    const struct host_bench *host = context;
    pumice_queue *queue = host->bench->job.queue;
    for (int call = 0; call < CALLS; call++)
        TRY(pumice_copy(queue, host->copy_target, (char *)host->table.data + call * COPY_BYTES,
                        COPY_BYTES));
    return pumice_queue_wait(queue, PUMICE_FOREVER);
}

static pumice_status set_up(struct host_bench *host, int64_t bytes)
{
    struct job *job = &host->bench->job;
    int64_t rows = bytes / ROW_BYTES;
    pumice_store_table table = {sizeof table,
                                .rows = rows,
                                .columns = COLUMNS,
                                .type = PUMICE_F16,
                                .placement = PUMICE_PLACE_HOST,
                                .cache_rows = rows / 10};
    TRY(pumice_store_create(job->queue,
                            &(pumice_store_options){sizeof(pumice_store_options), &table, 1},
                            &host->store));
    host->table.size = sizeof host->table;
    TRY(pumice_store_get(host->store, 0, &host->table));

    struct random_fill fill;
    void *values;
    TRY(random_fill_create(host->bench, PUMICE_F16, &fill));
    TRY(random_fill_array(host->bench, &fill, COPY_BYTES / 2 + KIB, &values));
    for (int64_t part = 0; part < bytes / COPY_BYTES; part++)
        TRY(pumice_copy(job->queue, (char *)host->table.data + part * COPY_BYTES,
                        (uint16_t *)values + part, COPY_BYTES));
    double seconds;
    host->copy_target = values;
    TRY(time_on_host((timed_call *[]){pinned_copies}, 1, NULL, host, REPEATS, &seconds));
    host->link = CALLS * COPY_BYTES / seconds;

    TRY(job_alloc(job, PUMICE_MEMORY_PINNED, rows * (int64_t)sizeof(int32_t),
                  (void **)&host->rows_by_rank));
    struct random random = {1};
    for (int64_t rank = 0; rank < rows; rank++) {
        int64_t other = random_between(&random, 0, rank);
        host->rows_by_rank[rank] = other < rank ? host->rows_by_rank[other] : 0;
        host->rows_by_rank[other] = (int32_t)rank;
    }
    TRY(job_alloc(job, PUMICE_MEMORY_PINNED, MOST_INDICES * (int64_t)sizeof(int32_t),
                  (void **)&host->drawn));
    TRY(job_alloc(job, PUMICE_MEMORY_DEVICE, MOST_INDICES * (int64_t)sizeof(int32_t),
                  (void **)&host->indices));
    for (int i = 0; i < 2; i++)
        TRY(job_alloc(job, PUMICE_MEMORY_DEVICE, (int64_t)BATCH * 2 * ROW_BYTES,
                      &host->outputs[i]));
    return PUMICE_OK;
}

/* The table takes at most a third of the host's memory. */
static pumice_status measure_all(struct host_bench *host)
{
    int64_t bytes = MIN(8 * GIB, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 3 / GIB * GIB);
    for (int i = 0; i < COUNT_OF(variants) && bytes; i++) {
        if (!bench_wants(host->bench, variants[i].name))
            continue;
        if (!host->store)
            TRY(set_up(host, bytes));
        TRY(measure(host, variants[i]));
    }
    return PUMICE_OK;
}

pumice_status bench_host_tables(struct bench *bench)
{
    if (bench->job.info.backend == PUMICE_CPU || bench->job.info.integrated || bench->kernel)
        return PUMICE_OK;
    struct host_bench host = {bench};
    struct outcome outcome = {0};
    outcome_note(&outcome, measure_all(&host));
    outcome_note(&outcome, job_release(&bench->job));
    outcome_note(&outcome, pumice_store_destroy(host.store));
    return outcome_return(&outcome);
}
