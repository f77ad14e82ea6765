/* A backward call, on its way to kernels. kernels/train/args.h has the method. Like the forward
 * pass (ops/embed/lookup.h), it imports its arguments, makes a plan, and executes that. */
#pragma once

#include "kernels/train/args.h"
#include "kernels/train/norm.h"
#include "ops/embed/plan.h"
#include "ops/sort/sort.h"
#include "pumice/train.h"

struct backward {
    pumice_backward_params params;
    pumice_sparse_gradient sparse_in, sparse_out; /* each is zeros if there is none */
    int64_t entries; /* indices, or the capacity of a sparse gradient that is read */
    int32_t widest;  /* of the tables, in columns */
    struct lookup lookup;
};

/* Whether the gradient comes from `sparse`, and not from the output's. */
static inline bool reads_sparse(const pumice_backward_params *params)
{
    return params->sparse && (params->optimizer || params->coalesced);
}

static inline struct sparse sparse_of(const pumice_sparse_gradient *sparse)
{
    return (struct sparse){sparse->count,  sparse->tables,   sparse->rows,
                           sparse->values, sparse->capacity, sparse->stride};
}

/* As lookup_import and lookup_locate. */
pumice_status backward_import(pumice_queue *queue, const pumice_backward_params *given,
                              struct backward *call);
pumice_status backward_locate(struct backward *call, bool dry_run);

/* A call with its workspace laid out. */
struct training {
    train_args args;
    struct sorter sorter;
    const struct train_loops *loops; /* on the CPU */
    float *thread_sums;              /* likewise: a row for each thread */
    int threads;
    norm_args norm; /* zeros unless it is asked for */
};

static inline bool changes_something(const train_args *args)
{
    return args->optimizer || args->sparse_out.count;
}

/* The floats from one of the CPU's sums to the next: whole vectors, and whole cache lines. */
static inline int64_t cpu_sum_pitch(const train_args *args)
{
    return ((int64_t)args->widest + 15) / 16 * 16;
}

/* Lays out what only a GPU needs, and divides its work. */
void lay_out_for_gpu(const struct backward *call, const struct batch_plan *batch,
                     struct bump_allocator *allocator, struct training *training);

/* These run once the batch is described. `values` is how many columns a GPU thread may take. */
pumice_status train_on_gpu(const struct launcher *launcher, struct training *training, int values);
host_function train_on_cpu;

/* spread.c: all of a call with `entry_per_index`. The first needs the queue's lock. */
pumice_status spread_gradient(const struct launcher *launcher, const struct backward *call,
                              struct workspace workspace);
pumice_status spread_plan(const struct backward *call, pumice_plan *plan);

/* norm.c: it runs last. */
norm_args norm_lay_out(const train_args *args, float *norm, struct bump_allocator *allocator);
pumice_status find_norm(const struct launcher *launcher, bool on_cpu, const norm_args *args);

/* The specification of the sums and the optimizers. */
extern const struct train_loops train_loops_reference;
