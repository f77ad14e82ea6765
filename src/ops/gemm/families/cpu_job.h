/* GEMM on the CPU: the blocking around the loops in kernels/gemm/cpu/.
 *
 * C is cut into blocks, and a thread does a block by itself, packing its own slices of A and B.
 * That packs more than a shared scheme would, but no thread ever waits for another, and the result
 * does not depend on their number. Blocks that fit the caches, and single rows, are not packed. */
#pragma once

#include "kernels/gemm/cpu/eight_bit.h"
#include "ops/gemm/gemm.h"
#include "ops/move/move.h"

enum {
    MOST_DEPTH = 256, /* of a slice: a panel of A and one of B then fit the first cache */
    PRODUCTS_PER_THREAD = 1 << 18, /* fewer multiplications than this are not worth a thread */
    FEWEST_PACKED_ROWS = 4,        /* with 8 bits; for fewer, widening B once for each costs less */
};

struct job {
    gemm_work work;
    const struct cpu_gemm *loops;
    const struct cpu_widened *widened;   /* NULL unless an operand has 8 bits */
    const struct cpu_integers *integers; /* NULL unless the sums are integers */
    convert_row *convert;
    int64_t real_bytes;
    int threads;
    bool invariant;
    bool by_rows; /* all the products go to multiply_row, and need no room for packing */
    int64_t task_blocks;
    int64_t block_rows, block_columns;
    /* Of each item. Along a size that ends divide there may be too few, and each then does several.
     */
    int64_t blocks_down, blocks_across, blocks;
    int64_t strip_columns; /* a slice of B this wide stays in the second cache */
    /* Each thread's share of the workspace, and where its parts start. */
    char *workspace;
    int64_t b_at, widened_at, accumulators_at, thread_bytes;
};

_Static_assert(sizeof(struct job) <= HOST_ARGUMENT_BYTES, "it fits before the table of groups");

struct block {
    gemm_args args;
    int64_t top, left, rows, columns;
    char *workspace;
    bool by_rows;
    char *accumulators; /* C itself, unless that is in halves */
    int64_t accumulator_stride;
};

static inline struct cpu_operand without_scale(struct gemm_operand operand)
{
    return (struct cpu_operand){operand.data, operand.type, is_k_major(operand), operand.stride};
}

static inline char *c_row(const struct block *block, int64_t row)
{
    const gemm_args *args = &block->args;
    return gemm_array(args->c, args->c_type, (block->top + row) * args->ldc + block->left, false,
                      0);
}

/* ---- Planning (cpu_plan.c) ---- */

const struct cpu_gemm *cpu_loops(pumice_type type, enum isa isa);
struct job cpu_plan(const struct gemm_call *call);
int cpu_threads(const struct gemm_call *call);
int64_t cpu_items_per_task(const struct gemm_call *call);
bool cpu_goes_by_rows(const gemm_args *args, bool invariant);

/* Whether a block of that size is best multiplied with A where it lies. */
bool cpu_goes_unpacked(const gemm_args *args, int64_t rows, int64_t columns);

/* The loop for a slice of such a block, or NULL if B is to be copied into the workspace. */
product_loop *cpu_loop_without_room(const struct cpu_gemm *loops, const gemm_args *args,
                                    int64_t rows, int64_t depth);

/* The length of equal pieces of `total`: at least `pieces` of them, and none much over `longest`.
 */
int64_t piece_length(int64_t total, int64_t pieces, int64_t longest, int64_t multiple);

/* ---- One block (cpu_block.c and cpu_block_8bit.c) ---- */

void cpu_run_block(const struct job *job, struct block *block);
void cpu_run_8bit_block(const struct job *job, const struct block *block);

/* The bytes that the second needs at `widened_at`. */
int64_t cpu_room_for_8bit(const struct job *job);
