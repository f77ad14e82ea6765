/* The queue benchmark: what launches, waits, tracing and scratch cost, beside the bare driver. */
#include <time.h>

#include "base/util.h"
#include "cli/bench/driver.h"
#include "kernels/spin/args.h"
#include "runtime/builtin.h"

enum { LAUNCHES = 200, TRACED_LAUNCHES = 500 };

#define SCRATCH_BYTES (256 * MIB)

struct waits {
    struct bench *bench;
    pumice_queue *queue, *keeping, *reclaiming;
    struct bare bare;
    const pumice_kernel *kernel;
    spin_args spin;
    double steps_per_second;
    int launches;
};

static pumice_status our_launches(void *context)
{
    const struct waits *waits = context;
    for (int i = 0; i < waits->launches; i++)
        TRY(pumice_launch(waits->queue, waits->kernel, 1, &waits->spin, sizeof waits->spin));
    return PUMICE_OK;
}

static pumice_status bare_launches(void *context)
{
    struct waits *waits = context;
    void *arguments[] = {&waits->spin};
    int code = 0;
    for (int i = 0; i < waits->launches && !code; i++)
        code = waits->bare.api->launch(waits->kernel->function, 1, 1, 1,
                                       (unsigned)waits->kernel->threads, 1, 1, 0,
                                       waits->bare.stream, arguments, NULL);
    return bare_status(&waits->bare, code);
}

static pumice_status spinning_wait(void *context)
{
    const struct waits *waits = context;
    return bare_wait(&waits->bare, waits->bare.stream);
}

static pumice_status our_trip(void *context)
{
    TRY(our_launches(context));
    return pumice_queue_wait(((struct waits *)context)->queue, PUMICE_FOREVER);
}

static pumice_status bare_trip(void *context)
{
    TRY(bare_launches(context));
    return spinning_wait(context);
}

static void set_work(struct waits *waits, int launches, double seconds_each)
{
    waits->launches = launches;
    waits->spin.steps = (int64_t)(seconds_each * waits->steps_per_second);
}

static pumice_status calibrate(struct waits *waits)
{
    double seconds;
    waits->launches = 1;
    waits->spin.steps = 1000000;
    TRY(time_on_host((timed_call *[]){bare_trip}, 1, NULL, waits, 9, &seconds));
    waits->steps_per_second = (double)waits->spin.steps / seconds;
    return PUMICE_OK;
}

static pumice_status compare(struct waits *waits, const char *name, timed_call *ours,
                             timed_call *theirs, const char *peer, int repeats)
{
    if (!bench_wants(waits->bench, name))
        return PUMICE_OK;
    double seconds[2], scale = 1e6 / waits->launches;
    TRY(time_on_host((timed_call *[]){ours, theirs}, 2, spinning_wait, waits, repeats, seconds));
    bench_report(waits->bench,
                 (struct figure){name, seconds[0] * scale, "us", peer, seconds[1] * scale});
    return PUMICE_OK;
}

static double process_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static pumice_status compare_cpu_use(struct waits *waits)
{
    static const char name[] = "CPU use of a 1 s wait";
    if (!bench_wants(waits->bench, name))
        return PUMICE_OK;
    set_work(waits, 1, 1);
    double start = process_seconds();
    TRY(our_trip(waits));
    double middle = process_seconds();
    TRY(bare_trip(waits));
    bench_report(waits->bench, (struct figure){name, 100 * (middle - start), "% core", "spinning",
                                               100 * (process_seconds() - middle)});
    return PUMICE_OK;
}

/* It polls, so that the length of a sleep does not blur the difference. */
static pumice_status untraced_stream(void *context)
{
    pumice_status status = our_launches(context);
    for (bool first = status == PUMICE_OK; first || status == PUMICE_TIMEOUT; first = false)
        status = pumice_queue_wait(((struct waits *)context)->queue, 0);
    return status;
}

