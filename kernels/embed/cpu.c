/* A task of embedding bags on the CPU. Compiled once for each vector extension.
 *
 * It cuts the table's rows into strips of about equal width, finds the bags a block at a time, and
 * gives them to each strip's loop (cpu_loops.h). A block whose bags all hold one entry has a
 * shorter loop. */
#include "kernels/embed/cpu_strips.h"

enum {
    LEAST_AHEAD = 8, /* the limits of the prefetch's distance, in entries */
    MOST_AHEAD = 128,
    BAGS_AT_ONCE = 64,
    ENTRIES_AT_ONCE = 16, /* where a row has several strips */
};

SIMD_INLINE int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* How a table's rows are pooled. */
struct strips {
    struct strip whole; /* as if a row were one strip */
    strip_loop *const *loops;
    int64_t value_bits;
    int64_t width;         /* of each strip but the last */
    int64_t ahead;         /* the prefetch's distance, in entries */
    one_hot_loop *one_hot; /* or NULL */
};

static const struct strip_loops *loops_of(const struct cpu_table *table)
{
    if (table->quantization)
        return code_layout(table->quantization, 1).bits == 8 ? &FOR_THIS_ISA(int8_strips)
                                                             : &FOR_THIS_ISA(int4_strips);
    switch (table->type) {
    case PUMICE_F32:  return &FOR_THIS_ISA(f32_strips);
    case PUMICE_F16:  return &FOR_THIS_ISA(f16_strips);
    case PUMICE_BF16: return &FOR_THIS_ISA(bf16_strips);
    case OTHER_TYPES: break;
    }
    __builtin_unreachable();
}

static one_hot_loop *one_hot_loop_of(const struct cpu_table *table, int value_bits)
{
    if (table->bag.columns < LANES || (value_bits == 4 && table->bag.columns % 2))
        return NULL; /* its last vector must lie in the row, and start on a byte */
    return pooling_adds(pooling_of(&table->bag)) ? loops_of(table)->one_hot_sum
                                                 : loops_of(table)->one_hot_max;
}

static struct strips plan_strips(const struct bag_call *call, const struct cpu_table *table,
                                 struct positions entries)
{
    const struct bag_table *bag = &table->bag;
    pumice_pooling pooling = pooling_of(bag);
    struct code_layout layout = {8 * pumice_type_bytes(table->type)};
    if (table->quantization)
        layout = code_layout(table->quantization, bag->columns);
    int64_t widest = pooling_adds(pooling) ? WIDEST_SUM / 2 : WIDEST_MAX / 2; /* in pairs */
    int64_t pairs = 1 + (bag->columns - 1) / (2 * LANES), count = (pairs + widest - 1) / widest;
    int64_t ahead = BYTES_AHEAD / (CACHE_LINE / 2 + (int64_t)bag->columns * layout.bits / 8);
    ahead = least(ahead < LEAST_AHEAD ? LEAST_AHEAD : least(ahead, MOST_AHEAD),
                  entries.end - entries.begin);
    return (struct strips){
        {.first_row = bag->data + layout.codes_at,
         .rows = bag->rows,
         .row_pitch = bag->row_pitch,
         .padding_index = bag->has_padding ? (uint64_t)bag->padding_index : UINT64_MAX,
         .columns = bag->columns,
         .scale_at = layout.scale_at - layout.codes_at,
         .half_scale = layout.half_scale,
         .indices = call->bags.indices,
         .later_indices =
             ahead ? (const char *)call->bags.indices + ahead * (call->bags.wide_indices ? 8 : 4)
                   : NULL,
         .prefetch_until = entries.end - ahead,
         .wide_indices = call->bags.wide_indices,
         .weights = call->bags.weights,
         .mean = pooling == PUMICE_POOL_MEAN,
         .output_pitch = bag->output_pitch,
         .output_type = call->output_type,
         .streams = streams_output(call, bag)},
        pooling_adds(pooling) ? loops_of(table)->sum : loops_of(table)->max,
        layout.bits,
        (pairs + count - 1) / count * 2 * LANES,
        ahead,
        one_hot_loop_of(table, layout.bits)};
}

/* The loops prefetch the rows of later entries, which leaves out those of the first. */
static void prefetch_first_rows(const struct strips *strips, struct positions entries)
{
    const struct strip *whole = &strips->whole;
    uintptr_t bytes =
        (uintptr_t)least(whole->columns * strips->value_bits / 8, BYTES_AHEAD / LEAST_AHEAD);
    for (int64_t at = entries.begin; at < entries.begin + strips->ahead; at++) {
        uintptr_t row = (uintptr_t)whole->first_row +
                        (uintptr_t)read_integer(whole->indices, whole->wide_indices, at) *
                            (uintptr_t)whole->row_pitch;
        for (uintptr_t line = 0; line < row % CACHE_LINE + bytes; line += CACHE_LINE)
            prefetch_to_read(row + line);
    }
}

