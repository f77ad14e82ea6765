#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "runtime/queue.h"

enum {
    GPU_ROUNDS = 15,
    CPU_ROUNDS = 7,
    MOST_CONTENDERS = 4,
    MOST_CALLS = 256,
    /* A BLAS's threads spin this long after a call, on the cores that the next contender needs. */
    SPIN_DOWN_US = 120000,
};

#define GPU_TURN_SECONDS 0.002
#define CPU_TURN_SECONDS 0.05

/* A brief race has fewer rounds, of shorter turns. */
enum { BRIEF_ROUNDS = 3, BRIEF_SHARE = 10 };

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, ascending);
    return values[count / 2];
}

int sets_for(const struct bench *bench, int64_t bytes)
{
    int64_t beyond_caches = bench->job.info.backend == PUMICE_CPU ? 64 * MIB : 256 * MIB;
    return (int)MIN(MOST_CALLS, divide_up(beyond_caches, MAX(bytes, 1)));
}

/* A contender's turn: a number of calls, recorded as a graph on a GPU. */
struct turn {
    const struct contender *contender;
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

static pumice_status time_by_events(pumice_queue *queue, const struct turn *turn, void *events[2],
                                    double *ns)
{
    const struct backend_ops *ops = queue->device->ops;
    struct chip *chip = queue->device->chip;
    TRY(ops->event_create(chip, true, &events[0]));
    TRY(ops->event_create(chip, true, &events[1]));
    TRY(enqueue_calls(turn)); /* so that the GPU is busy while the timed calls are enqueued */
    TRY(ops->event_record(chip, events[0], queue->stream));
    TRY(enqueue_calls(turn));
    TRY(ops->event_record(chip, events[1], queue->stream));
    TRY(ops->stream_synchronize(chip,
                                queue->stream)); /* the queue knows nothing of a peer's work */
    TRY(pumice_queue_wait(queue, PUMICE_FOREVER));
    return ops->event_interval(chip, events[0], events[1], ns);
}

/* The seconds that one call takes. */
static pumice_status time_turn(pumice_queue *queue, const struct turn *turn, double *seconds)
{
    pumice_device *device = queue->device;
    double ns = 0;
    pumice_status status;
    if (device_is_gpu(device)) {
        void *events[2] = {0};
        status = time_by_events(queue, turn, events, &ns);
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

static pumice_status prepare_turn(pumice_queue *queue, bool brief, struct turn *turn)
{
    bool gpu = device_is_gpu(queue->device);
    double seconds;
    turn->calls = 1;
    TRY(time_turn(queue, turn, &seconds));
    double wanted = (gpu ? GPU_TURN_SECONDS : CPU_TURN_SECONDS) / MAX(seconds, 1e-9);
    wanted /= brief ? BRIEF_SHARE : 1;
    turn->calls = (int)round_up((int64_t)MIN(wanted + 1, MOST_CALLS), turn->sets);
    if (!gpu || turn->contender->direct)
        return PUMICE_OK;
    pumice_status status = pumice_capture_begin(queue);
    if (status == PUMICE_UNSUPPORTED)
        return PUMICE_OK;
    TRY(status);
    TRY(enqueue_calls(turn));
    return pumice_capture_end(queue, &turn->graph);
}

/* The order is reversed every round, so that neither side always follows the other's heat. */
static pumice_status run_turns(pumice_queue *queue, bool brief, struct turn *turns,
                               struct contender *contenders, int count)
{
    bool gpu = device_is_gpu(queue->device);
    int rounds = brief ? BRIEF_ROUNDS : gpu ? GPU_ROUNDS : CPU_ROUNDS;
    double seconds[MOST_CONTENDERS][GPU_ROUNDS];
    for (int i = 0; i < count; i++)
        TRY(prepare_turn(queue, brief, &turns[i]));
    for (int round = 0; round < rounds; round++)
        for (int step = 0; step < count; step++) {
            int i = round % 2 ? step : count - 1 - step;
            if (!gpu && count > 1)
                usleep(SPIN_DOWN_US);
            TRY(time_turn(queue, &turns[i], &seconds[i][round]));
        }
    for (int i = 0; i < count; i++)
        contenders[i].seconds = median(seconds[i], rounds);
    return PUMICE_OK;
}

pumice_status race(struct bench *bench, struct contender *contenders, int count, int sets)
{
    struct turn turns[MOST_CONTENDERS];
    for (int i = 0; i < count; i++)
        turns[i] = (struct turn){&contenders[i], .sets = sets};
    struct outcome outcome = {0};
    outcome_note(&outcome, run_turns(bench->job.queue, bench->brief, turns, contenders, count));
    for (int i = 0; i < count; i++)
        pumice_graph_destroy(turns[i].graph);
    return outcome_return(&outcome);
}
