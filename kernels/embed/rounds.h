/* A round: a group of 8 lanes loads its strip of 8 rows. Every way of pooling is made of these.
 *
 * Each lane reads and checks one index, and leaves that row's address in shared memory (LDS). Then
 * each starts a load from all 8 rows, before any is used:
 *
 *     lane          0     1     2    ...   7
 *     checks     row 0  row 1  row 2     row 7
 *     loads       0-7   8-15  16-23      56-63    of every row, if `values` is 8
 *
 * So an index costs one lane's work, and 64-bit indices, padding and weights cost next to nothing.
 * The rows are of type TYPE, or else hold codes of CODE_BITS. `values` must be a constant. */
#pragma once

#include "kernels/embed/args.h"
#include "kernels/embed/entries.h"
#include "kernels/wave.h"

_Static_assert(PUMICE_BLOCK_THREADS == POOL_THREADS, "the host sizes the tiles for this");

/* The table that the block is working on. */
PUMICE_SHARED struct launch_table current;

/* What each lane tells its group. */
PUMICE_SHARED uint64_t staged_rows[POOL_THREADS];
PUMICE_SHARED float staged_weights[POOL_THREADS];

PUMICE_INLINE const struct bag_table *current_table(void)
{
    return (const struct bag_table *)&current.bag;
}

/* ---- The formats ---- */

#if defined(TYPE)

enum { MOST_VALUES = 16 / TYPE_BYTES(TYPE), TAKES_PAIRS = true };

PUMICE_INLINE int bytes_for(int values)
{
    return values * TYPE_BYTES(TYPE);
}

PUMICE_INLINE uint32_t offset_of_column(const bag_args *args, uint32_t column)
{
    (void)args;
    return column * TYPE_BYTES(TYPE);
}

PUMICE_INLINE pumice_u32x4 load_columns(uint64_t address, int values)
{
    return pumice_load_bits((const char *)address, bytes_for(values));
}

PUMICE_INLINE pumice_f32x8 decode(pumice_u32x4 bits, uint32_t entry, uint32_t column, int values)
{
    (void)entry, (void)column, (void)values;
    return pumice_unpack(TYPE, bits);
}

#else

enum { MOST_VALUES = 8, TAKES_PAIRS = false };

PUMICE_INLINE int bytes_for(int values)
{
    return (values * CODE_BITS + 7) / 8;
}

PUMICE_SHARED float staged_scales[POOL_THREADS], staged_biases[POOL_THREADS];

PUMICE_INLINE uint32_t offset_of_column(const bag_args *args, uint32_t column)
{
    return (uint32_t)code_layout(args->quantization, 0).codes_at + column / (8 / CODE_BITS);
}

/* With a scale before or after its codes, a row is seldom aligned to more than a word. */
PUMICE_INLINE pumice_u32x4 load_columns(uint64_t address, int values)
{
    int bytes = bytes_for(values);
    pumice_u32x4 bits = pumice_load_bits((const char *)address, bytes < 4 ? bytes : 4);
    if (bytes == 8)
        bits.y = pumice_load_bits((const char *)address + 4, 4).x;
    return bits;
}

/* The bits of a row's scale and bias, which are as well aligned as its codes. */
PUMICE_INLINE pumice_u32x2 load_scaling(const bag_args *args, uint64_t row, int values)
{
    struct code_layout layout = code_layout(args->quantization, current.bag.columns);
    const char *at = (const char *)row + layout.scale_at;
    int piece = bytes_for(values) < 4 ? bytes_for(values) : 4;
    bool is_f32 = CODE_BITS == 8 && !layout.half_scale;
    return (pumice_u32x2){pumice_load_pieces(at, 4, piece).x,
                          is_f32 ? pumice_load_pieces(at + 4, 4, piece).x : 0};
}

/* NVIDIA converts integers slowly, so there the byte is put under the exponent of 2^23. */
PUMICE_INLINE float byte_as_float(uint32_t word, int byte)
{
#if defined(__NVPTX__)
    return pumice_float_from_bits((uint32_t)__nvvm_prmt((int)word, 0x4b000000, 0x7440 + byte)) -
           0x1p23F;
#else
    return (float)(word >> 8 * byte & 255);
#endif
}

PUMICE_INLINE pumice_f32x8 decode(pumice_u32x4 bits, uint32_t entry, uint32_t column, int values)
{
    if (CODE_BITS == 4 && values == 1)
        bits.x >>= column % 2 * 4;
    uint32_t nibbles[2] = {bits.x & 0x0f0f0f0f, bits.x >> 4 & 0x0f0f0f0f};
    pumice_f32x8 codes = 0;
    PUMICE_UNROLL
    for (int i = 0; i < values; i++)
        codes[i] = CODE_BITS == 8 ? byte_as_float(bits[i / 4], i % 4)
                                  : byte_as_float(nibbles[i % 2], i / 2);
    return codes * staged_scales[entry] + staged_biases[entry];
}

#endif

/* Runs a statement in which `constant` names the value of `values`, from `least` to `most`. */
/* clang-format off */
#define DISPATCH_VALUES(values, least, most, constant, ...)                                \
    do {                                                                                   \
        if ((most) == 8 && (values) == 8)       { const int constant = 8; __VA_ARGS__; }   \
        else if ((least) == 1 && (values) == 1) { const int constant = 1; __VA_ARGS__; }   \
        else if (TAKES_PAIRS && (values) == 2)  { const int constant = 2; __VA_ARGS__; }   \
        else                                    { const int constant = 4; __VA_ARGS__; }   \
    } while (0)
/* clang-format on */

/* ---- Rounds ---- */

/* A lane's columns, and their place in a row. A lane past the row's end loads nothing. */
struct lane {
    uint32_t column, offset;
    bool in_row;
};

