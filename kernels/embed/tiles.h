/* Pooling a tile: up to 256 neighbouring bags of one table, none of them long.
 *
 * A group pools one strip of one bag, a round at a time, in its registers. A wave takes as long as
 * its longest bag, and a block as its slowest wave. So the tile's bags are first sorted by length,
 * and each wave takes the longest that are left whenever it is free.
 *
 * Where no bag has more than one entry, there is nothing to add. A round then serves 8 bags. */
#pragma once

#include "kernels/embed/rounds.h"
#include "kernels/values.h"

enum { LENGTH_CLASSES = 32 };

/* The length of a bag that another block pools. */
#define ELSEWHERE UINT32_MAX

struct tile {
    int64_t first_row; /* of the output */
    int64_t begins[POOL_THREADS + 1];
    uint32_t lengths[POOL_THREADS + 1];
    uint8_t by_length[POOL_THREADS];
    uint32_t class_sizes[LENGTH_CLASSES];
    uint32_t strips, strips_taken; /* of all the sorted bags */
    bool has_sums;                 /* some bag has several entries */
};

typedef PUMICE_IN_SHARED struct tile *shared_tile;

/* Comes before a barrier, which comes before pool_tile. */
PUMICE_INLINE void reset_tile(shared_tile tile)
{
    uint32_t thread = thread_now();
    if (thread < LENGTH_CLASSES)
        tile->class_sizes[thread] = 0;
    if (thread == 0) {
        tile->strips_taken = POOL_THREADS / GROUP_LANES;
        tile->has_sums = false;
        tile->begins[POOL_THREADS] = 0;
        tile->lengths[POOL_THREADS] = 0;
    }
}

PUMICE_INLINE bool stores_vectors(void)
{
    return current.aligned_output && current.values > 1;
}

/* ---- Bags of one entry or none ---- */

PUMICE_INLINE void gather_strips(const bag_args *args, shared_tile tile, uint32_t count, int values)
{
    uint32_t strips = strips_of(current.bag.columns, (uint32_t)values);
    uint32_t all = (count + GROUP_LANES - 1) / GROUP_LANES * strips;
    uint32_t in_wave = thread_now() % (uint32_t)pumice_wave_size() / GROUP_LANES;
    /* A sum starts from zero, and the other modes keep the sign of a zero. */
    float start = adds_rows() ? 0.0F : -0.0F;
    PUMICE_NO_UNROLL
    for (uint32_t at = thread_now() / GROUP_LANES; at - in_wave < all;
         at += POOL_THREADS / GROUP_LANES) {
        uint32_t first = at / strips * GROUP_LANES, bag = first + thread_now() % GROUP_LANES;
        bool present = bag < count && tile->lengths[bag];
        struct entry entry = read_entry(&args->bags, present ? tile->begins[bag] : 0, present);
        entry.weight = adds_rows() ? entry.weight : 1;
        struct lane lane = lane_of_strip(args, at % strips, (uint32_t)values);
        struct round round = start_round(args, entry, present, lane, values);
        finish_round(args, &round);
        char *to = output_at(args->output, current_table(), tile->first_row + first) +
                   (uint64_t)lane.column * (uint32_t)float_bytes(args->output_type);
        int64_t pitch = current.bag.output_pitch;
        int rows = lane.in_row ? (int)(count - first) : 0;
        DISPATCH_FLOAT_TYPE(args->output_type, type, {
            PUMICE_UNROLL
            for (int i = 0; i < GROUP_LANES && values * pumice_type_bytes(type) <= 16;
                 i++, to += pitch) {
                pumice_f32x8 row = row_of(&round, i, lane, values);
                if (i < rows)
                    pumice_store(pumice_opaque(to), type, values,
                                 row * weight_of(&round, i) + start);
            }
        });
    }
}

/* Stores matter as much as loads here. Were a lane's two, each would write half of every sector. */
PUMICE_INLINE uint32_t gathered_values(const bag_args *args)
{
    return current.values == 8 && float_bytes(args->output_type) == 4 ? 4 : current.values;
}

