/* Embedding bags on the CPU. Compiled once for each vector extension.
 *
 * A task is a run of one table's bags. It goes through them once for each strip of columns, with a
 * bag's sums in registers. The time goes in waiting for memory, so the rows of later entries are
 * prefetched, across the ends of bags. */
#include "kernels/embed/args.h"
#include "kernels/simd/simd.h"

enum {
    /* In vectors. With AVX2 some sums spill, which costs less than a second pass over the rows. */
    WIDEST_STRIP = LANES > 4 ? 256 / LANES : 2,
    CACHE_LINE = 64,
    ROWS_AHEAD = 16,
    ENTRIES_IN_A_RUN = 16,
};

struct task {
    const bag_args *args;
    const struct bag_table *table;
    struct positions rows; /* of the output: bags or, without pooling, indices */
};

/* All but `column` and `lanes` are constants, so each kind of strip gets its own loop. */
struct strip {
    pumice_type type;
    /* PLAIN is a sum with no weights, no padding and 32- or 64-bit offsets like its indices.
     * GREATEST copies a bag of one entry exactly, and so serves for no pooling too. */
    enum { PLAIN_32, PLAIN_64, ANY_SUM, GREATEST } form;
    int vectors;
    bool ragged; /* its one vector has only `lanes` lanes */
    int lanes;
    int64_t column;
};

/* What the loop over entries reads, where no store can be thought to change it. */
struct source {
    const char *first_row;
    const void *indices;
    const float *weights;
    int64_t row_pitch, rows, last_position;
    bool wide, straddles;
};

SIMD_INLINE int strip_bytes(struct strip strip)
{
    return strip.vectors * LANES * pumice_type_bytes(strip.type);
}

/* The strip of the row to prefetch. A prefetch cannot fault, so its index needs no check. */
SIMD_INLINE uintptr_t row_ahead(const struct source *source, struct strip strip, int64_t position)
{
    position += strip_bytes(strip) > CACHE_LINE ? ROWS_AHEAD : 2 * ROWS_AHEAD;
    position = position < source->last_position ? position : source->last_position;
    uintptr_t index = (uintptr_t)read_integer(source->indices, source->wide, position);
    return (uintptr_t)source->first_row + index * (uintptr_t)source->row_pitch;
}

/* Pools a bag's strip into `values`, and gives the number of entries used. */
SIMD_INLINE int64_t pool_entries(const struct source *source, const struct bag_table *table,
                                 struct positions bag, struct strip strip, floats *values)
{
    bool plain = strip.form <= PLAIN_64;
    int64_t used = bag.end - bag.begin;
    bool started = false;
    for (int64_t at = bag.begin; at < bag.end; at++) {
        int64_t index = read_integer(source->indices, source->wide, at);
        if (__builtin_expect((uint64_t)index >= (uint64_t)source->rows ||
                                 (!plain && is_padding(table, index)),
                             0)) {
            used--;
            continue;
        }
        const char *row = source->first_row + index * source->row_pitch;
        float weight = strip.form == ANY_SUM && source->weights ? source->weights[at] : 1;
        uintptr_t ahead = row_ahead(source, strip, at);
        if (source->straddles)
            __builtin_prefetch((const void *)(ahead + (uintptr_t)strip_bytes(strip) - 1));
        SIMD_UNROLL
        for (int64_t v = 0; v < strip.vectors; v++) {
            int64_t offset = v * LANES * pumice_type_bytes(strip.type);
            if (offset % CACHE_LINE == 0) /* spread among the sums, as a burst would stall them */
                __builtin_prefetch((const void *)(ahead + (uintptr_t)offset));
            floats next = strip.ragged ? load_some(row, strip.type, strip.lanes)
                                       : load_floats(row + offset, strip.type);
            if (strip.form == GREATEST)
                values[v] = started ? greater_of(next, values[v]) : next;
            else
                values[v] += next * weight;
        }
        started = true;
    }
    return used;
}

SIMD_INLINE void store_strip_as(char *to, pumice_type type, struct strip strip,
                                const floats *values)
{
    if (strip.ragged) {
        store_some(to, type, values[0], strip.lanes);
        return;
    }
    for (int64_t v = 0; v < strip.vectors; v++)
        store_floats(to + v * LANES * pumice_type_bytes(type), type, values[v]);
}

SIMD_INLINE void store_strip(char *to, pumice_type type, struct strip strip, int64_t divisor,
                             floats *values)
{
    for (int v = 0; v < strip.vectors && divisor > 1; v++)
        values[v] /= (float)divisor;
    if (type == PUMICE_F16)
        store_strip_as(to, PUMICE_F16, strip, values);
    else if (type == PUMICE_BF16)
        store_strip_as(to, PUMICE_BF16, strip, values);
    else
        store_strip_as(to, PUMICE_F32, strip, values);
}

/* Kept out of line, where they take no registers from the loops, and are compiled only once. */
static __attribute__((noinline)) void store_any_strip(char *to, pumice_type type,
                                                      const struct strip *strip, int64_t divisor,
                                                      floats *values)
{
    store_strip(to, type, *strip, divisor, values);
}

static __attribute__((noinline)) struct positions find_any_bag(const struct task *task, int64_t row)
{
    if (task->args->mode == BAG_GATHER)
        return (struct positions){row, row + 1};
    return find_bags(task->args, task->table, row, 1, true);
}

static __attribute__((noinline, cold)) void report_left_out(const struct task *task,
                                                            struct positions bag)
{
    report_bad_index(task->args, task->table, bag);
}