PUMICE_INLINE struct lane lane_of_strip(const bag_args *args, uint32_t strip, uint32_t values)
{
    uint32_t column = (strip * GROUP_LANES + thread_now() % GROUP_LANES) * values;
    return (struct lane){column, offset_of_column(args, column),
                         column < (uint32_t)current.bag.columns};
}

struct round {
    uint32_t thread, first;         /* its place in the staged arrays, and its group's */
    pumice_u32x4 bits[GROUP_LANES]; /* zeros for an entry that has no row */
    pumice_u32x2 scaling;           /* of the lane's own entry, if it has codes */
    uint64_t wave_rows;             /* a bit for each lane whose entry has a row */
};

/* The same bits, for this lane's group. */
PUMICE_INLINE uint32_t rows_in(const struct round *round)
{
    return (uint32_t)(round->wave_rows >> round->first % (uint32_t)pumice_wave_size()) & 255;
}

/* Set if an index is bad. That is rare, so the block reports it afterwards. */
PUMICE_SHARED bool saw_bad_index;

PUMICE_INLINE void load_rows(struct round *round, struct lane lane, int first, int values)
{
    uint32_t wanted = lane.in_row ? rows_in(round) : 0;
    uint64_t addresses[GROUP_LANES / 2];
    PUMICE_UNROLL
    for (int i = 0; i < GROUP_LANES / 2; i++)
        addresses[i] = staged_rows[round->first + (uint32_t)(first + i)] + lane.offset;
    PUMICE_UNROLL
    for (int i = 0; i < GROUP_LANES / 2; i++)
        if (wanted >> (first + i) & 1)
            round->bits[first + i] = load_columns(addresses[i], values);
}

/* Starts the loads. The whole wave must call this and the next. */
PUMICE_INLINE struct round start_round(const bag_args *args, struct entry entry, bool present,
                                       struct lane lane, int values)
{
    uint32_t thread = thread_now() % POOL_THREADS;
    struct round round = {thread, thread & -GROUP_LANES};
    int64_t index = index_of(&args->bags, entry);
    bool wanted = present && !is_padding(current_table(), index);
    bool has_row = wanted && is_row(current_table(), index);
    if (wanted && !has_row)
        __atomic_store_n(&saw_bad_index, true, __ATOMIC_RELAXED);
    uint64_t row = (uintptr_t)row_at(current_table(), has_row ? index : 0);
    round.wave_rows = pumice_ballot(has_row);
    wave_barrier();
    staged_rows[thread] = row;
    staged_weights[thread] = has_row ? entry.weight : 0;
    wave_barrier();
#if !defined(TYPE)
    if (has_row)
        round.scaling = load_scaling(args, row, values);
#endif
    load_rows(&round, lane, 0, values);
    load_rows(&round, lane, GROUP_LANES / 2, values);
    return round;
}

/* Comes between start_round and the first row_of. */
PUMICE_INLINE void finish_round(__attribute__((unused)) const bag_args *args,
                                __attribute__((unused)) const struct round *round)
{
#if !defined(TYPE)
    pumice_f32x2 scaling = CODE_BITS == 4 || code_layout(args->quantization, 0).half_scale
                               ? pumice_unpack_pair(PUMICE_F16, round->scaling.x)
                               : __builtin_bit_cast(pumice_f32x2, round->scaling);
    staged_scales[round->thread] = scaling.x;
    staged_biases[round->thread] = scaling.y;
    wave_barrier();
#endif
}

/* The lane's columns of the round's `i`th row, and that row's weight. */
PUMICE_INLINE pumice_f32x8 row_of(const struct round *round, int i, struct lane lane, int values)
{
    return decode(round->bits[i], round->first + (uint32_t)i, lane.column, values);
}

PUMICE_INLINE float weight_of(const struct round *round, int i)
{
    return staged_weights[round->first + (uint32_t)i];
}

/* ---- What every way of pooling shares ---- */

PUMICE_INLINE bool adds_rows(void)
{
    return pooling_adds(pooling_of(current_table()));
}

/* Makes `number` the current table. Every thread must call it, once the last is finished with. */
PUMICE_INLINE void enter_table(const bag_args *args, uint32_t number)
{
    enum { WORDS = sizeof(struct launch_table) / sizeof(uint32_t) };
    uint32_t word = thread_now();
    if (word < WORDS) {
        uint32_t bits = ((const uint32_t *)&args->tables[args->stored ? 0 : number])[word];
        if (args->stored)
            bits = ((const volatile PUMICE_IN_GLOBAL uint32_t *)&args->stored[number])[word];
        size_t at = (size_t)word * sizeof bits;
        bool counts_bags = at == offsetof(struct bag_table, first_bag) ||
                           at == offsetof(struct bag_table, bag_count);
        ((PUMICE_IN_SHARED uint32_t *)&current)[word] = counts_bags ? bits * args->bag_unit : bits;
    }
    if (word == 0)
        saw_bad_index = false;
    pumice_barrier();
}

/* A member of one of the launch's tables. Were it one load, from either place, the compiler would
 * take the arguments' address, and so copy them all to local memory. */
#define TABLE_MEMBER(args, number, member)                                                        \
    ((args)->stored                                                                               \
         ? ((const volatile PUMICE_IN_GLOBAL struct launch_table *)(args)->stored)[number].member \
         : (args)->tables[number].member)

/* The positions of some bags of one of the launch's tables, unchecked. */
PUMICE_INLINE struct positions claimed_by_table(const bag_args *args, uint32_t number, uint32_t bag,
                                                uint32_t count)
{
    int64_t first = (int64_t)(TABLE_MEMBER(args, number, bag.first_bag) * args->bag_unit) + bag;
    return (struct positions){offset_at(&args->bags, first), offset_at(&args->bags, first + count)};
}
