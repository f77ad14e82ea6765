/* One block of a product of f64, f32 or halves, which are widened to f32 on the way in. */
#include "base/util.h"
#include "ops/gemm/families/cpu_job.h"

/* The part of an operand that starts at `line` and `k`, in the type that the loops want. If
 * it must be widened, that is into `room`. */
static struct cpu_operand slice_of(const struct job *job, const struct block *block, void *room,
                                   struct gemm_operand operand, int64_t line, int64_t lines,
                                   int64_t k, int64_t depth)
{
    int64_t bytes = pumice_type_bytes(operand.type);
    const char *start = (const char *)operand.data + operand_offset(operand, line, k) * bytes;
    if (!is_half(operand.type) || block->by_rows)
        return (struct cpu_operand){start, operand.type, is_k_major(operand), operand.stride};
    float *widened = room;
    int64_t rows = is_k_major(operand) ? lines : depth,
            columns = is_k_major(operand) ? depth : lines;
    int64_t together = operand.stride == columns ? rows : 1;
    for (int64_t row = 0; row < rows; row += together)
        job->convert(widened + row * columns, PUMICE_F32, start + row * operand.stride * bytes,
                     operand.type, together * columns);
    return (struct cpu_operand){widened, PUMICE_F32, is_k_major(operand), columns};
}

/* Adds one slice's products to the block. The first slice applies beta, even if it is empty. */
static void add_slice(const struct job *job, const struct block *block, int64_t k, int64_t depth)
{
    const gemm_args *args = &block->args;
    char *a = block->workspace, *b = a + job->b_at, *widened = a + job->widened_at;
    bool has_room = !is_half(args->a.type) || block->columns <= job->strip_columns;
    if (block->by_rows || (has_room && cpu_goes_unpacked(args, block->rows, block->columns))) {
        struct cpu_product product = {
            block->rows,
            block->columns,
            depth,
            slice_of(job, block, a, args->a, block->top, block->rows, k, depth),
            slice_of(job, block, widened, args->b, block->left, block->columns, k, depth),
            block->accumulators,
            block->accumulator_stride,
            args->alpha,
            k ? 1 : args->beta};
        product_loop *loop = block->by_rows
                                 ? job->loops->multiply_row
                                 : cpu_loop_without_room(job->loops, args, block->rows, depth);
        if (loop)
            loop(&product);
        else
            job->loops->multiply_copied(&product, b);
        return;
    }
    if (depth)
        job->loops->pack_a(
            a, slice_of(job, block, widened, args->a, block->top, block->rows, k, depth),
            block->rows, depth);
    for (int64_t column = 0; column < block->columns; column += job->strip_columns) {
        int64_t columns = MIN(job->strip_columns, block->columns - column);
        if (depth)
            job->loops->pack_b(
                b, slice_of(job, block, widened, args->b, block->left + column, columns, k, depth),
                columns, depth);
        job->loops->multiply(&(struct packed_product){
            block->rows, columns, depth, a, b, block->accumulators + column * job->real_bytes,
            block->accumulator_stride, args->alpha, k ? 1 : args->beta});
    }
}

static char *accumulator_row(const struct job *job, const struct block *block, int64_t row)
{
    return block->accumulators + row * block->accumulator_stride * job->real_bytes;
}

/* The block's part of the bias, in the type of the accumulators. */
static const char *bias_of(const struct job *job, const struct block *block)
{
    const gemm_args *args = &block->args;
    if (!args->bias)
        return NULL;
    const char *bias = (const char *)args->bias + (args->bias_by_row ? block->top : block->left) *
                                                      pumice_type_bytes(args->c_type);
    if (!is_half(args->c_type))
        return bias;
    char *widened = block->workspace + job->widened_at;
    job->convert(widened, PUMICE_F32, bias, args->c_type,
                 args->bias_by_row ? block->rows : block->columns);
    return widened;
}

static void finish_block(const struct job *job, const struct block *block)
{
    const gemm_args *args = &block->args;
    const char *bias = bias_of(job, block);
    for (int64_t row = 0; row < block->rows; row++) {
        char *accumulators = accumulator_row(job, block, row);
        if (bias || args->activation)
            job->loops->finish_row(accumulators, block->columns,
                                   bias && args->bias_by_row ? bias + row * job->real_bytes : bias,
                                   args->bias_by_row, args->activation);
        if (is_half(args->c_type))
            job->convert(c_row(block, row), args->c_type, accumulators, PUMICE_F32, block->columns);
    }
}

void cpu_run_block(const struct job *job, struct block *block)
{
    const gemm_args *args = &block->args;
    block->by_rows = job->by_rows || cpu_goes_by_rows(args, job->invariant);
    bool halves = is_half(args->c_type);
    block->accumulators = halves ? block->workspace + job->accumulators_at : c_row(block, 0);
    block->accumulator_stride = halves ? job->block_columns : args->ldc;

    for (int64_t row = 0; row < block->rows && halves && args->beta != 0; row++)
        job->convert(accumulator_row(job, block, row), PUMICE_F32, c_row(block, row), args->c_type,
                     block->columns);
    int64_t depth = args->k > MOST_DEPTH ? piece_length(args->k, 1, MOST_DEPTH, 1) : MOST_DEPTH;
    if (block->by_rows && is_k_major(args->b))
        depth = MAX(args->k, 1);
    for (int64_t k = 0; k == 0 || k < args->k; k += depth)
        add_slice(job, block, k, MIN(depth, args->k - k));
    if (halves || args->bias || args->activation)
        finish_block(job, block);
}