/* ---- Any bags ---- */

/* Classes are numbered from the longest, and most hold bags of one number of rounds. */
PUMICE_INLINE uint32_t class_of_length(uint32_t length)
{
    uint32_t rounds = (length + GROUP_LANES - 1) / GROUP_LANES, coarse = 14 + rounds / 8;
    uint32_t rank = rounds < coarse ? rounds : coarse;
    return rank < LENGTH_CLASSES ? LENGTH_CLASSES - 1 - rank : 0;
}

/* A counting sort of the threads' bags. */
PUMICE_INLINE void sort_by_length(shared_tile tile, uint32_t length)
{
    uint32_t class = class_of_length(length), place = 0;
    if (length != ELSEWHERE)
        place = __atomic_fetch_add(&tile->class_sizes[class], 1, __ATOMIC_RELAXED);
    pumice_barrier();
    uint32_t thread = thread_now(), size = tile->class_sizes[thread % LENGTH_CLASSES];
    uint32_t through = sum_through_lane(size);
    place += pumice_shuffle(through - size, (int)class);
    if (length != ELSEWHERE)
        tile->by_length[place] = (uint8_t)thread;
    if (thread == LENGTH_CLASSES - 1)
        tile->strips = through * strips_of(current.bag.columns, current.values);
    pumice_barrier();
}

/* The lanes that read the first four entries of their groups' rounds. A half is added only if some
 * group has a row in it. That branch also keeps the assembler from adding before all loads start.
 */
#define FIRST_HALVES UINT64_C(0x0f0f0f0f0f0f0f0f)

PUMICE_INLINE void add_rows(const struct round *round, int first, struct lane lane, int values,
                            pumice_f32x8 *sum)
{
    PUMICE_UNROLL
    for (int i = first; i < first + GROUP_LANES / 2; i++)
        *sum += row_of(round, i, lane, values) * weight_of(round, i);
}

/* The same bits, as far as the compiler can tell another value. Otherwise it decodes all of a round
 * before it knows whether to add or compare, and runs out of registers. */
PUMICE_INLINE pumice_u32x4 unrelated(pumice_u32x4 bits, int values)
{
    PUMICE_UNROLL
    for (int i = 0; 4 * i < bytes_for(values); i++)
        bits[i] = opaque_word(bits[i]);
    return bits;
}

PUMICE_INLINE void keep_greatest(const struct round *round, uint32_t rows_so_far, struct lane lane,
                                 int values, pumice_f32x8 *greatest)
{
    bool is_first = !rows_so_far;
    PUMICE_UNROLL
    for (int i = 0; i < GROUP_LANES; i++) {
        pumice_f32x8 row = decode(unrelated(round->bits[i], values), round->first + (uint32_t)i,
                                  lane.column, values);
        bool has_row = rows_in(round) >> i & 1;
        PUMICE_UNROLL
        for (int j = 0; j < values; j++)
            (*greatest)[j] =
                has_row && (is_first || row[j] > (*greatest)[j]) ? row[j] : (*greatest)[j];
        is_first &= !has_row;
    }
}

struct pooled {
    pumice_f32x8 values;
    uint32_t rows;
};

/* A group that has no strip gets the bag past the last, which is empty. Each round's indices are
 * read while the round before it waits for its rows. Registers are short, so the bag is read anew.
 */
PUMICE_INLINE struct pooled pool_strip(const bag_args *args, shared_tile tile, uint32_t bag,
                                       struct lane lane, int values)
{
    struct pooled pooled = {0};
    uint32_t at = thread_now() % GROUP_LANES;
    struct entry entry = read_entry(&args->bags, tile->begins[bag] + at, at < tile->lengths[bag]);
    PUMICE_NO_UNROLL
    while (pumice_ballot(at < tile->lengths[bag])) {
        struct round round = start_round(args, entry, at < tile->lengths[bag], lane, values);
        at += GROUP_LANES;
        entry = read_entry(&args->bags, tile->begins[bag] + at, at < tile->lengths[bag]);
        finish_round(args, &round);
        uint64_t added = adds_rows() ? round.wave_rows : 0;
        if (added & FIRST_HALVES)
            add_rows(&round, 0, lane, values, &pooled.values);
        if (added & ~FIRST_HALVES)
            add_rows(&round, GROUP_LANES / 2, lane, values, &pooled.values);
        if (added != round.wave_rows)
            keep_greatest(&round, pooled.rows, lane, values, &pooled.values);
        pooled.rows += count_lanes(rows_in(&round));
    }
    return pooled;
}