/* Pools all the strips of some bags. It gives true if an entry was left out. */
static bool pool_strips(const struct strips *strips, const struct positions *bags, int64_t count,
                        char *output)
{
    const struct strip *whole = &strips->whole;
    struct strip strip = *whole;
    bool left_out = false;
    for (int64_t column = 0; column < whole->columns; column += strip.columns) {
        int64_t skipped = column * strips->value_bits / 8;
        strip.first_row = whole->first_row + skipped;
        strip.scale_at = whole->scale_at - skipped;
        strip.columns = least(strips->width, whole->columns - column);
        if (strips->value_bits == 4 && strip.columns > LANES) /* its back must start on a byte */
            strip.columns -= strip.columns % 2;
        int64_t size = float_bytes(whole->output_type);
        strip.streams = whole->streams && (column * size | strip.columns * size) % CACHE_LINE == 0;
        strip_loop *loop =
            strips->loops[strip.columns < LANES ? 0 : (strip.columns + LANES - 1) / LANES];
        left_out |= loop(&strip, bags, count, output + column * size);
    }
    return left_out;
}

/* Where a row has several strips, few bags are pooled together, so that all its cache lines are
 * read at about the same time. */
static bool pool_bags(const struct strips *strips, const struct positions *bags, int64_t count,
                      char *output)
{
    if (strips->whole.columns <= strips->width)
        return pool_strips(strips, bags, count, output);
    bool left_out = false;
    for (int64_t first = 0, end = 0; first < count; first = end) {
        for (int64_t entries = 0; end < count && entries < ENTRIES_AT_ONCE; end++)
            entries += bags[end].end - bags[end].begin;
        left_out |= pool_strips(strips, bags + first, end - first,
                                output + first * strips->whole.output_pitch);
    }
    return left_out;
}

/* The positions of `count` rows of the output. It gives what find_bags would, in less time. */
static void find_rows(const struct bags *given, const struct bag_table *table, int64_t first,
                      int64_t count, struct positions *found)
{
    const struct bags bags = *given; /* in a copy, the compiler knows that no store changes it */
    if (!bags.pooled) {
        for (int64_t i = 0; i < count; i++)
            found[i] = (struct positions){first + i, first + i + 1};
        return;
    }
    int64_t number = table->first_bag + first, begin = offset_at(&bags, number);
    bool all_good = true;
    for (int64_t i = 0; i < count; begin = found[i++].end) {
        found[i] = (struct positions){begin, offset_at(&bags, number + i + 1)};
        all_good &= is_bag(found[i], bags.index_count);
    }
    for (int64_t i = 0; i < count && !all_good; i++)
        found[i] = find_bags(given, table, first + i, 1, true);
}

/* Whether `count` offsets, from the array's place `number`, count up from `begin`. */
SIMD_INLINE bool count_up(const void *offsets, bool wide, int64_t number, int64_t count,
                          int64_t begin)
{
    int64_t differs = 0;
    for (int64_t i = 0; i < count; i++)
        differs |= read_integer(offsets, wide, number + i) ^ (begin + i);
    return !differs;
}

/* Whether `count` rows of the output have one entry each. If so, it finds those. */
static bool find_one_hot(const struct bags *bags, const struct bag_table *table, int64_t first,
                         int64_t count, struct positions *entries)
{
    *entries = bags->pooled ? claimed_bags(bags, table, first, count)
                            : (struct positions){first, first + count};
    if (!is_bag(*entries, bags->index_count) || entries->end - entries->begin != count)
        return false;
    if (!bags->pooled || !bags->offsets)
        return true;
    int64_t number = table->first_bag + first;
    return bags->wide_offsets ? count_up(bags->offsets, true, number, count, entries->begin)
                              : count_up(bags->offsets, false, number, count, entries->begin);
}

static void pool_rows(const struct bag_call *call, const struct cpu_table *table,
                      struct positions rows)
{
    const struct bags *bags = &call->bags;
    struct positions entries = /* only to be prefetched */
        bags->pooled ? claimed_bags(bags, &table->bag, rows.begin, rows.end - rows.begin) : rows;
    if (!is_bag(entries, bags->index_count))
        entries = (struct positions){0};
    const struct strips strips = plan_strips(call, table, entries);
    prefetch_first_rows(&strips, entries);

    for (int64_t first = rows.begin; first < rows.end; first += BAGS_AT_ONCE) {
        struct positions found[BAGS_AT_ONCE];
        int64_t count = least(BAGS_AT_ONCE, rows.end - first);
        char *output = output_at(call->output, &table->bag, first);
        if (strips.one_hot && find_one_hot(bags, &table->bag, first, count, found) &&
            strips.one_hot(&strips.whole, found[0], output))
            continue;
        find_rows(bags, &table->bag, first, count, found);
        if (pool_bags(&strips, found, count, output))
            for (int64_t i = 0; i < count; i++)
                report_bad_index(bags, &table->bag, found[i]);
    }
    if (strips.whole.streams)
        end_streams();
}

/* Whether the output is rows of halves as they are. A pair of those can be copied as one float. */
static bool copies_pairs(const struct bag_call *call, const struct cpu_table *table)
{
    return !call->bags.pooled && !table->quantization && table->type == call->output_type &&
           table->type != PUMICE_F32 && table->bag.columns % 2 == 0;
}

/* Defines bag_task_generic, bag_task_avx2 or bag_task_avx512. */
void FOR_THIS_ISA(bag_task)(const struct bag_call *call, const struct cpu_table *table,
                            struct positions rows)
{
    struct bag_call own_call = *call;
    struct cpu_table own_table = *table;
    if (copies_pairs(call, table)) {
        own_call.output_type = own_table.type = PUMICE_F32;
        own_table.bag.columns /= 2;
    }
    pool_rows(&own_call, &own_table, rows);
}
