/* GEMM kernels, as selection sees them. A family is the host code that a set of kernels shares. */
#pragma once

#include "kernels/gemm/args.h"
#include "ops/checks.h"
#include "pumice/gemm.h"
#include "runtime/queue.h"

enum { WORKSPACE_ALIGNMENT = 256 };

struct gemm_kernel {
    struct kernel_info info;
    const struct gemm_family *family;
    int tile_m, tile_n;
    double speed; /* of one compute unit on full tiles, compared with the device's other kernels */
};

struct gemm_call {
    pumice_queue *queue;
    gemm_work work;            /* a `count` of 0 means that there is nothing to do */
    struct gemm_group *groups; /* on the host, and the call's to free */
    bool tf32;                 /* allowed, and the operands are f32 */
    double products;           /* multiplications in all */
    const struct gemm_kernel *kernel;
    char *workspace; /* the family's part */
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

/* Checks a caller's parameters, and restates them in `call` for the kernels. */
pumice_status gemm_check(const pumice_gemm_params *given, pumice_gemm_params *params,
                         struct gemm_call *call);

/* Sets `call->kernel` to the one called `name` or, given NULL, to the fastest that accepts the
 * product. `plan`, if not NULL, gets the reason. */
pumice_status gemm_select(struct gemm_call *call, const char *name, pumice_plan *plan);

/* ---- What the families share (launch.c) ---- */

/* The tiles that cover every C. */
int64_t gemm_tiles(const struct gemm_call *call);

/* The whole call: the table of groups, the family's kernel, and the sum of the splits. */
int64_t gemm_workspace_bytes(const struct gemm_call *call);
pumice_status gemm_load(const struct gemm_call *call);
pumice_status gemm_enqueue(struct gemm_call *call, char *workspace);

/* As queue_run, with the table of groups after the arguments, so that a graph keeps both. The
 * function finds it again with gemm_find_groups. */
pumice_status gemm_run_on_host(const struct gemm_call *call, const char *name,
                               host_function *function, const void *arguments, size_t bytes);
void gemm_find_groups(gemm_work *work, const void *arguments, size_t bytes);