/* The time includes writing the records out. */
static pumice_status traced_stream(void *context)
{
    TRY(pumice_trace_start("/dev/null"));
    TRY(untraced_stream(context));
    return pumice_trace_stop(NULL);
}

static pumice_status use_scratch(const struct waits *waits, pumice_queue *queue)
{
    void *memory;
    TRY(pumice_queue_alloc(queue, SCRATCH_BYTES, &memory));
    TRY(pumice_launch(queue, waits->kernel, 1, &waits->spin, sizeof waits->spin));
    TRY(pumice_queue_free(queue, memory));
    return pumice_queue_wait(queue, PUMICE_FOREVER);
}

static pumice_status with_keep(void *context)
{
    return use_scratch(context, ((struct waits *)context)->keeping);
}

static pumice_status with_reclaim(void *context)
{
    return use_scratch(context, ((struct waits *)context)->reclaiming);
}

static pumice_status run_on_gpu(struct waits *waits)
{
    pumice_device *device = waits->bench->job.device;
    pumice_queue_options options = {.size = sizeof options, .scratch_policy = PUMICE_SCRATCH_KEEP};
    TRY(pumice_queue_create(device, &options, &waits->keeping));
    options.scratch_policy = PUMICE_SCRATCH_RECLAIM;
    TRY(pumice_queue_create(device, &options, &waits->reclaiming));
    TRY(builtin_kernel(device, VARIANT(FAMILY_SPIN), "spin", &waits->kernel));
    TRY(bare_open(waits->queue, &waits->bare));
    TRY(calibrate(waits));

    set_work(waits, LAUNCHES, 0);
    TRY(compare(waits, "enqueue a kernel", our_launches, bare_launches, "bare launch", 101));
    set_work(waits, 1, 0);
    TRY(compare(waits, "round trip, empty kernel", our_trip, bare_trip, "spinning", MOST_ROUNDS));
    TRY(compare(waits, "round trip with 256 MiB scratch, reclaim", with_reclaim, with_keep, "keep",
                51));
    static const double milliseconds[] = {0.02, 0.2, 1, 10, 100};
    for (int i = 0; i < COUNT_OF(milliseconds); i++) {
        char name[64];
        snprintf(name, sizeof name, "round trip, %g ms kernel", milliseconds[i]);
        set_work(waits, 1, milliseconds[i] / 1e3);
        TRY(compare(waits, name, our_trip, bare_trip, "spinning", milliseconds[i] > 1 ? 7 : 201));
    }
    TRY(compare_cpu_use(waits));
    set_work(waits, TRACED_LAUNCHES, 200e-6);
    return trace_active() ? PUMICE_OK
                          : compare(waits, "200 us kernels, traced", traced_stream, untraced_stream,
                                    "untraced", 5);
}

/* ---- The CPU has no driver to compare with ---- */

static pumice_status fill_and_wait(void *context)
{
    uint64_t word;
    for (int i = 0; i < LAUNCHES; i++) {
        TRY(pumice_fill(context, &word, sizeof word, "", 1));
        TRY(pumice_queue_wait(context, PUMICE_FOREVER));
    }
    return PUMICE_OK;
}

pumice_status bench_queue(struct bench *bench)
{
    static const char on_cpu[] = "round trip, tiny fill";
    if (bench->job.info.backend == PUMICE_CPU) {
        double seconds;
        TRY(time_on_host((timed_call *[]){fill_and_wait}, 1, NULL, bench->job.queue, 101,
                         &seconds));
        if (bench_wants(bench, on_cpu))
            bench_report(bench, (struct figure){on_cpu, seconds * 1e6 / LAUNCHES, "us"});
        return PUMICE_OK;
    }
    struct waits waits = {bench, bench->job.queue};
    struct outcome outcome = {0};
    outcome_note(&outcome, run_on_gpu(&waits));
    outcome_note(&outcome, pumice_queue_destroy(waits.keeping));
    outcome_note(&outcome, pumice_queue_destroy(waits.reclaiming));
    return outcome_return(&outcome);
}
