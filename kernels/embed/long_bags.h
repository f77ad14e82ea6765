/* Pooling a long bag: a block takes a strip of up to 32 columns.
 *
 * Sums are in the order of the indices, so one thread must add each column. But adding a row takes
 * 4 cycles and fetching it about 1,000, so all the other waves fetch. They take turns to hand a
 * round of rows to the first wave, through one of two buffers in shared memory (LDS):
 *
 *     turn       0       1       2      ...     7
 *     wave 0             adds 0  adds 1         adds 6
 *     wave 1   hands 0   fetches 7 ...........  hands 7
 *     wave 2   .......   hands 1 fetches 8 ............
 *
 * Only the device knows which bags are long, so blocks scan the offsets for them. Neighbouring bags
 * go to different blocks, which spreads a table of long histories over the whole GPU. */
#pragma once

#include "kernels/block.h"
#include "kernels/embed/rounds.h"
#include "kernels/values.h"

enum {
    LONG_COLUMNS = GROUP_LANES * MOST_LONG_VALUES,
    SCANNED = SCANNED_PER_THREAD * POOL_THREADS,
};

_Static_assert(SCANNED <= 32 * 32, "one word says which of the others have bits");

/* Each vector holds a column of four rows. A lane's columns are 8 apart here, so that neither the
 * stores nor the loads meet in a bank. */
struct handed_rows {
    pumice_f32x4 columns[MOST_LANES / 4][LONG_COLUMNS];
    pumice_f32x4 weights[MOST_LANES / 4];
    uint64_t has_row;
};

struct long_bag {
    struct handed_rows buffers[2];
    uint32_t found[SCANNED / 32]; /* a bit for each of the scanner's bags */
    uint32_t words_with_bits;     /* and one for each of those words */
};

typedef PUMICE_IN_SHARED struct long_bag *shared_long_bag;
typedef PUMICE_IN_SHARED struct handed_rows *shared_rows;

