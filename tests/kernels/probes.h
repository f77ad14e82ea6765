/* The arguments of the kernels in probes.c. */
#pragma once

#include <stdint.h>

typedef struct {
    void *to;
    const void *from;
    int64_t count;
} probe_args;

/* What each thread of `identify` writes. */
struct identity {
    int32_t block, thread, lane, wave, wave_size;
    int32_t next_lanes_thread; /* by a shuffle */
    int32_t mirror_thread;     /* through shared memory */
    float wave_sum;            /* of the lanes' numbers */
    double wide_sum;           /* of 2^40 more than each, as doubles */
    double integer_sum;        /* of 2^24 more than each, as integers */
};
