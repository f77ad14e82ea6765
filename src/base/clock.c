#include "base/clock.h"

#include <sys/prctl.h>

#include "base/util.h"

enum {
    SECOND_NS = 1000000000,
    SPIN_NS = 100000,
    SHORTEST_SLEEP_NS = 40000,
    LONGEST_SLEEP_NS = 40000000,
    SLEEP_DIVISOR = 22, /* a sleep is 4.5% of the time waited */
    TIGHT_SLACK_NS = 1000,
    TIGHT_SLEEP_NS = 200000, /* below this, Linux's usual 50 us of timer slack would matter */
};

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

static struct timespec as_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / SECOND_NS), .tv_nsec = (long)(ns % SECOND_NS)};
}

uint64_t clock_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t deadline_after(uint64_t timeout_ns)
{
    return timeout_ns > INT64_MAX ? UINT64_MAX : clock_now() + timeout_ns;
}

struct timespec wall_clock_at(uint64_t deadline)
{
    uint64_t now = clock_now();
    return as_timespec(read_clock(CLOCK_REALTIME) + (deadline > now ? deadline - now : 0));
}

struct backoff backoff_until(uint64_t deadline)
{
    return (struct backoff){.start = clock_now(), .deadline = deadline};
}

static void sleep_for(uint64_t ns)
{
    int slack = ns < TIGHT_SLEEP_NS ? prctl(PR_GET_TIMERSLACK) : 0;
    if (slack > TIGHT_SLACK_NS)
        prctl(PR_SET_TIMERSLACK, (unsigned long)TIGHT_SLACK_NS);
    struct timespec length = as_timespec(ns);
    nanosleep(&length, NULL); /* a signal only brings the next poll forward */
    if (slack > TIGHT_SLACK_NS)
        prctl(PR_SET_TIMERSLACK, (unsigned long)slack);
}

bool backoff_pause(const struct backoff *backoff)
{
    uint64_t now = clock_now();
    if (now >= backoff->deadline)
        return false;
    uint64_t waited = now - backoff->start;
    if (waited < SPIN_NS) {
        spin_pause();
        return true;
    }
    uint64_t length = MIN(SHORTEST_SLEEP_NS + waited / SLEEP_DIVISOR, LONGEST_SLEEP_NS);
    sleep_for(MIN(length, backoff->deadline - now));
    return true;
}
