/* One block of a product with an operand of 8 bits. Its sums stay in the workspace until the end,
 * when the scales of their rows and columns are applied. */
#include <string.h>

#include "base/util.h"
#include "ops/gemm/families/cpu_job.h"

enum {
    ROW_DEPTH = 4096, /* of a row's slice, which then stays in the first-level cache */
    ROW_LINES = 16,   /* so many of B's lines stay in the second, for the next row */
};

static struct slice slice_of(struct gemm_operand operand, int64_t line, int64_t lines, int64_t k,
                             int64_t depth)
{
    struct slice slice = {without_scale(operand), operand.scale, line, k, lines, depth};
    slice.values.data =
        gemm_array(operand.data, operand.type, operand_offset(operand, line, k), false, 0);
    return slice;
}

static float *sums_of(const struct job *job, const struct block *block, int64_t row)
{
    return (float *)(block->workspace + job->accumulators_at) + row * job->block_columns;
}

/* ---- A few rows, for which B is not packed ---- */

/* Gives a row's slice as the loops want it. If it is MN-major it is gathered first, into `room`. */
static void make_row(const struct job *job, void *row, char *room, struct slice slice)
{
    if (!slice.values.k_major) {
        size_t bytes = (size_t)pumice_type_bytes(slice.values.type);
        for (size_t k = 0; k < (size_t)slice.depth; k++)
            memcpy(room + k * bytes,
                   (const char *)slice.values.data + k * (size_t)slice.values.stride * bytes,
                   bytes);
        slice.values.data = room, slice.values.k_major = true;
    }
    (job->integers ? job->integers->words_of_row : job->widened->widen)(row, 0, &slice);
}

static void add_rows(const struct job *job, const struct block *block, int64_t k, int64_t depth)
{
    const gemm_args *args = &block->args;
    float *rows = (float *)(block->workspace + job->widened_at);
    int64_t stride = round_up(depth, WORD_PADDING);
    for (int64_t row = 0; row < block->rows; row++)
        make_row(job, rows + row * stride, (char *)(rows + block->rows * stride),
                 slice_of(args->a, block->top + row, 1, k, depth));
    row_loop *add_row = job->integers ? job->integers->add_row : job->widened->add_row;
    int64_t lines = block->rows > 1 ? ROW_LINES : block->columns;
    for (int64_t column = 0; column < block->columns; column += lines) {
        struct slice b =
            slice_of(args->b, block->left + column, MIN(lines, block->columns - column), k, depth);
        for (int64_t row = 0; row < block->rows; row++)
            add_row(sums_of(job, block, row) + column, rows + row * stride, &b);
    }
}

/* ---- Packed ---- */

static int word_depth(const struct job *job)
{
    return job->integers ? job->integers->word_depth : 1;
}

/* A few lines at a time, so that their words are still in a cache when they are packed. */
static void pack(const struct job *job, const struct block *block, bool is_a, int64_t line,
                 int64_t lines, int64_t k, int64_t depth)
{
    struct gemm_operand operand = is_a ? block->args.a : block->args.b;
    word_maker *make_words = !job->integers ? job->widened->widen
                             : is_a         ? job->integers->words_of_a
                                            : job->integers->words_of_b;
    int64_t panel = is_a ? job->loops->panel_rows : job->loops->panel_columns;
    int64_t piece = is_k_major(operand) ? panel : MOST_SLICE_LINES;
    int64_t words = divide_up(depth, word_depth(job));
    int64_t stride = is_k_major(operand) ? round_up(words, WORD_PADDING) : MOST_SLICE_LINES;
    char *room = block->workspace + job->widened_at;
    float *panels = (float *)(block->workspace + (is_a ? 0 : job->b_at));
    for (int64_t done = 0; done < lines; done += piece) {
        struct slice slice = slice_of(operand, line + done, MIN(piece, lines - done), k, depth);
        make_words(room, stride, &slice);
        (is_a ? job->loops->pack_a : job->loops->pack_b)(
            panels + done * words,
            (struct cpu_operand){room, PUMICE_F32, is_k_major(operand), stride}, slice.lines,
            words);
    }
}

