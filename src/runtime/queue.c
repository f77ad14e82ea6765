/* Creating and destroying queues. */
#include "runtime/queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/util.h"
#include "runtime/memory.h"
#include "runtime/profiler.h"

enum { SMALLEST_POOL = 2, LARGEST_POOL = 1 << 24, POOL_SIZE = 64, POOL_SIZE_PROFILE = 1000 };

/* ---- Options ---- */

static pumice_status choose_pool_size(int32_t option, const char *member, const char *setting,
                                      int *size)
{
    if (!option)
        return setting_number(setting, SMALLEST_POOL, LARGEST_POOL, size);
    if (option < SMALLEST_POOL || option > LARGEST_POOL)
        return INVALID("%s is %d: it must be from %d to %d", member, option, SMALLEST_POOL,
                       LARGEST_POOL);
    *size = option;
    return PUMICE_OK;
}

static pumice_status choose_copy_policy(pumice_copy_policy option, pumice_copy_policy *policy)
{
    static const char *const names[] = {NULL, "auto", "engine", "kernel"};
    if ((unsigned)option >= (unsigned)COUNT_OF(names))
        return INVALID("copy_policy is %d, which is not a pumice_copy_policy", option);
    const char *text = setting_text("PUMICE_COPY");
    *policy = option ? option : PUMICE_COPY_AUTO;
    if (option || !text)
        return PUMICE_OK;
    for (int i = 1; i < COUNT_OF(names); i++)
        if (strcmp(text, names[i]) == 0) {
            *policy = (pumice_copy_policy)i;
            return PUMICE_OK;
        }
    return INVALID("PUMICE_COPY is \"%s\": it must be auto, engine or kernel", text);
}

/* Every policy comes down to the idle bytes that may be kept. */
static pumice_status choose_scratch_limit(const pumice_queue_options *options, int64_t *limit)
{
    const char *text = setting_text("PUMICE_SCRATCH");
    switch (options->scratch_policy) {
    case PUMICE_SCRATCH_KEEP:    text = "keep"; break;
    case PUMICE_SCRATCH_RECLAIM: text = "reclaim"; break;
    case PUMICE_SCRATCH_DEFAULT: break;
    case PUMICE_SCRATCH_LIMIT:
        *limit = (int64_t)MIN(options->scratch_limit, (uint64_t)INT64_MAX);
        return PUMICE_OK;
    default:
        return INVALID("scratch_policy is %d, which is not a pumice_scratch_policy",
                       options->scratch_policy);
    }
    if (!text || strcmp(text, "keep") == 0)
        *limit = INT64_MAX;
    else if (strcmp(text, "reclaim") == 0)
        *limit = 0;
    else if (!parse_bytes(text, limit))
        return INVALID("PUMICE_SCRATCH is \"%s\": it must be keep, reclaim or a size such as 256M",
                       text);
    return PUMICE_OK;
}

static pumice_status configure(pumice_queue *queue, const pumice_queue_options *given)
{
    static atomic_int queues_made;
    pumice_queue_options options = {0};
    if (given)
        TRY(struct_import(&options, sizeof options, given, "pumice_queue_options"));

    struct timeline *timeline = &queue->timeline;
    timeline->pool = &queue->device->events;
    timeline->track = &queue->track;
    timeline->pool_size = POOL_SIZE;
    timeline->pool_size_profile = POOL_SIZE_PROFILE;
    TRY(choose_pool_size(options.signal_pool_size, "signal_pool_size", "PUMICE_SIGNAL_POOL_SIZE",
                         &timeline->pool_size));
    TRY(choose_pool_size(options.signal_pool_size_profile, "signal_pool_size_profile",
                         "PUMICE_SIGNAL_POOL_SIZE_PROFILE", &timeline->pool_size_profile));
    TRY(budget_read(&(int){0})); /* a bad setting is refused on a machine without a GPU too */
    TRY(choose_copy_policy(options.copy_policy, &queue->copy_policy));
    TRY(choose_scratch_limit(&options, &queue->scratch.limit));

    struct trace_track *track = &queue->track;
    track->id = ++queues_made;
    if (options.name)
        text_append(track->name, sizeof track->name, "%s %s", queue->device->name, options.name);
    else
        text_append(track->name, sizeof track->name, "%s queue %d", queue->device->name, track->id);
    return profiler_from_environment();
}

/* ---- A queue's share of its device; all under the device's lock ---- */

