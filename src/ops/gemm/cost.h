/* The cost model: how long a kernel is reckoned to take. Only the order of the candidates counts.
 *
 * It looks at the call's shape and not at its strides or addresses, so that a shape always gets the
 * same kernel. A family's cost function takes the usual terms, corrects those in which its kernels
 * differ, and adds them up. bench/gemm_costs/fit.py fits the numbers. */
#pragma once

#include "ops/gemm/shape.h"

struct gemm_call;

/* A kernel's own numbers. */
struct tile_times {
    double k_ns;    /* that a compute unit takes for each k of a tile */
    double tile_ns; /* that it takes for the rest of the tile */
    double wait_ns; /* that it waits for each k, when it has nothing else to do */
};

/* The numbers that all kernels share. A rate is in bytes a nanosecond for each compute unit. */
struct gemm_rates {
    double start_ns;
    double memory_rate, cache_rate;
    double straddling;                         /* extra traffic, if rows start within cache lines */
    double cluster_split_ns, cluster_value_ns; /* cluster split-K: for each split and each value */
    double sum_ns, sum_rate;                   /* split-K through the workspace */
    double repack_ns, repack_rate;
    double unaligned_store_ns; /* for each value of an unaligned C */

    /* Hopper's kernel, whose tiles vary. The first seven are for each k, in halves. */
    double wgmma_ns;                             /* for each 1,024 values of a tile */
    double wgmma_extra_columns;                  /* that reading A costs as much as */
    double wgmma_least_ns, wgmma_column_ns;      /* for a tile too small to keep the cores busy */
    double promotion_ns, promotion_column_ns;    /* the same for fp8 */
    double widening_ns, widening_start_ns;       /* and for 64 rows of 8-bit weights */
    double intake_rate, tma_rate;                /* into an SM, and out of the cache */
    double tma_drag, cluster_traffic, rereading; /* see cost_of() in hopper_tiling.c */
    double multicast_ns, multicast_factor; /* to start such a cluster, and to keep it in step */
    double wgmma_tile_ns, wgmma_value_ns;  /* to store a tile */
    double burst_factor, backlog_factor;   /* and if another follows it */
    double swapped_slow_ns, swapped_slow_value_ns;
};

extern const struct gemm_rates gemm_rates;

/* What a cost function is asked. */
struct cost_query {
    const struct gemm_call *call;
    const struct gemm_shape *shape;
    const struct gemm_rates *rates;
};

struct cost_terms {
    double k_ns;
    double loaded_rows, loaded_columns; /* the lines of A and of B that a tile loads */
    double stored_values;               /* by a tile */
    double split_k_ns;                  /* to add up the splits */
    bool repacks;
};

struct cost_terms usual_terms(struct cost_query query);

/* The longest of three times that overlap, though never perfectly. */
double overlapped(double a, double b, double c);

/* The bytes that the model charges for an element of C. */
int output_bytes(struct cost_query query);

/* The bytes of A, B and C, and the time that the memory takes to move so many. */
double least_bytes(struct cost_query query);
double memory_ns(struct cost_query query, double bytes);

double repack_ns(struct cost_query query);

/* The time of an mma.sync kernel that takes `ns` on a GPU. The CPU's model of one is far slower. */
double tensor_core_ns(struct cost_query query, double ns);

/* What multiplies the traffic for an operand whose stored rows have that many elements. */
double straddling_factor(struct cost_query query, int64_t row_length);

/* In nanoseconds. */
double total_cost(struct cost_query query, struct cost_terms terms);

/* The cost function of a family that has nothing to correct. */
double usual_cost(struct cost_query query);

/* The terms of a kernel that has no tiles to speak of, and streams its operands from memory. */
struct streaming_terms {
    double blocks, resident; /* in all, and on a compute unit at once */
    double block_ns;         /* that a compute unit is busy with a block */
    double wait_ns;          /* that a block waits for memory */
    double bytes;
};

double streaming_cost(struct cost_query query, struct streaming_terms terms);

double cpu_cost(struct cost_query query);
