/* GEMM kernels, as selection sees them. A family is the host code that a set of kernels shares. */
#pragma once

#include "kernels/gemm/args.h"
#include "ops/checks.h"
#include "ops/gemm/shape.h"
#include "ops/launcher.h"
#include "pumice/gemm.h"

struct gemm_kernel {
    struct kernel_info info;
    const struct gemm_family *family;
    int tile_m, tile_n;
    /* What a compute unit takes for each k of a tile, and for the rest of the tile; and what it
     * waits for each k when it has nothing else to do. */
    double k_ns, tile_ns, wait_ns;
};

struct gemm_call {
    pumice_queue *queue;
    gemm_work work;            /* a `count` of 0 means that there is nothing to do */
    struct gemm_group *groups; /* on the host, and the call's to free */
    bool tf32;                 /* allowed, and the operands are f32 */
    bool avoids_flush;         /* subnormal halves must count, on a chip that can flush them */
    double outputs, products;  /* elements of C, and multiplications, in all */
    const struct gemm_kernel *kernel;
    char *workspace; /* the family's part */
};

/* All but `enqueue` may be NULL. */
struct gemm_family {
    /* Why the kernel cannot do this product, or NULL if it can. */
    const char *(*refusal)(const struct gemm_call *);
    bool (*gathers)(const struct gemm_call *); /* whether it adds up its splits itself */
    int64_t (*workspace_bytes)(const struct gemm_call *);
    pumice_status (*load)(const struct gemm_call *);
    pumice_status (*enqueue)(const struct gemm_call *); /* with the queue's lock */
    int resident; /* about how many blocks a compute unit runs at once */
    enum family modules;
};

extern const struct gemm_family hopper_family, mma_family, dmma_family, tf32_family, mfma_family,
    mfma32_family, wmma_family, skinny_family, portable_family, cpu_family, reference_family;

pumice_status gemm_check_types(pumice_type type, pumice_type c_type);

/* Checks a caller's parameters, and restates them in `call` for the kernels. */
pumice_status gemm_check(const pumice_gemm_params *given, pumice_gemm_params *params,
                         struct gemm_call *call);

struct kernel_list gemm_kernels(void);

/* The nanoseconds that the call is reckoned to take, with its kernel and splits. */
double gemm_cost(const struct gemm_call *call, const struct gemm_shape *shape);

/* ---- What the families share (launch.c) ---- */

/* The tiles that cover every C. */
int64_t gemm_tiles(const struct gemm_call *call);

/* The whole call: the table of groups, the family's kernel, and the sum of the splits. */
int64_t gemm_workspace_bytes(const struct gemm_call *call);
pumice_status gemm_load(const struct gemm_call *call);
pumice_status gemm_enqueue(struct gemm_call *call, char *workspace);

/* Launches any of GEMM's kernels. They are all written to start early where the chip can. */
pumice_status gemm_launch(pumice_queue *queue, const pumice_kernel *kernel, struct launch launch);

/* As queue_run, with the table of groups after the arguments, so that a graph keeps both. The
 * function finds it again with gemm_find_groups. */
pumice_status gemm_run_on_host(const struct gemm_call *call, const char *name,
                               host_function *function, const void *arguments, size_t bytes);
void gemm_find_groups(gemm_work *work, const void *arguments, size_t bytes);

/* ---- Operands that are not aligned to 16 bytes (repack.c) ---- */

bool repack_is_worthwhile(const gemm_work *work);

/* The room for aligned copies of A and B, as far as they need them. */
int64_t repack_bytes(const struct gemm_call *call);
pumice_status repack_load(const struct gemm_call *call);

/* Makes those copies in the family's workspace, and points `work` at them. */
pumice_status repack(const struct gemm_call *call, gemm_work *work);

/* Whether a Hopper kernel would share its loads of B between two blocks. */
bool hopper_stacks(const struct gemm_call *call);
