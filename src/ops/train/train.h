/* A backward call, on its way to kernels. kernels/train/args.h has the method. */
#pragma once

#include "kernels/train/args.h"
#include "ops/embed/embed.h"
#include "pumice/train.h"

struct backward {
    pumice_backward_params params;
    pumice_sparse_gradient sparse; /* zeros if there is none */
    int64_t entries; /* indices, or the capacity of a sparse gradient that is applied */
    int32_t widest;
    struct lookup lookup;
};

/* Checks a caller's parameters, fills in their defaults, and starts the lookup. */
pumice_status backward_check(pumice_queue *queue, const pumice_backward_params *given,
                             struct backward *call);

/* Checks what depends on which features share a table, once their rows are numbered. */
pumice_status backward_check_sharing(const struct backward *call);

/* A call with its workspace laid out. */
struct training {
    train_args args;
    struct sorter sorter;
    const struct train_loops *loops; /* on the CPU */
    float *thread_sums;              /* likewise: a row for each thread */
    int threads;
};

static inline bool changes_something(const train_args *args)
{
    return args->optimizer || args->sparse.count;
}

/* The floats from one of the CPU's sums to the next: whole vectors, and whole cache lines. */
static inline int64_t cpu_sum_pitch(const train_args *args)
{
    return ((int64_t)args->widest + 15) / 16 * 16;
}

/* These run once the batch is described. `values` is how many columns a GPU thread may take. */
pumice_status train_on_gpu(const struct launcher *launcher, struct training *training, int values);
host_function train_on_cpu;

/* The specification of the sums and the optimizers. */
extern const struct train_loops train_loops_reference;