SIMD_INLINE void pool_strip(const struct task *task, struct strip strip)
{
    const bag_args *args = task->args;
    const struct bag_table *table = task->table;
    const bool plain = strip.form <= PLAIN_64, mean = args->mode == BAG_MEAN;
    const char *first_row = table->data + strip.column * pumice_type_bytes(strip.type);
    uintptr_t grain =
        (uintptr_t)(strip_bytes(strip) < CACHE_LINE ? strip_bytes(strip) : CACHE_LINE);
    const struct source source = {
        first_row,
        args->indices,
        args->weights,
        table->row_pitch,
        table->rows,
        args->index_count - 1,
        .wide = plain ? strip.form == PLAIN_64 : args->wide_indices,
        .straddles = ((uintptr_t)first_row | (uintptr_t)table->row_pitch) % grain != 0};
    const pumice_type output_type = args->output_type;
    const int64_t pitch = args->output_pitch, first_bag = table->number * args->batch,
                  end = task->rows.end;
    char *output = args->output + task->rows.begin * pitch +
                   (table->output_column + strip.column) * pumice_type_bytes(output_type);
    /* The bags before this one have both their offsets in the array. */
    const int64_t listed = plain && args->offsets ? args->offset_count - 1 - first_bag : 0;
    const void *offsets = args->offsets;

    for (int64_t row = task->rows.begin; row < end; row++, output += pitch) {
        struct positions bag = {-1, -1};
        if (row < listed)
            bag = (struct positions){read_integer(offsets, source.wide, first_bag + row),
                                     read_integer(offsets, source.wide, first_bag + row + 1)};
        if (!is_bag(bag, source.last_position + 1))
            bag = find_any_bag(task, row);

        floats values[WIDEST_STRIP];
        SIMD_UNROLL
        for (int v = 0; v < strip.vectors; v++)
            values[v] = (floats){0};
        int64_t used = pool_entries(&source, table, bag, strip, values);
        int64_t divisor = mean ? used : 1;
        if (strip.vectors <= 4 && !strip.ragged && plain) {
            store_strip(output, output_type, strip, divisor, values);
        } else {
            floats in_memory[WIDEST_STRIP]; /* a copy, so that `values` can stay in registers */
            SIMD_UNROLL
            for (int v = 0; v < strip.vectors; v++)
                in_memory[v] = values[v];
            store_any_strip(output, output_type,
                            &(struct strip){.vectors = strip.vectors,
                                            .ragged = strip.ragged,
                                            .lanes = strip.lanes},
                            divisor, in_memory);
        }
        if (used != bag.end - bag.begin && strip.column == 0)
            report_left_out(task, bag);
    }
}

/* Takes as many strips of this width as there is room for. */
SIMD_INLINE void pool_strips(const struct task *task, struct strip *strip, int vectors)
{
    if (vectors > WIDEST_STRIP)
        return;
    strip->vectors = vectors;
    for (int64_t width = (int64_t)vectors * LANES; strip->column + width <= task->table->columns;
         strip->column += width)
        pool_strip(task, *strip);
}

SIMD_INLINE void pool_columns(const struct task *task, struct strip strip)
{
    pool_strips(task, &strip, 32);
    pool_strips(task, &strip, 16);
    pool_strips(task, &strip, 8);
    pool_strips(task, &strip, 4);
    pool_strips(task, &strip, 2);
    pool_strips(task, &strip, 1);
    strip.ragged = true;
    strip.lanes = (int)(task->table->columns - strip.column);
    if (strip.lanes)
        pool_strip(task, strip);
}

SIMD_INLINE void pool_type(const struct task *task, pumice_type type)
{
    const bag_args *args = task->args;
    if (args->mode == BAG_MAX || args->mode == BAG_GATHER)
        pool_columns(task, (struct strip){type, GREATEST});
    else if (args->weights || task->table->has_padding || args->wide_indices != args->wide_offsets)
        pool_columns(task, (struct strip){type, ANY_SUM});
    else if (args->wide_indices)
        pool_columns(task, (struct strip){type, PLAIN_64});
    else
        pool_columns(task, (struct strip){type, PLAIN_32});
}

/* Where a row takes several strips, runs are short, so that its parts are fetched close in time. */
SIMD_INLINE int64_t bags_in_a_run(const bag_args *args, const struct bag_table *table, int64_t bags)
{
    int columns = table->columns;
    bool one_strip =
        columns <= LANES || (columns <= WIDEST_STRIP * LANES && (columns & (columns - 1)) == 0);
    return one_strip ? bags : 1 + ENTRIES_IN_A_RUN / (args->bag_length + 1);
}

/* Defines bag_task_generic, bag_task_avx2 or bag_task_avx512. */
void FOR_THIS_ISA(bag_task)(const bag_args *args, int64_t block)
{
    int slot = table_of_block(args, block);
    const struct bag_table *table = &args->tables[slot];
    int64_t part = block - table->first_block, parts = blocks_of_table(args, slot);
    struct positions all = args->mode == BAG_GATHER
                               ? find_bags(args, table, 0, args->batch, part == 0)
                               : (struct positions){0, args->batch};
    int64_t share = (all.end - all.begin + parts - 1) / parts, first = all.begin + part * share;
    int64_t end = first + share < all.end ? first + share : all.end,
            run = bags_in_a_run(args, table, share);
    for (; first < end; first += run) {
        struct task task = {args, table, {first, first + run < end ? first + run : end}};
        switch (args->table_type) {
        case PUMICE_F16:  pool_type(&task, PUMICE_F16); break;
        case PUMICE_BF16: pool_type(&task, PUMICE_BF16); break;
        default:          pool_type(&task, PUMICE_F32); break;
        }
    }
}
