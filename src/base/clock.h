/* Time, and waiting for something that can only be polled. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* Nanoseconds on the monotonic clock. */
uint64_t clock_now(void);

/* When a timeout that starts now ends. UINT64_MAX, for either, is never. */
uint64_t deadline_after(uint64_t timeout_ns);

/* A deadline as POSIX's timed waits take it. */
struct timespec wall_clock_at(uint64_t deadline);

/* Paces a polling loop: it spins at first, then sleeps for a small share of the time waited so
 * far. So a short wait ends at once, a long one ends at most that share late, and neither needs
 * the driver's blocking mode, which is a flag of the whole process and unreliable on HIP. */
struct backoff {
    uint64_t start, deadline;
};

struct backoff backoff_until(uint64_t deadline);

/* Pauses before the next poll. Returns false, at once, if the deadline has passed. */
bool backoff_pause(const struct backoff *backoff);

/* Tells the core that this is a spin loop. */
static inline void spin_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
