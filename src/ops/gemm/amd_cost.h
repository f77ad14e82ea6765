/* The cost model on AMD's chips. No card has been timed, so it is arithmetic on the chips' figures
 * and on the kernels' counts of instructions. */
#pragma once

#include "ops/gemm/cost.h"
#include "runtime/device.h"

/* A compute unit of one family of chips. */
struct amd_unit {
    const char *family; /* as base/targets.c names it */
    double gigahertz;
    double memory_rate;     /* its share of the chip's, in bytes a nanosecond */
    int lds_rate;           /* bytes read in a cycle */
    int f32_rate, f64_rate; /* multiply-adds in a cycle, by vector instructions */
    int matrix_rates[32];   /* and by matrix instructions, for each type that they take */
    int chiplet_units;      /* the units that share an L2 cache, if not all */
};

/* NULL if the device is not AMD's. */
const struct amd_unit *amd_unit_of(const pumice_device *device);

/* gemm_rates, with the chip's own figures in their place if it is AMD's. */
struct gemm_rates gemm_rates_of(const pumice_device *device);

/* What a block does for each k of its tile. */
struct amd_loop {
    double cycles;    /* for which it keeps a unit's arithmetic busy */
    double lds_bytes; /* that it reads and writes */
    int depth;        /* the k that it has in flight from global memory */
    bool waits;       /* for those loads before it does anything else */
};

/* In nanoseconds. The call's device must be AMD's. */
double amd_cost(struct cost_query query, struct amd_loop loop);
