#include "runtime/budget.h"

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
    MOST_UNMARKED = 16,
    RING_SLACK = MOST_UNMARKED + 8, /* HIP looks two signals ahead, and adds markers of its own */
};

static struct mutex lock;
static atomic_int chosen_budget; /* by pumice_set_signal_budget, or 0 */
static int budget, stream_cost, devices_joined;
static int for_streams; /* promised to the devices that have joined, and added to rings since */
static atomic_int event_limit;
static int64_t used, peak;

pumice_status budget_read(int *events)
{
    *events = chosen_budget;
    if (*events)
        return PUMICE_OK;
    *events = DEFAULT_BUDGET;
    return setting_number("PUMICE_SIGNAL_BUDGET", SMALLEST_BUDGET, LARGEST_BUDGET, events);
}

static pumice_status read_settings(void)
{
    int signals = HIP_SIGNALS_PER_STREAM;
    setting_number("ROC_SIGNAL_POOL_SIZE", 1, DEFAULT_BUDGET, &signals); /* HIP's to refuse */
    stream_cost = signals + HIP_CALLBACK_SIGNALS;
    return budget_read(&budget);
}

static void promise(int signals)
{
    for_streams += signals;
    event_limit = MAX(FEWEST_EVENTS, budget - MAX(budget / 2, for_streams));
}

static void count(int signals)
{
    used += signals;
    peak = MAX(peak, used);
}

pumice_status budget_join(int devices, int *streams)
{
    MUTEX_GUARD(&lock);
    if (!devices_joined)
        TRY(read_settings());
    int share = budget / 2 / stream_cost / devices - OTHER_STREAMS;
    *streams = MAX(1, MIN(share, MOST_STREAMS));
    devices_joined++;
    promise((*streams + OTHER_STREAMS) * stream_cost);
    return PUMICE_OK;
}

void budget_leave(int streams)
{
    MUTEX_GUARD(&lock);
    devices_joined--;
    promise(-(streams + OTHER_STREAMS) * stream_cost);
}

pumice_status pumice_set_signal_budget(int32_t events)
{
    if (events < SMALLEST_BUDGET || events > LARGEST_BUDGET)
        return INVALID("a signal budget of %d: it must be from %d to %d", events, SMALLEST_BUDGET,
                       LARGEST_BUDGET);
    MUTEX_GUARD(&lock);
    if (devices_joined)
        return INVALID("the signal budget cannot change while a GPU queue exists");
    chosen_budget = events;
    peak = used;
    return PUMICE_OK;
}

int budget_event_limit(void)
{
    return event_limit;
}

void budget_count(int streams, int events)
{
    MUTEX_GUARD(&lock);
    count(streams * stream_cost + events);
}

void budget_usage(int64_t *now, int64_t *most)
{
    MUTEX_GUARD(&lock);
    *now = used;
    *most = peak;
}

/* ---- Rings ---- */

bool ring_count(struct signal_ring *ring, int signals)
{
    MUTEX_GUARD(&lock);
    return (ring->unmarked += signals) >= MOST_UNMARKED;
}

static void grow(struct signal_ring *ring, int signals)
{
    ring->growth += signals;
    promise(signals);
    count(signals);
}

int ring_reserve(struct signal_ring *ring, bool may_grow)
{
    MUTEX_GUARD(&lock);
    int signals = ring->unmarked + 1, size = stream_cost - HIP_CALLBACK_SIGNALS + ring->growth;
    int lacking = MAX(0, ring->in_flight + signals + RING_SLACK - size);
    bool room = !lacking || !ring->in_flight || (may_grow && for_streams + lacking <= budget / 2);
    if (!room)
        return 0;
    grow(ring, lacking);
    ring->in_flight += signals;
    ring->unmarked = 0;
    return signals;
}

void ring_release(struct signal_ring *ring, int signals)
{
    MUTEX_GUARD(&lock);
    ring->in_flight -= signals;
}

void ring_close(struct signal_ring *ring)
{
    MUTEX_GUARD(&lock);
    grow(ring, -ring->growth);
    ring->unmarked = 0;
}
