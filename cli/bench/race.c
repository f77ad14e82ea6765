/* Times turns by the device's clock: by events on a GPU, where each turn is a graph of calls. */
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "runtime/queue.h"

enum {
    GPU_REPEATS = 15,
    CPU_REPEATS = 7,
    MOST_CALLS = 256,
    /* A BLAS's threads spin this long after a call, on the cores that the next contender needs. */
    SPIN_DOWN_US = 120000,
};

#define GPU_TURN_SECONDS 0.002
#define CPU_TURN_SECONDS 0.05
#define LONG_CALL_SECONDS 0.2

/* A brief race has fewer repeats, of shorter turns. One of long calls has as few. */
enum { BRIEF_REPEATS = 3, BRIEF_SHARE = 10 };

int sets_for(const struct bench *bench, int64_t bytes)
{
    int64_t beyond_caches = bench->job.info.backend == PUMICE_CPU ? 64 * MIB : 256 * MIB;
    return (int)divide_up(MIN(MOST_CALLS, divide_up(beyond_caches, MAX(bytes, 1))), bench->shrink);
}

/* A contender's turn: a number of calls, recorded as a graph on a GPU. */
struct turn {
    pumice_queue *queue;
    const struct contender *contender;
    bool has_rivals, is_long;
    int calls, sets;
    pumice_graph *graph;
};

static pumice_status enqueue_calls(const struct turn *turn)
{
    if (turn->graph)
        return pumice_graph_launch(turn->graph);
    for (int call = 0; call < turn->calls; call++)
        TRY(turn->contender->enqueue(turn->contender->context, call % turn->sets));
    return PUMICE_OK;
}

static pumice_status time_by_events(const struct turn *turn, void *events[2], double *ns)
{
    pumice_queue *queue = turn->queue;
    const struct backend_ops *ops = queue->device->ops;
    struct chip *chip = queue->device->chip;
    TRY(ops->event_create(chip, true, &events[0]));
    TRY(ops->event_create(chip, true, &events[1]));
    TRY(enqueue_calls(turn)); /* so that the GPU is busy while the timed calls are enqueued */
    TRY(ops->event_record(chip, events[0], queue->stream));
    TRY(enqueue_calls(turn));
    TRY(ops->event_record(chip, events[1], queue->stream));
    /* The queue knows nothing of a peer's work. */
    TRY(ops->stream_synchronize(chip, queue->stream));
    TRY(pumice_queue_wait(queue, PUMICE_FOREVER));
    return ops->event_interval(chip, events[0], events[1], ns);
}

/* The seconds that one call takes. */
static pumice_status time_turn(const struct turn *turn, double *seconds)
{
    pumice_device *device = turn->queue->device;
    double ns = 0;
    pumice_status status;
    if (device_is_gpu(device)) {
        void *events[2] = {0};
        status = time_by_events(turn, events, &ns);
        for (int i = 0; i < 2 && events[i]; i++)
            device->ops->event_destroy(device->chip, events[i]);
    } else {
        TRY(turn->contender->enqueue(turn->contender->context, turn->sets - 1)); /* wakes threads */
        uint64_t start = clock_now();
        status = enqueue_calls(turn);
        ns = (double)(clock_now() - start);
    }
    *seconds = ns / 1e9 / turn->calls;
    return status;
}

static pumice_status prepare_turn(struct turn *turn, bool brief)
{
    bool gpu = device_is_gpu(turn->queue->device);
    double seconds;
    turn->calls = 1;
    TRY(time_turn(turn, &seconds));
    turn->is_long = seconds > LONG_CALL_SECONDS;
    double wanted = (gpu ? GPU_TURN_SECONDS : CPU_TURN_SECONDS) / MAX(seconds, 1e-9);
    wanted /= brief ? BRIEF_SHARE : 1;
    turn->calls = (int)round_up((int64_t)MIN(wanted + 1, MOST_CALLS), turn->sets);
    if (!gpu || turn->contender->direct)
        return PUMICE_OK;
    pumice_status status = pumice_capture_begin(turn->queue);
    if (status == PUMICE_UNSUPPORTED)
        return PUMICE_OK;
    TRY(status);
    TRY(enqueue_calls(turn));
    return pumice_capture_end(turn->queue, &turn->graph);
}

static pumice_status time_contender(void *turns, int contender, double *seconds)
{
    const struct turn *turn = (struct turn *)turns + contender;
    if (turn->has_rivals && !device_is_gpu(turn->queue->device))
        usleep(SPIN_DOWN_US);
    return time_turn(turn, seconds);
}

/* Preparing a turn runs it, which is the warm-up. */
static pumice_status run_turns(const struct bench *bench, struct turn *turns, int count,
                               double *medians)
{
    int repeats = device_is_gpu(bench->job.device) ? GPU_REPEATS : CPU_REPEATS;
    bool brief = bench->brief || bench->shrink > 1;
    for (int i = 0; i < count; i++) {
        TRY(prepare_turn(&turns[i], brief));
        if (brief || turns[i].is_long)
            repeats = BRIEF_REPEATS;
    }
    return take_turns((struct turns){time_contender, turns, count, .repeats = repeats}, medians);
}

pumice_status race(struct bench *bench, struct contender *contenders, int count, int sets)
{
    struct turn turns[MOST_CONTENDERS] = {0};
    double medians[MOST_CONTENDERS] = {0};
    for (int i = 0; i < count; i++)
        turns[i] = (struct turn){bench->job.queue, &contenders[i], count > 1, .sets = sets};
    struct outcome outcome = {0};
    outcome_note(&outcome, run_turns(bench, turns, count, medians));
    for (int i = 0; i < count; i++) {
        contenders[i].seconds = medians[i];
        pumice_graph_destroy(turns[i].graph);
    }
    return outcome_return(&outcome);
}