/* A GPU has streams, events and staging memory only while it has a queue. */
static pumice_status open_gpu(pumice_device *device)
{
    TRY(streams_open(&device->streams, device->chip, device->siblings));
    event_pool_open(&device->events);
    return PUMICE_OK;
}

static void close_gpu(pumice_device *device, struct outcome *outcome)
{
    outcome_note(outcome, staging_close(device));
    outcome_note(outcome, event_pool_close(&device->events));
    outcome_note(outcome, streams_close(&device->streams, device->chip));
}

/* Gives back whatever the queue got from `join`. It is not on the device's list. */
static void leave(pumice_queue *queue, bool errors_clean, struct outcome *outcome)
{
    pumice_device *device = queue->device;
    if (queue->errors && errors_clean)
        error_slot_give_back(device, queue->errors);
    if (queue->shared)
        outcome_note(outcome, stream_release(queue->shared, device->chip));
    if (device->streams.limit && !device->queues)
        close_gpu(device, outcome);
}

static pumice_status join(pumice_queue *queue)
{
    pumice_device *device = queue->device;
    bool gpu = device_is_gpu(device);
    if (gpu && !device->queues)
        TRY(open_gpu(device));
    TRY(error_slot_take(device, &queue->errors));
    if (gpu && !queue->wraps) {
        TRY(stream_take(&device->streams, device->chip, &queue->shared));
        queue->home_stream = queue->shared->handle;
    }
    if (gpu)
        timeline_open(&queue->timeline, queue->home_stream, queue->shared);
    queue->stream = queue->home_stream;
    queue->next = device->queues;
    device->queues = queue;
    return PUMICE_OK;
}

static pumice_status create(const pumice_queue *blank, const pumice_queue_options *options,
                            pumice_queue **out)
{
    pumice_queue *queue = malloc(sizeof *queue);
    if (!queue)
        return OUT_OF_HOST_MEMORY();
    *queue = *blank;
    pumice_status status = configure(queue, options);
    if (status == PUMICE_OK)
        status = join(queue);
    if (status != PUMICE_OK) {
        struct outcome outcome = {0};
        outcome_note(&outcome, status);
        leave(queue, true, &outcome);
        free(queue);
        outcome_return(&outcome); /* puts the message back */
        return status;
    }
    *out = queue;
    return PUMICE_OK;
}

/* ---- The interface ---- */

pumice_status pumice_queue_create(pumice_device *device, const pumice_queue_options *options,
                                  pumice_queue **queue)
{
    REQUIRE(device);
    REQUIRE(queue);
    MUTEX_GUARD(&device->lock);
    return create(&(pumice_queue){.device = device, .program_owns = true}, options, queue);
}

/* A queue without an owner stays on its device's list only until its work is done. */
static bool has_owner(const pumice_queue *queue)
{
    return queue->program_owns || queue->acquired;
}

static bool wraps_stream(const pumice_queue *queue, const void *stream)
{
    return queue->wraps && queue->home_stream == stream && has_owner(queue) &&
           (stream != PER_THREAD_STREAM || pthread_equal(queue->wrapping_thread, pthread_self()));
}

enum owner { PROGRAM, LIBRARY };

static pumice_status wrap(pumice_device *device, void *stream, const pumice_queue_options *options,
                          enum owner owner, pumice_queue **out)
{
    if (stream && !device_is_gpu(device))
        return INVALID("%s has no streams but the default one, NULL", device->name);
    MUTEX_GUARD(&device->lock);
    pumice_queue *queue = device->queues;
    while (queue && !wraps_stream(queue, stream))
        queue = queue->next;
    if (!queue)
        TRY(create(&(pumice_queue){.device = device,
                                   .wraps = true,
                                   .home_stream = stream,
                                   .wrapping_thread = pthread_self()},
                   options, &queue));
    queue->program_owns |= owner == PROGRAM;
    queue->acquired += owner == LIBRARY;
    queue->dormant = false;
    *out = queue;
    return PUMICE_OK;
}

pumice_status pumice_queue_wrap(pumice_device *device, void *stream,
                                const pumice_queue_options *options, pumice_queue **queue)
{
    REQUIRE(device);
    REQUIRE(queue);
    return wrap(device, stream, options, PROGRAM, queue);
}