PUMICE_INLINE void hand_rows(const bag_args *args, const struct round *round, struct lane lane,
                             int values, shared_rows to)
{
    finish_round(args, round);
    uint32_t in_wave = round->thread % (uint32_t)pumice_wave_size();
    PUMICE_UNROLL
    for (int half = 0; half < 2; half++) {
        pumice_f32x8 rows[4];
        PUMICE_UNROLL
        for (int i = 0; i < 4; i++)
            rows[i] = row_of(round, 4 * half + i, lane, values);
        PUMICE_UNROLL
        for (int i = 0; i < values; i++)
            to->columns[in_wave / GROUP_LANES * 2 + (uint32_t)half]
                       [(uint32_t)i * GROUP_LANES + in_wave % GROUP_LANES] =
                (pumice_f32x4){rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
    }
    ((PUMICE_IN_SHARED float *)to->weights)[in_wave] = staged_weights[round->thread];
    if (in_wave == 0)
        to->has_row = round->wave_rows;
}

struct pooled_column {
    float value;
    uint64_t rows;
};

PUMICE_INLINE void take_rows(shared_rows from, bool adds, struct pooled_column *pooled)
{
    uint32_t column = (uint32_t)pumice_thread() % LONG_COLUMNS;
    if (adds) {
        PUMICE_UNROLL
        for (int quad = 0; quad < MOST_LANES / 4; quad++) {
            if (quad * 4 >= pumice_wave_size())
                break;
            pumice_f32x4 rows = from->columns[quad][column], weights = from->weights[quad];
            PUMICE_UNROLL
            for (int i = 0; i < 4; i++)
                pooled->value += rows[i] * weights[i];
        }
        pooled->rows += count_lanes(from->has_row);
        return;
    }
    PUMICE_NO_UNROLL
    for (int quad = 0; quad * 4 < pumice_wave_size(); quad++) {
        pumice_f32x4 rows = from->columns[quad][column];
        PUMICE_UNROLL
        for (int i = 0; i < 4; i++) {
            bool has_row = from->has_row >> 4 * quad >> i & 1;
            if (has_row && (!pooled->rows || rows[i] > pooled->value))
                pooled->value = rows[i];
            pooled->rows += has_row;
        }
    }
}

/* The first wave's part. A barrier ends each turn. */
PUMICE_INLINE void add_turns(const bag_args *args, shared_long_bag shared, int64_t length,
                             uint32_t row, uint32_t strip, uint32_t values)
{
    struct pooled_column pooled = {0};
    bool adds = adds_rows();
    PUMICE_NO_UNROLL
    for (int buffer = 0; length > 0; length -= pumice_wave_size(), buffer ^= 1) {
        pumice_barrier();
        take_rows(&shared->buffers[buffer], adds, &pooled);
    }
    if (pooling_of(current_table()) == PUMICE_POOL_MEAN && pooled.rows > 1)
        pooled.value /= (float)pooled.rows;
    uint32_t in_lane = thread_now() / GROUP_LANES;
    uint32_t column = lane_of_strip(args, strip, values).column + in_lane;
    if (in_lane < values && column < (uint32_t)current.bag.columns)
        store_values(output_at(args->output, current_table(), row), args->output_type, column, 1,
                     pooled.value);
}

/* The other waves' part. Each starts its next round only after its turn's barrier, so that the wave
 * that adds need not wait for that. */
PUMICE_INLINE void fetch_turns(const bag_args *args, shared_long_bag shared, struct positions bag,
                               uint32_t strip, int values)
{
    const int lanes = pumice_wave_size(), fetchers = waves_in_block() - 1;
    struct lane lane = lane_of_strip(args, strip, (uint32_t)values);
    int64_t turns = (bag.end - bag.begin + lanes - 1) / lanes;
    int64_t position = bag.begin + thread_now() - lanes;
    int waits = (int)thread_now() / lanes - 1, buffer = waits % 2;
    struct entry entry = read_entry(&args->bags, position, position < bag.end);
    PUMICE_NO_UNROLL
    while (turns > waits) {
        struct round round = start_round(args, entry, position < bag.end, lane, values);
        position += (int64_t)fetchers * lanes;
        entry = read_entry(&args->bags, position, position < bag.end);
        PUMICE_NO_UNROLL
        for (int i = 0; i < waits; i++)
            pumice_barrier();
        hand_rows(args, &round, lane, values, &shared->buffers[buffer]);
        pumice_barrier();
        turns -= waits + 1;
        waits = fetchers - 1;
        buffer ^= fetchers % 2;
    }
    PUMICE_NO_UNROLL
    for (; turns > 0; turns--)
        pumice_barrier();
}

PUMICE_INLINE uint32_t long_values(uint32_t values)
{
    return values < MOST_LONG_VALUES ? values : MOST_LONG_VALUES;
}

PUMICE_INLINE uint32_t scanning_block(const bag_args *args)
{
    return (uint32_t)pumice_block() - args->long_bags.first_block;
}

/* Bags start at different copies, so that those with few strips do not all go to the same. */
PUMICE_INLINE uint32_t first_strip(const bag_args *args, uint32_t row)
{
    return (scanning_block(args) + row) % args->long_bags.copies;
}

/* Pools this copy's strips of a bag of the current table. */
PUMICE_INLINE void pool_long_bag(const bag_args *args, shared_long_bag shared, uint32_t row,
                                 struct positions bag)
{
    if (args->bags.spans && find_bags(&args->bags, current_table(), row, 1, false).end == 0)
        return; /* it runs into another table's fetched rows, so a tile has emptied it */
    uint32_t values = long_values(current.values), copies = args->long_bags.copies;
    uint32_t first = first_strip(args, row);
    PUMICE_NO_UNROLL
    for (uint32_t strip = first; strip < strips_of(current.bag.columns, values); strip += copies) {
        if (pumice_wave() == 0)
            add_turns(args, shared, bag.end - bag.begin, row, strip, values);
        else
            DISPATCH_VALUES(values, 1, MOST_LONG_VALUES, constant,
                            fetch_turns(args, shared, bag, strip, constant));
        pumice_barrier();
    }
    if (first == 0 && saw_bad_index) {
        int64_t each = (bag.end - bag.begin) / POOL_THREADS + 1;
        int64_t begin = bag.begin + each * thread_now();
        report_bad_index(
            &args->bags, current_table(),
            (struct positions){begin, begin + each < bag.end ? begin + each : bag.end});
    }
}

/* The launch's bags are numbered as if each table had the most. This is a scanner's `nth`. */
PUMICE_INLINE uint32_t scanned_bag(const struct long_bags *plan, uint32_t scanner, uint32_t nth)
{
    uint32_t chunk = (nth >> plan->chunk_bits) * plan->scanners + scanner;
    return chunk << plan->chunk_bits | (nth & ((1U << plan->chunk_bits) - 1));
}

PUMICE_INLINE bool is_long(const bag_args *args, struct positions bag)
{
    return is_bag(bag, args->bags.index_count) &&
           bag.end - bag.begin >= args->long_bags.least_length;
}

/* Lists the long bags that have a strip for this copy. */
PUMICE_INLINE void find_long_bags(const bag_args *args, shared_long_bag shared, uint32_t scanner)
{
    struct positions bags[SCANNED_PER_THREAD];
    PUMICE_UNROLL
    for (uint32_t i = 0; i < SCANNED_PER_THREAD; i++) {
        uint32_t id = scanned_bag(&args->long_bags, scanner, i * POOL_THREADS + thread_now());
        uint32_t table = id / args->most_bags, row = id % args->most_bags;
        bags[i] = (struct positions){0};
        if (table < args->table_count &&
            row < TABLE_MEMBER(args, table, bag.bag_count) * args->bag_unit)
            bags[i] = claimed_by_table(args, table, row, 1);
    }
    uint32_t long_ones = 0;
    PUMICE_UNROLL
    for (int i = 0; i < SCANNED_PER_THREAD; i++)
        long_ones |= (uint32_t)is_long(args, bags[i]) << i;
    PUMICE_NO_UNROLL
    for (; long_ones; long_ones &= long_ones - 1) {
        uint32_t nth = (uint32_t)__builtin_ctz(long_ones) * POOL_THREADS + thread_now();
        uint32_t id = scanned_bag(&args->long_bags, scanner, nth), table = id / args->most_bags;
        uint32_t strips = strips_of(TABLE_MEMBER(args, table, bag.columns),
                                    long_values(TABLE_MEMBER(args, table, values)));
        if (first_strip(args, id % args->most_bags) < strips) {
            __atomic_fetch_or(&shared->found[nth / 32], 1U << nth % 32, __ATOMIC_RELAXED);
            __atomic_fetch_or(&shared->words_with_bits, 1U << nth / 32, __ATOMIC_RELAXED);
        }
    }
}

/* One thread takes the first bag off the list. */
PUMICE_INLINE void strike_off(shared_long_bag shared)
{
    int word = __builtin_ctz(shared->words_with_bits);
    shared->found[word] &= shared->found[word] - 1;
    if (!shared->found[word])
        shared->words_with_bits &= shared->words_with_bits - 1;
}

PUMICE_INLINE void pool_long_bags(const bag_args *args, shared_long_bag shared)
{
    const struct long_bags *plan = &args->long_bags;
    if (pumice_thread() < SCANNED / 32)
        shared->found[pumice_thread()] = 0;
    if (pumice_thread() == 0)
        shared->words_with_bits = 0;
    pumice_barrier();
    find_long_bags(args, shared, scanning_block(args) / plan->copies);
    pumice_barrier();
    PUMICE_NO_UNROLL
    while (shared->words_with_bits) {
        int word = __builtin_ctz(shared->words_with_bits);
        uint32_t id = scanned_bag(plan, scanning_block(args) / plan->copies,
                                  (uint32_t)(32 * word + __builtin_ctz(shared->found[word])));
        uint32_t table = id / args->most_bags, row = id % args->most_bags;
        struct positions bag = claimed_by_table(args, table, row, 1);
        enter_table(args, table);
        if (thread_now() == 0)
            strike_off(shared);
        pool_long_bag(args, shared, row, bag);
        pumice_barrier();
    }
}
