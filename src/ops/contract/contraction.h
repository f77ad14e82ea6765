/* A contraction of two tensors, by the route that does the least work.
 *
 * An index that only one operand has, and the result lacks, is summed first. Each other index
 * belongs to the batch, to m, to n or to k. If that leaves no real matrix product, one sweep does
 * the rest. Otherwise GEMM does, and uses a tensor where it lies if the indices of each role merge
 * into one stride, and one of its matrix's two strides is 1. Any other tensor is staged: an operand
 * is copied or summed into the workspace, and C is copied from there.
 *
 * A sweep copies and sums complex numbers part by part, but cannot multiply them. So those always
 * go on to GEMM. */
#pragma once

#include "base/util.h"
#include "ops/contract/equation.h"
#include "ops/contract/sweep.h"
#include "ops/launcher.h"
#include "runtime/queue.h"

enum role { BATCH, M, N, K, ONLY_A, ONLY_B, ROLES };

struct index {
    enum role role;
    int64_t size;
    int64_t given[TENSORS],
        strides[TENSORS]; /* before and after staging; 0 where a tensor lacks it */
};

/* A tensor as GEMM sees it. */
struct matrices {
    int64_t step, stride;
    bool transposed;
};

struct contraction {
    pumice_queue *queue;
    pumice_contract_params params;
    pumice_view views[TENSORS];
    struct index indices[2 * PUMICE_MOST_AXES]; /* of sizes other than 1; by role, slowest first */
    int count;
    int64_t extents[ROLES];
    struct matrices matrices[TENSORS];
    bool is_swept; /* GEMM has no part in it */
    bool summed[2], staged[TENSORS];
    pumice_type staged_types[TENSORS];
    void *offsets[TENSORS], *partial_sums; /* in the workspace */
    struct bump_allocator room;            /* for those */
    pumice_gemm_batch batch;
};

static inline pumice_type type_of(const struct contraction *job, enum tensor tensor)
{
    return tensor == OF_C ? job->params.c_type : job->params.type;
}

/* ---- Checking (check.c) ---- */

/* Imports the parameters and the operands' views. */
pumice_status contraction_read(const pumice_contract_params *given, struct contraction *job,
                               struct equation *equation);

/* These follow it. The first imports C's view. */
pumice_status contraction_check_result(struct contraction *job, const struct equation *equation);
pumice_status contraction_check_options(pumice_contract_params *params);
pumice_status contraction_check_data(const struct contraction *job, enum tensor tensor);

/* ---- Planning (plan.c) ---- */

/* Checks the call, and fills in all of `job` but its queue. */
pumice_status contraction_plan(const pumice_contract_params *given, struct contraction *job);

/* Where GEMM or the last sweep finds a tensor. */
void *contraction_address(const struct contraction *job, enum tensor tensor, const void *workspace);

/* The sweep from a tensor to its twin in the workspace, or `back`. */
void contraction_staging(const struct contraction *job, enum tensor tensor, bool back,
                         void *workspace, struct sweep *sweep);

/* The sweep that takes the place of GEMM. */
void contraction_sweep(const struct contraction *job, void *workspace, struct sweep *sweep);