pumice_status pumice_queue_acquire(pumice_device *device, void *stream,
                                   const pumice_queue_options *options, pumice_queue **queue)
{
    REQUIRE(device);
    REQUIRE(queue);
    return wrap(device, stream, options, LIBRARY, queue);
}

pumice_queue *queue_visit_next(pumice_device *device, pumice_queue *current)
{
    MUTEX_GUARD(&device->lock);
    pumice_queue *next = current ? current->next : device->queues;
    while (next && next->dormant)
        next = next->next;
    if (next)
        next->visitors++;
    if (current)
        current->visitors--;
    return next;
}

/* Returns with the device's lock, and the queue off its list. */
static void unlist(pumice_queue *queue)
{
    pumice_device *device = queue->device;
    struct backoff backoff = backoff_until(UINT64_MAX);
    for (mutex_lock(&device->lock); queue->visitors; mutex_lock(&device->lock)) {
        mutex_unlock(&device->lock);
        backoff_pause(&backoff);
    }
    pumice_queue **link = &device->queues;
    while (*link != queue)
        link = &(*link)->next;
    *link = queue->next;
}

static void abandon_capture(pumice_queue *queue)
{
    pumice_graph *graph = NULL;
    if (queue->own_capture)
        pumice_capture_end(queue, &graph);
    pumice_graph_destroy(graph);
}

static pumice_status destroy(pumice_queue *queue)
{
    pumice_device *device = queue->device;
    struct outcome outcome = {0};
    abandon_capture(queue);
    outcome_note(&outcome, pumice_queue_wait(queue, PUMICE_FOREVER));
    bool drained = outcome.status == PUMICE_OK || outcome.status == PUMICE_BAD_DATA;

    unlist(queue);
    outcome_note(&outcome, scratch_destroy(queue));
    if (device_is_gpu(device))
        timeline_close(&queue->timeline);
    leave(queue, drained && !queue->foreign_graphs, &outcome);
    mutex_unlock(&device->lock);
    free(queue);
    return outcome_return(&outcome);
}

static pumice_status remove_owner(pumice_queue *queue, enum owner owner)
{
    pumice_device *device = queue->device;
    mutex_lock(&device->lock);
    bool owned = owner == PROGRAM ? queue->program_owns : queue->acquired > 0;
    if (owner == PROGRAM)
        queue->program_owns = false;
    else if (owned)
        queue->acquired--;
    bool last = !has_owner(queue);
    mutex_unlock(&device->lock);
    if (!owned)
        return INVALID("the caller does not own the queue: pumice_queue_destroy undoes _create or "
                       "_wrap, and pumice_queue_release undoes _acquire");
    return last ? destroy(queue) : PUMICE_OK;
}

/* The queue may live on for a library, but the program is now free to destroy the stream, perhaps
 * by a call that the library cannot see. So it gets its report, and nothing is left to do later. */
static pumice_status make_dormant(pumice_queue *queue)
{
    abandon_capture(queue);
    TRY(queue_lock(queue));
    struct outcome outcome = {0};
    if (outcome_note(&outcome, queue_drain(queue))) {
        outcome_note(&outcome, errors_collect(queue));
        outcome_note(&outcome, scratch_reclaim(queue));
    }
    queue->dormant = true;
    return queue_unlock(queue, outcome_return(&outcome));
}

pumice_status pumice_queue_destroy(pumice_queue *queue)
{
    if (!queue)
        return PUMICE_OK;
    struct outcome outcome = {0};
    if (queue->wraps)
        outcome_note(&outcome, make_dormant(queue));
    outcome_note(&outcome, remove_owner(queue, PROGRAM));
    return outcome_return(&outcome);
}

pumice_status pumice_queue_release(pumice_queue *queue)
{
    return queue ? remove_owner(queue, LIBRARY) : PUMICE_OK;
}

pumice_device *pumice_queue_device(const pumice_queue *queue)
{
    return queue ? queue->device : NULL;
}

pumice_status pumice_read_counters(pumice_queue *queue, pumice_counters *counters)
{
    pumice_counters ours = {0};
    timeline_counters(queue ? &queue->timeline : NULL, &ours);
    if (queue) {
        MUTEX_GUARD(&queue->lock);
        ours.scratch_bytes = queue->scratch.bytes;
        ours.allocations = queue->scratch.allocations;
    } else {
        ours.scratch_bytes = scratch_total();
        ours.allocations = memory_allocations();
    }
    return struct_export(counters, &ours, sizeof ours, "pumice_counters");
}
