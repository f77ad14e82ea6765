/* The copy benchmark: each policy beside the driver, and a copy beside a GEMM. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/bench/driver.h"

#define LARGE_COPY (256 * MIB)

enum { REPEATS = 9, SMALL_COPY_REPEATS = 201, GEMM_SIDE = 8192 };

struct copies {
    struct bench *bench;
    struct bare bare;
    pumice_queue *queue, *by_engine, *by_kernel; /* `queue` is the one being measured */
    struct copy copy;
    void *device, *device_too, *pinned, *pageable;
    pumice_gemm_params gemm;
    int gemms;
};

static pumice_status enqueue_copy(void *context, int set)
{
    (void)set;
    const struct copies *copies = context;
    return pumice_copy(copies->queue, copies->copy.to, copies->copy.from, copies->copy.row_bytes);
}

pumice_status copy_bandwidth(struct bench *bench, double *bytes_per_second)
{
    int64_t bytes = MIN(bench->job.info.backend == PUMICE_CPU ? LARGE_COPY : 2 * GIB,
                        (int64_t)bench->job.info.memory_bytes / 16 / MIB * MIB);
    bytes = round_up(bytes / bench->shrink / bench->shrink, KIB);
    struct random_fill fill;
    void *from, *to;
    TRY(random_fill_create(bench, PUMICE_F16, &fill));
    TRY(random_fill_array(bench, &fill, bytes / 2, &from));
    TRY(random_fill_array(bench, &fill, bytes / 2, &to));
    struct copies copies = {.queue = bench->job.queue,
                            .copy = flat_copy(to, from, (uint64_t)bytes)};
    /* In a graph CUDA copies by engine, at two thirds of the speed. */
    struct contender contender = {enqueue_copy, &copies, .direct = true};
    TRY(race(bench, &contender, 1, 1));
    *bytes_per_second = 2 * (double)bytes / contender.seconds;
    return job_release(&bench->job);
}

/* Both sides end with the driver's spinning wait, so that only the copies differ. */
static pumice_status our_copy(void *context)
{
    const struct copies *copies = context;
    TRY(enqueue_copy(context, 0));
    return bare_wait(&copies->bare, copies->queue->stream);
}

static pumice_status drivers_copy(void *context)
{
    const struct copies *copies = context;
    TRY(bare_status(&copies->bare, copies->bare.driver->copy(copies->bare.stream, &copies->copy)));
    return bare_wait(&copies->bare, copies->bare.stream);
}

static pumice_status compare(struct copies *copies, const char *name, pumice_queue *queue, void *to,
                             const void *from, int64_t bytes)
{
    if (!bench_wants(copies->bench, name))
        return PUMICE_OK;
    copies->queue = queue;
    copies->copy = flat_copy(to, from, (uint64_t)bytes);
    double seconds[2];
    TRY(time_on_host((timed_call *[]){our_copy, drivers_copy}, 2, NULL, copies,
                     bytes > 16 * MIB ? REPEATS : SMALL_COPY_REPEATS, seconds));
    bench_report(copies->bench, (struct figure){name, (double)bytes / seconds[0] / 1e9, "GB/s",
                                                "driver", (double)bytes / seconds[1] / 1e9});
    return PUMICE_OK;
}

static pumice_status compare_policies(struct copies *copies)
{
    const struct {
        const char *name;
        void *to, *from;
        bool has_kernel;
    } routes[] = {
        {"pinned to device", copies->device, copies->pinned, true},
        {"device to pinned", copies->pinned, copies->device, true},
        {"device to device", copies->device_too, copies->device, true},
        {"pageable to device", copies->device, copies->pageable, false},
        {"device to pageable", copies->pageable, copies->device, false},
    };
    static const struct {
        const char *name;
        int64_t bytes;
    } sizes[] = {{"16 KiB", 16 * KIB}, {"8 MiB", 8 * MIB}, {"256 MiB", LARGE_COPY}};
    for (int i = 0; i < COUNT_OF(routes) * COUNT_OF(sizes); i++) {
        int route = i / COUNT_OF(sizes), size = i % COUNT_OF(sizes);
        for (int kernel = 0; kernel <= routes[route].has_kernel; kernel++) {
            char name[64];
            snprintf(name, sizeof name, "%s, %s, %s", routes[route].name, sizes[size].name,
                     kernel ? "kernel" : "auto");
            TRY(compare(copies, name, kernel ? copies->by_kernel : copies->bench->job.queue,
                        routes[route].to, routes[route].from, sizes[size].bytes));
        }
    }
    return PUMICE_OK;
}

