/* GEMM kernels, as selection sees them. A family is the host code that a set of kernels shares. */
#pragma once

#include "kernels/gemm/args.h"
#include "ops/checks.h"
#include "pumice/gemm.h"
#include "runtime/queue.h"

struct gemm_kernel {
    struct kernel_info info;
    const struct gemm_family *family;
    int tile_m, tile_n;
    double speed; /* of one compute unit on full tiles, compared with the device's other kernels */
};

struct gemm_call {
    pumice_queue *queue;
    const struct gemm_kernel *kernel;
    gemm_args args;
    void *workspace;
};

/* All but `enqueue` may be NULL. */
struct gemm_family {
    /* Why the kernel cannot do this product, or NULL if it can. */
    const char *(*refusal)(const struct gemm_call *);
    int64_t (*workspace_bytes)(const struct gemm_call *);
    pumice_status (*load)(const struct gemm_call *);
    pumice_status (*enqueue)(const struct gemm_call *); /* with the queue's lock */
};

extern const struct gemm_family hopper_family, amd_family, portable_family, cpu_family,
    reference_family;

/* Checks a caller's parameters, and restates the product for the kernels. */
pumice_status gemm_check(const pumice_gemm_params *given, pumice_gemm_params *params,
                         gemm_args *args);

/* Sets `call->kernel` to the one called `name` or, given NULL, to the fastest that accepts the
 * product. `plan`, if not NULL, gets the reason. */
pumice_status gemm_select(struct gemm_call *call, const char *name, pumice_plan *plan);

/* The tiles that cover C. */
int64_t gemm_tiles(const struct gemm_call *call);