/* The sums have room for whole tiles. */
static void add_packed(const struct job *job, const struct block *block, int64_t k, int64_t depth)
{
    const struct cpu_gemm *loops = job->loops;
    pack(job, block, true, block->top, block->rows, k, depth);
    for (int64_t column = 0; column < block->columns; column += job->strip_columns) {
        int64_t columns = MIN(job->strip_columns, block->columns - column);
        pack(job, block, false, block->left + column, columns, k, depth);
        (job->integers ? job->integers->multiply : loops->multiply)(&(struct packed_product){
            round_up(block->rows, loops->panel_rows), round_up(columns, loops->panel_columns),
            divide_up(depth, word_depth(job)), block->workspace, block->workspace + job->b_at,
            sums_of(job, block, 0) + column, job->block_columns, 1, k > 0});
    }
}

/* ---- The epilogue ---- */

/* From C's type to that of the sums or back. int32 is kept in the bits of floats. */
static void convert(const struct job *job, void *to, pumice_type to_type, const void *from,
                    pumice_type from_type, int64_t count)
{
    if (is_half(to_type) || is_half(from_type))
        job->convert(to, to_type, from, from_type, count);
    else
        memcpy(to, from, (size_t)count * sizeof(float));
}

static void load_bias(const struct job *job, const struct block *block, float *bias, int64_t row)
{
    const gemm_args *args = &block->args;
    int64_t first = args->bias_by_row ? block->top + row : block->left;
    convert(job, bias, PUMICE_F32, gemm_array(args->bias, args->c_type, first, false, 0),
            args->c_type, args->bias_by_row ? 1 : block->columns);
    for (int64_t i = 1; i < block->columns && args->bias_by_row; i++)
        bias[i] = bias[0];
}

static void finish_block(const struct job *job, const struct block *block)
{
    const gemm_args *args = &block->args;
    int64_t count = block->columns;
    float *old = (float *)(block->workspace + job->widened_at), *bias = old + count;
    float *factors = bias + count, *room = factors + count;
    for (int64_t i = 0; i < count && has_line_scales(args); i++)
        factors[i] = line_factor(args->b.scale, block->left + i);
    for (int64_t row = 0; row < block->rows; row++) {
        float *sums = sums_of(job, block, row);
        if (args->beta != 0)
            convert(job, old, PUMICE_F32, c_row(block, row), args->c_type, count);
        if (args->bias && (row == 0 || args->bias_by_row))
            load_bias(job, block, bias, row);
        job->widened->finish_row(args, sums,
                                 (struct row_terms){count, old, bias, factors,
                                                    line_factor(args->a.scale, block->top + row),
                                                    room});
        convert(job, c_row(block, row), args->c_type, sums, PUMICE_F32, count);
    }
}

int64_t cpu_room_for_8bit(const struct job *job)
{
    _Static_assert((FEWEST_PACKED_ROWS + 1) * ROW_DEPTH <= MOST_SLICE_LINES * MOST_DEPTH,
                   "the rows fit where a slice's words do");
    int64_t words = MOST_SLICE_LINES * round_up(MIN(job->work.first.k, MOST_DEPTH), WORD_PADDING);
    return MAX(words, 4 * job->block_columns) * (int64_t)sizeof(float);
}

void cpu_run_8bit_block(const struct job *job, const struct block *block)
{
    const gemm_args *args = &block->args;
    bool by_rows = (job->integers || !job->invariant) && /* floats are summed in another order */
                   block->rows < (is_k_major(args->b) ? FEWEST_PACKED_ROWS : 2);
    if (by_rows || !args->k)
        memset(sums_of(job, block, 0), 0,
               (size_t)(block->rows * job->block_columns) * sizeof(float));
    int64_t depth = by_rows ? ROW_DEPTH : MOST_DEPTH * word_depth(job);
    for (int64_t k = 0; k < args->k; k += depth)
        (by_rows ? add_rows : add_packed)(job, block, k, MIN(depth, args->k - k));
    finish_block(job, block);
}