/* ---- Overlap ---- */

static pumice_status gemms_alone(void *context)
{
    const struct copies *copies = context;
    for (int i = 0; i < copies->gemms; i++)
        TRY(pumice_gemm(copies->bench->job.queue, &copies->gemm));
    return bare_wait(&copies->bare, copies->bare.stream);
}

static pumice_status both_at_once(void *context)
{
    const struct copies *copies = context;
    TRY(enqueue_copy(context, 0));
    TRY(gemms_alone(context));
    return bare_wait(&copies->bare, copies->queue->stream);
}

/* There are as many products as take about as long as the copy, which is the hardest case. */
static pumice_status compare_overlap(struct copies *copies, const char *name, pumice_queue *queue)
{
    if (!bench_wants(copies->bench, name))
        return PUMICE_OK;
    timed_call *functions[] = {our_copy, gemms_alone, both_at_once};
    double seconds[3];
    copies->queue = queue;
    copies->copy = flat_copy(copies->device, copies->pinned, LARGE_COPY);
    copies->gemms = 1;
    TRY(time_on_host(functions, 2, NULL, copies, 3, seconds));
    copies->gemms = (int)MAX(1, seconds[0] / seconds[1] + 0.5);
    TRY(time_on_host(functions, 3, NULL, copies, REPEATS, seconds));
    bench_report(copies->bench, (struct figure){name, seconds[2] * 1e3, "ms", "the longer alone",
                                                MAX(seconds[0], seconds[1]) * 1e3});
    return PUMICE_OK;
}

static pumice_status run_on_gpu(struct copies *copies)
{
    struct bench *bench = copies->bench;
    struct job *job = &bench->job;
    pumice_queue_options options = {.size = sizeof options, .copy_policy = PUMICE_COPY_ENGINE};
    TRY(pumice_queue_create(job->device, &options, &copies->by_engine));
    options.copy_policy = PUMICE_COPY_KERNEL;
    TRY(pumice_queue_create(job->device, &options, &copies->by_kernel));
    TRY(bare_open(job->queue, &copies->bare));

    struct random_fill fill;
    int64_t square = (int64_t)GEMM_SIDE * GEMM_SIDE;
    copies->gemm =
        (pumice_gemm_params){sizeof copies->gemm, GEMM_SIDE, GEMM_SIDE, GEMM_SIDE, PUMICE_BF16};
    TRY(random_fill_create(bench, PUMICE_BF16, &fill));
    TRY(random_fill_array(bench, &fill, square, (void **)&copies->gemm.a));
    TRY(random_fill_array(bench, &fill, square, (void **)&copies->gemm.b));
    TRY(random_fill_array(bench, &fill, square, &copies->gemm.c));
    TRY(random_fill_array(bench, &fill, LARGE_COPY / 2, &copies->device));
    TRY(random_fill_array(bench, &fill, LARGE_COPY / 2, &copies->device_too));
    TRY(job_alloc(job, PUMICE_MEMORY_PINNED, LARGE_COPY, &copies->pinned));
    TRY(pumice_copy(job->queue, copies->pinned, copies->device, LARGE_COPY));
    TRY(pumice_copy(job->queue, copies->pageable, copies->device, LARGE_COPY));
    if (memcmp(copies->pinned, copies->pageable, LARGE_COPY) != 0)
        return FAILURE(PUMICE_BAD_DATA, "a pageable copy differs from a pinned one");

    TRY(compare_policies(copies));
    TRY(compare_overlap(copies, "engine copy beside a GEMM", copies->by_engine));
    return compare_overlap(copies, "kernel copy beside a GEMM", copies->by_kernel);
}

pumice_status bench_copy(struct bench *bench)
{
    static const char within[] = "within the device, read plus written";
    double bandwidth;
    if (bench_wants(bench, within)) {
        TRY(copy_bandwidth(bench, &bandwidth));
        bench_report(bench, (struct figure){within, bandwidth / 1e9, "GB/s"});
    }
    if (bench->job.info.backend == PUMICE_CPU)
        return PUMICE_OK;
    struct copies copies = {bench, .pageable = malloc(LARGE_COPY)};
    struct outcome outcome = {0};
    outcome_note(&outcome, copies.pageable ? run_on_gpu(&copies) : OUT_OF_HOST_MEMORY());
    outcome_note(&outcome, pumice_queue_destroy(copies.by_engine));
    outcome_note(&outcome, pumice_queue_destroy(copies.by_kernel));
    outcome_note(&outcome, job_release(&bench->job));
    free(copies.pageable);
    return outcome_return(&outcome);
}
