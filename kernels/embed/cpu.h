/* What the CPU's loops for embedding bags are given. */
#pragma once

#include "kernels/embed/bags.h"
#include "kernels/embed/codes.h"

enum { CACHE_LINE = 64 };

/* What all the tables of a call share. */
struct bag_call {
    struct bags bags;
    char *output;
    pumice_type output_type;
    bool outgrows_caches; /* the output does, so nothing is gained by keeping it in them */
};

struct cpu_table {
    struct bag_table bag;
    pumice_type type;
    pumice_quantization quantization;
};

/* Whether a table's bags are best written past the caches. They must be whole lines for that. */
static inline bool streams_output(const struct bag_call *call, const struct bag_table *table)
{
    uintptr_t first = (uintptr_t)output_at(call->output, table, 0);
    int64_t bytes = (int64_t)table->columns * float_bytes(call->output_type);
    return call->outgrows_caches &&
           (first | (uintptr_t)table->output_pitch | (uintptr_t)bytes) % CACHE_LINE == 0;
}

/* Computes some rows of one table's output. They are its bags or, without pooling, places in the
 * array of indices, which the caller has checked. */
typedef void bag_task(const struct bag_call *call, const struct cpu_table *table,
                      struct positions rows);

bag_task bag_task_generic, bag_task_avx2, bag_task_avx512;
bag_task bag_task_reference; /* the specification, in src/ops/embed */
