/* The emulated device, as the EMULATED_* variables describe it. */
#pragma once

#include <stdbool.h>

#pragma GCC visibility push(hidden)

enum { MOST_THREADS = 1024, MOST_GROUPS_IN_Y_Z = 65536 };

struct device {
    char name[16], id[48]; /* gfx906, and gfx906:sramecc+:xnack- */
    char generic[24];      /* the generic target whose code it loads, if any */
    int generation, minor; /* 9 to 12, and the digit after it */
    int wave, lds_bytes, units, hip_version;
    bool has_agprs;
    bool unified;        /* gfx90a and later CDNA: VGPRs and AGPRs share one file */
    bool ecc;            /* loads of half a register clear the other half */
    bool flushes_halves; /* matrix and dot instructions take subnormal f16 and bf16 for zero */
    bool fnuz;           /* fp8 has no infinity and no -0, and a bias that is greater by one */
    bool strict, reverse;
    bool banks;         /* whether to count the conflicts in LDS */
    const char *counts; /* the file for instruction counts, or NULL */
    const char *llvm;   /* the path of libLLVM, or NULL */
};

/* NULL if EMULATED_GFX names no chip. */
const struct device *device(void);

/* Whether code for the id, such as gfx90a:xnack+, loads on the device. */
bool device_runs(const char *target_id);

#pragma GCC visibility pop
