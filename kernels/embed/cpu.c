/* Embedding bags on the CPU. Compiled once for each vector extension.
 *
 * A task is a run of one table's bags. A bag's sums stay in registers, a strip of columns at a
 * time. The time goes in waiting for memory, so the rows of later entries are prefetched, across
 * the ends of bags. */
#include "kernels/embed/args.h"
#include "kernels/simd/simd.h"

#ifndef PREFETCH_BYTES
#define PREFETCH_BYTES 4096
#endif

enum { WIDEST_STRIP = 16 /* vectors */, CACHE_LINE = 64, MOST_ROWS_AHEAD = 32 };

struct task {
    const bag_args *args;
    struct bag_table table;
    int64_t rows_ahead;
};

struct strip {
    int64_t column;
    int vectors;
    int lanes; /* of a lone vector at the end of the row; otherwise LANES */
};

/* A prefetch cannot fault, so its index needs no check. */
SIMD_INLINE void prefetch_strip(uintptr_t start, int bytes)
{
    SIMD_UNROLL
    for (int at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch((const void *)(start + (uintptr_t)at));
    __builtin_prefetch((const void *)(start + (uintptr_t)bytes - 1));
}

SIMD_INLINE void store_strip_as(char *row, int64_t column, struct strip strip, pumice_type type,
                                const floats *values)
{
    int64_t bytes = pumice_type_bytes(type);
    if (strip.vectors == 1 && strip.lanes < LANES) {
        store_some(row + column * bytes, type, values[0], strip.lanes);
        return;
    }
    SIMD_UNROLL
    for (int64_t v = 0; v < strip.vectors; v++)
        store_floats(row + (column + v * LANES) * bytes, type, values[v]);
}

SIMD_INLINE void store_strip(const struct task *task, int64_t row, struct strip strip,
                             const floats *values)
{
    char *start = task->args->output + row * task->args->output_pitch;
    int64_t column = task->table.output_column + strip.column;
    switch (task->args->output_type) {
    case PUMICE_F16:  store_strip_as(start, column, strip, PUMICE_F16, values); break;
    case PUMICE_BF16: store_strip_as(start, column, strip, PUMICE_BF16, values); break;
    default:          store_strip_as(start, column, strip, PUMICE_F32, values); break;
    }
}

/* Pools one strip of a bag into an output row, and says whether it used every entry. With
 * `maximum`, a bag of one entry is copied exactly, which serves for no pooling too. */
SIMD_INLINE bool pool_strip(const struct task *task, struct positions bag, int64_t output_row,
                            struct strip strip, pumice_type type, bool maximum)
{
    const bag_args *args = task->args;
    const struct bag_table *table = &task->table;
    int64_t bytes = pumice_type_bytes(type), used = 0;
    const char *first_row = table->data + strip.column * bytes;
    floats values[WIDEST_STRIP];
    SIMD_UNROLL
    for (int v = 0; v < strip.vectors; v++)
        values[v] = (floats){0};

    for (int64_t at = bag.begin; at < bag.end; at++) {
        if (at + task->rows_ahead < args->index_count)
            prefetch_strip((uintptr_t)first_row + (uintptr_t)index_at(args, at + task->rows_ahead) *
                                                      (uintptr_t)table->row_pitch,
                           strip.vectors * LANES * (int)bytes);
        int64_t index = index_at(args, at);
        if (__builtin_expect(!is_row(table, index) || is_padding(table, index), 0))
            continue;
        const char *row = first_row + index * table->row_pitch;
        float weight = args->weights ? args->weights[at] : 1;
        SIMD_UNROLL
        for (int64_t v = 0; v < strip.vectors; v++) {
            floats next = strip.vectors == 1 && strip.lanes < LANES
                              ? load_some(row, type, strip.lanes)
                              : load_floats(row + v * LANES * bytes, type);
            if (maximum)
                values[v] = used ? greater_of(next, values[v]) : next;
            else
                values[v] += next * weight;
        }
        used++;
    }

    if (args->mode == BAG_MEAN && used > 1) {
        SIMD_UNROLL
        for (int v = 0; v < strip.vectors; v++)
            values[v] /= (float)used;
    }
    store_strip(task, output_row, strip, values);
    return used == bag.end - bag.begin;
}

/* Covers the row with the widest strips that fit, each a constant, so that it unrolls. */
SIMD_INLINE void pool_bag(const struct task *task, struct positions bag, int64_t output_row,
                          pumice_type type, bool maximum)
{
    bool whole = true;
    int64_t column = 0, columns = task->table.columns;
    for (; columns - column >= (int64_t)WIDEST_STRIP * LANES; column += (int64_t)WIDEST_STRIP * LANES)
        whole = pool_strip(task, bag, output_row, (struct strip){column, WIDEST_STRIP, LANES}, type, maximum);
#define STRIP_OF(vectors)                                                                          \
    if (columns - column >= (int64_t)(vectors) * LANES) {                                          \
        whole = pool_strip(task, bag, output_row, (struct strip){column, vectors, LANES}, type, maximum); \
        column += (int64_t)(vectors) * LANES;                                                      \
    }
    STRIP_OF(8)
    STRIP_OF(4)
    STRIP_OF(2)
#undef STRIP_OF
    for (; column < columns; column += LANES) {
        int lanes = columns - column < LANES ? (int)(columns - column) : LANES;
        whole = pool_strip(task, bag, output_row, (struct strip){column, 1, lanes}, type, maximum);
    }
    if (!whole)
        report_bad_index(task->args, &task->table, bag);
}

/* Runs part `part` of `parts` of a table's bags or, without pooling, of its indices. */
SIMD_INLINE void pool_part(const struct task *task, int64_t part, int64_t parts, pumice_type type,
                           bool maximum)
{
    const bag_args *args = task->args;
    bool gather = maximum && args->mode == BAG_GATHER;
    struct positions rows = gather ? find_bags(args, &task->table, 0, args->batch, part == 0)
                                   : (struct positions){0, args->batch};
    int64_t share = (rows.end - rows.begin + parts - 1) / parts, first = rows.begin + part * share;
    for (int64_t row = first; row < first + share && row < rows.end; row++) {
        struct positions bag = gather ? (struct positions){row, row + 1}
                                      : find_bags(args, &task->table, row, 1, true);
        pool_bag(task, bag, row, type, maximum);
    }
}

SIMD_INLINE void pool_part_of(const struct task *task, int64_t part, int64_t parts, pumice_type type)
{
    if (task->args->mode == BAG_MAX || task->args->mode == BAG_GATHER)
        pool_part(task, part, parts, type, true);
    else
        pool_part(task, part, parts, type, false);
}

/* Defines bag_task_generic, bag_task_avx2 or bag_task_avx512. */
void FOR_THIS_ISA(bag_task)(const bag_args *args, int64_t block)
{
    int slot = table_of_block(args, block);
    struct task task = {args, args->tables[slot]};
    int64_t rows_ahead = 2 + PREFETCH_BYTES / ((int64_t)task.table.columns * pumice_type_bytes(args->table_type));
    task.rows_ahead = rows_ahead < MOST_ROWS_AHEAD ? rows_ahead : MOST_ROWS_AHEAD;

    int64_t part = block - task.table.first_block, parts = blocks_of_table(args, slot);
    switch (args->table_type) {
    case PUMICE_F16:  pool_part_of(&task, part, parts, PUMICE_F16); break;
    case PUMICE_BF16: pool_part_of(&task, part, parts, PUMICE_BF16); break;
    default:          pool_part_of(&task, part, parts, PUMICE_F32); break;
    }
}
