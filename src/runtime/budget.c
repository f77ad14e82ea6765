#include "runtime/budget.h"

#include <stdatomic.h>

#include "base/mutex.h"
#include "base/settings.h"
#include "base/util.h"
#include "pumice/queue.h"
#include "runtime/streams.h"

enum {
    DEFAULT_BUDGET = 4094,
    SMALLEST_BUDGET = 512,
    LARGEST_BUDGET = 1 << 24,
    FEWEST_EVENTS = 16,
    HIP_SIGNALS_PER_STREAM = 64, /* unless $ROC_SIGNAL_POOL_SIZE says otherwise */
    HIP_CALLBACK_SIGNALS = 5,    /* for each stream, from ROCm 6.4 */
    OTHER_STREAMS = 3, /* on each device: the default one, the service stream, a capture's */
};

static struct mutex lock;
static int chosen_budget; /* by pumice_set_signal_budget, or 0 */
static int budget, stream_cost, devices_joined, streams_promised;
static atomic_int event_limit;
static int64_t used, peak;

static pumice_status read_settings(void)
{
    budget = chosen_budget ? chosen_budget : DEFAULT_BUDGET;
    if (!chosen_budget)
        TRY(setting_number("PUMICE_SIGNAL_BUDGET", SMALLEST_BUDGET, LARGEST_BUDGET, &budget));
    int signals = HIP_SIGNALS_PER_STREAM;
    setting_number("ROC_SIGNAL_POOL_SIZE", 1, DEFAULT_BUDGET, &signals); /* HIP's to refuse */
    stream_cost = signals + HIP_CALLBACK_SIGNALS;
    return PUMICE_OK;
}

static void promise_streams(int streams)
{
    streams_promised += streams;
    event_limit = MAX(FEWEST_EVENTS, budget - MAX(budget / 2, streams_promised * stream_cost));
}

pumice_status budget_join(int devices, int *streams)
{
    mutex_lock(&lock);
    pumice_status status = devices_joined ? PUMICE_OK : read_settings();
    if (status == PUMICE_OK) {
        int share = budget / 2 / stream_cost / devices - OTHER_STREAMS;
        *streams = MAX(1, MIN(share, MOST_STREAMS));
        devices_joined++;
        promise_streams(*streams + OTHER_STREAMS);
    }
    mutex_unlock(&lock);
    return status;
}

void budget_leave(int streams)
{
    mutex_lock(&lock);
    devices_joined--;
    promise_streams(-(streams + OTHER_STREAMS));
    mutex_unlock(&lock);
}

pumice_status pumice_set_signal_budget(int32_t events)
{
    if (events < SMALLEST_BUDGET || events > LARGEST_BUDGET)
        return INVALID("a signal budget of %d: it must be from %d to %d", events, SMALLEST_BUDGET,
                       LARGEST_BUDGET);
    mutex_lock(&lock);
    bool in_use = devices_joined > 0;
    if (!in_use) {
        chosen_budget = events;
        peak = used;
    }
    mutex_unlock(&lock);
    return in_use ? INVALID("the signal budget cannot change while a GPU queue exists") : PUMICE_OK;
}

int budget_event_limit(void)
{
    return event_limit;
}

void budget_count(int streams, int events)
{
    mutex_lock(&lock);
    used += streams * stream_cost + events;
    peak = MAX(peak, used);
    mutex_unlock(&lock);
}

void budget_usage(int64_t *now, int64_t *most)
{
    mutex_lock(&lock);
    *now = used;
    *most = peak;
    mutex_unlock(&lock);
}
