/* Signals, their time stamps, and the thread that calls their handlers. */
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "tests/hsa/parts.h"

#include <hsa/amd_hsa_signal.h> /* it needs hsa.h first */

#define HANDLER_PATIENCE_NS \
    UINT64_C(1000000000) /* a handler may itself be waiting for the device */

struct handler {
    struct handler *next;
    hsa_signal_t signal;
    hsa_signal_condition_t condition;
    int64_t compared_with;
    hsa_amd_signal_handler function;
    void *context;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER, handled = PTHREAD_COND_INITIALIZER;
static uint64_t changes = 1;
static struct handler *handlers; /* oldest first */
static bool handling;

static amd_signal_t *record_of(hsa_signal_t signal)
{
    return (amd_signal_t *)signal.handle;
}

static struct timespec as_timespec(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
}

void announce_change(void)
{
    pthread_mutex_lock(&lock);
    changes++;
    pthread_mutex_unlock(&lock);
    pthread_cond_broadcast(&changed);
}

void await_change(uint64_t *seen, uint64_t deadline_ns)
{
    struct timespec until = as_timespec(deadline_ns);
    pthread_mutex_lock(&lock);
    if (changes == *seen)
        pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &until);
    *seen = changes;
    pthread_mutex_unlock(&lock);
}

bool condition_holds(hsa_signal_condition_t condition, int64_t value, int64_t compared_with)
{
    switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ:  return value == compared_with;
    case HSA_SIGNAL_CONDITION_NE:  return value != compared_with;
    case HSA_SIGNAL_CONDITION_LT:  return value < compared_with;
    case HSA_SIGNAL_CONDITION_GTE: return value >= compared_with;
    }
    die("%d is not a condition", condition);
}

/* ---- Lives ---- */

hsa_status_t hsa_signal_create(hsa_signal_value_t first, uint32_t count, const hsa_agent_t *agents,
                               hsa_signal_t *value)
{
    amd_signal_t *record = allocate_zeroed(_Alignof(amd_signal_t), sizeof *record);
    record->value = first;
    struct hsa_rig *rig = hsa_rig();
    pthread_mutex_lock(&lock);
    if (++rig->signals > rig->peak_signals)
        rig->peak_signals = rig->signals;
    pthread_mutex_unlock(&lock);
    ANSWER(hsa_signal_t, (uintptr_t)record);
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t first, uint32_t count,
                                   const hsa_agent_t *agents, uint64_t flags, hsa_signal_t *signal)
{
    return hsa_signal_create(first, count, agents, signal);
}

/* Its memory stays, as ROCr keeps a signal for those that still wait on it. */
hsa_status_t hsa_signal_destroy(hsa_signal_t signal)
{
    hsa_rig()->signals--;
    return HSA_STATUS_SUCCESS;
}

/* ---- Values ---- */

hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal)
{
    return __atomic_load_n(&record_of(signal)->value, __ATOMIC_SEQ_CST);
}

void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value)
{
    __atomic_store_n(&record_of(signal)->value, value, __ATOMIC_SEQ_CST);
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value)
{
    hsa_signal_silent_store_relaxed(signal, value);
    announce_change();
}

void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value)
{
    hsa_signal_store_relaxed(signal, value);
}

void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t value)
{
    __atomic_fetch_add(&record_of(signal)->value, value, __ATOMIC_SEQ_CST);
    announce_change();
}

void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t value)
{
    hsa_signal_add_relaxed(signal, -value);
}

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t compared_with, uint64_t timeout_ns,
                                             hsa_wait_state_t manner)
{
    uint64_t start = now_ns(), seen = 0;
    uint64_t deadline = timeout_ns < UINT64_MAX - start ? start + timeout_ns : UINT64_MAX;
    for (;; await_change(&seen, deadline)) {
        int64_t value = hsa_signal_load_relaxed(signal);
        if (condition_holds(condition, value, compared_with) || now_ns() >= deadline)
            return value;
    }
}

/* ---- Time stamps, which are always taken ---- */

void signal_complete(hsa_signal_t signal, uint64_t start_ns)
{
    if (!signal.handle)
        return;
    record_of(signal)->start_ts = start_ns;
    record_of(signal)->end_ts = now_ns();
    hsa_signal_subtract_relaxed(signal, 1);
}

hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t *queue, int enable)
{
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_profiling_async_copy_enable(bool enable)
{
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t agent, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t *value)
{
    const amd_signal_t *record = record_of(signal);
    ANSWER(hsa_amd_profiling_dispatch_time_t, record->start_ts, record->end_ts);
}

hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t signal,
                                                   hsa_amd_profiling_async_copy_time_t *value)
{
    const amd_signal_t *record = record_of(signal);
    ANSWER(hsa_amd_profiling_async_copy_time_t, record->start_ts, record->end_ts);
}

/* ---- Handlers ---- */

static void add_handler(struct handler *handler)
{
    pthread_mutex_lock(&lock);
    struct handler **end = &handlers;
    while (*end)
        end = &(*end)->next;
    handler->next = NULL;
    *end = handler;
    pthread_mutex_unlock(&lock);
    announce_change();
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition,
                                          hsa_signal_value_t compared_with,
                                          hsa_amd_signal_handler function, void *context)
{
    struct handler *handler = allocate_zeroed(_Alignof(struct handler), sizeof *handler);
    *handler = (struct handler){NULL, signal, condition, compared_with, function, context};
    add_handler(handler);
    return HSA_STATUS_SUCCESS;
}

/* The link to the oldest handler whose condition holds, or the list's end. It needs the lock. */
static struct handler **first_due(void)
{
    struct handler **link = &handlers;
    while (*link && !condition_holds((*link)->condition, hsa_signal_load_relaxed((*link)->signal),
                                     (*link)->compared_with))
        link = &(*link)->next;
    return link;
}

void *run_handlers(void *unused)
{
    for (uint64_t seen = 0;;) {
        pthread_mutex_lock(&lock);
        struct handler **link = first_due(), *handler = *link;
        if (handler)
            *link = handler->next;
        handling = handler != NULL;
        pthread_mutex_unlock(&lock);
        pthread_cond_broadcast(&handled);
        if (!handler)
            await_change(&seen, UINT64_MAX);
        else if (handler->function(hsa_signal_load_relaxed(handler->signal), handler->context))
            add_handler(handler);
        else
            free(handler);
    }
}

void await_handlers(void)
{
    struct timespec until = as_timespec(now_ns() + HANDLER_PATIENCE_NS);
    pthread_mutex_lock(&lock);
    for (int late = 0; !late && (handling || *first_due());)
        late = pthread_cond_clockwait(&handled, &lock, CLOCK_MONOTONIC, &until);
    pthread_mutex_unlock(&lock);
}