PUMICE_INLINE void store_pooled(const bag_args *args, int64_t row, uint32_t column,
                                struct pooled pooled)
{
    if (pooling_of(current_table()) == PUMICE_POOL_MEAN && pooled.rows > 1) {
        PUMICE_UNROLL
        for (int i = 0; i < MOST_VALUES; i++)
            pooled.values[i] /= (float)pooled.rows;
    }
    char *start = output_at(args->output, current_table(), row);
    if (stores_vectors()) {
        DISPATCH_VALUES(current.values, 2, MOST_VALUES, values,
                        store_values(start, args->output_type, column, values, pooled.values));
        return;
    }
    PUMICE_NO_UNROLL
    for (uint32_t i = 0; i < current.values; i++, pooled.values = pooled.values.s12345670)
        store_values(start, args->output_type, column + i, 1, pooled.values);
}

PUMICE_INLINE void pool_strips(const bag_args *args, shared_tile tile)
{
    uint32_t groups = (uint32_t)pumice_wave_size() / GROUP_LANES;
    PUMICE_NO_UNROLL
    for (uint32_t first = thread_now() / GROUP_LANES / groups * groups; first < tile->strips;) {
        uint32_t strips = strips_of(current.bag.columns, current.values);
        uint32_t at = first + thread_now() / GROUP_LANES % groups;
        uint32_t bag = at < tile->strips ? tile->by_length[at / strips] : POOL_THREADS;
        struct lane lane = lane_of_strip(args, at % strips, current.values);
        lane.in_row &= at < tile->strips;
        struct pooled pooled;
        DISPATCH_VALUES(current.values, 1, MOST_VALUES, values,
                        pooled = pool_strip(args, tile, bag, lane, values));
        if (lane.in_row)
            store_pooled(args, tile->first_row + bag, lane.column, pooled);
        if (thread_now() % (uint32_t)pumice_wave_size() == 0)
            first = __atomic_fetch_add(&tile->strips_taken, groups, __ATOMIC_RELAXED);
        first = pumice_shuffle(first, 0);
    }
}

/* Pools `count` bags of the current table, of which each thread brings one, into the output from
 * `first_row` on. */
PUMICE_INLINE void pool_tile(const bag_args *args, shared_tile tile, struct positions bag,
                             int64_t first_row, uint32_t count)
{
    uint32_t thread = thread_now();
    bool present = thread < count;
    bool is_mine = present && bag.end - bag.begin < args->long_bags.least_length;
    uint32_t length = is_mine ? (uint32_t)(bag.end - bag.begin) : ELSEWHERE;
    if (thread == 0)
        tile->first_row = first_row;
    tile->begins[thread] = bag.begin;
    tile->lengths[thread] = length;
    if (present && length > 1) {
        __atomic_store_n(&tile->has_sums, true, __ATOMIC_RELAXED);
        prefetch_line(address_of_index(&args->bags, bag.begin));
    }
    pumice_barrier();
    if (tile->has_sums || !stores_vectors()) {
        sort_by_length(tile, length);
        pool_strips(args, tile);
    } else {
        DISPATCH_VALUES(gathered_values(args), 2, MOST_VALUES, values,
                        gather_strips(args, tile, count, values));
    }
    pumice_barrier();
    thread = thread_now();
    length = tile->lengths[thread];
    if (saw_bad_index && length != ELSEWHERE) {
        int64_t begin = tile->begins[thread];
        report_bad_index(&args->bags, current_table(), (struct positions){begin, begin + length});
    }
}
