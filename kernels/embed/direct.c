/* Embedding bags with no tiles, on any GPU: a thread's number gives its table, bag and columns.
 *
 * It serves the commonest launch, in which float tables have one width and one batch, and rows are
 * added. With nothing to sort or share out, a thread needs few registers, so a compute unit holds
 * up to twice the waves of pool.c, and none of them waits at a barrier. That counts most where bags
 * are short, or popular rows come from the caches. The bits are the same.
 *
 * A lane loads 16 bytes of a row. The lanes of a wave that share a bag are a group, and they take
 * as many of its entries at a time as there are lanes. Each checks one, and stages its row's
 * address in shared memory (LDS). Then they all go through those rows, four at a time.
 *
 * Long bags are left to a launch of pool.c, which runs beside this one. A TYPE of f16 stands for
 * bf16 too. */
#include <pumice/kernel.h>

#include "kernels/embed/args.h"
#include "kernels/embed/entries.h"
#include "kernels/nvidia/pdl.h"
#include "kernels/values.h"
#include "kernels/wave.h"

_Static_assert(PUMICE_BLOCK_THREADS == DIRECT_THREADS, "the host counts the blocks for this");

enum { LANE_VALUES = DIRECT_BYTES / TYPE_BYTES(TYPE) };

/* What each lane tells its group. */
PUMICE_SHARED union {
    uint64_t by_thread[DIRECT_THREADS];
    _Alignas(16) uint64_t by_step[DIRECT_THREADS / DIRECT_ROWS][DIRECT_ROWS];
} staged_rows;

PUMICE_SHARED union {
    float by_thread[DIRECT_THREADS];
    _Alignas(16) float by_step[DIRECT_THREADS / DIRECT_ROWS][DIRECT_ROWS];
} staged_weights;

/* What a thread needs again only at the end. Its registers are better spent on rows. */
PUMICE_SHARED struct pending {
    _Alignas(8) uint32_t bag;
    uint32_t rows; /* that it has added */
} pending[DIRECT_THREADS];

/* The entries of a bag that are still to be added. */
struct entries {
    uint32_t first;
    int32_t count;
};

/* Neighbouring lanes read an offset each, so the whole wave must call it. A bad one gives a count
 * below zero. */
PUMICE_INLINE struct entries entries_of(const struct bags *bags, uint32_t bag)
{
    bool reads_end = thread_now() % 2;
    uint64_t offset = (uint64_t)offset_at(bags, bag + reads_end);
    int32_t mine = offset <= (uint64_t)bags->index_count ? (int32_t)offset : -1;
    int32_t other = (int32_t)pumice_shuffle((uint32_t)mine, pumice_lane() ^ 1);
    int32_t begin = reads_end ? other : mine, end = reads_end ? mine : other;
    return (struct entries){(uint32_t)begin, (begin | end) < 0 ? -1 : end - begin};
}

/* Stages the group's next entries, and gives a bit for each that has a row. The whole wave must
 * call it. */
PUMICE_INLINE lane_bits stage_entries(const direct_args *args, const struct bag_table *table,
                                      struct entries entries, bool *saw_bad_index)
{
    uint32_t thread = thread_now(), in_group = thread & (args->group_lanes - 1);
    bool present = (int32_t)in_group < entries.count;
    struct entry entry = read_entry(&args->bags, entries.first + in_group, present);
    int64_t index = index_of(&args->bags, entry);
    bool wanted = present & !is_padding(table, index), has_row = wanted & is_row(table, index);
    *saw_bad_index |= wanted != has_row;
    uint32_t first_lane = (thread - in_group) % (uint32_t)pumice_wave_size();
    lane_bits with_rows = (lane_bits)pumice_ballot(has_row) >> first_lane & args->group_mask;
    pending[thread].rows += count_lanes(with_rows);
    wave_barrier();
    staged_rows.by_thread[thread] = (uintptr_t)row_at(table, has_row ? index : 0);
    staged_weights.by_thread[thread] = has_row ? entry.weight : 0;
    wave_barrier();
    return with_rows;
}

/* A pair is added only if it has a row. That branch also keeps the assembler from adding before all
 * the loads start. */
PUMICE_INLINE void add_rows(pumice_type type, uint32_t step, uint32_t with_rows, uint32_t offset,
                            pumice_f32x8 *sum)
{
    uint64_t addresses[DIRECT_ROWS];
    pumice_u32x4 bits[DIRECT_ROWS];
    PUMICE_UNROLL
    for (int i = 0; i < DIRECT_ROWS; i++)
        addresses[i] = staged_rows.by_step[step][i] + offset;
    PUMICE_UNROLL
    for (int i = 0; i < DIRECT_ROWS; i++)
        bits[i] =
            with_rows >> i & 1 ? pumice_load_bits((const char *)addresses[i], DIRECT_BYTES) : 0;
    PUMICE_UNROLL
    for (int i = 0; i < DIRECT_ROWS; i += 2)
        if (opaque_word(with_rows) >> i & 3) {
            *sum += pumice_unpack(type, bits[i]) * staged_weights.by_step[step][i];
            *sum += pumice_unpack(type, bits[i + 1]) * staged_weights.by_step[step][i + 1];
        }
}

/* `type` must be a constant. */
PUMICE_INLINE void add_staged(const direct_args *args, pumice_type type, lane_bits with_rows,
                              uint32_t offset, pumice_f32x8 *sum)
{
    uint32_t step = (thread_now() & -args->group_lanes) / DIRECT_ROWS;
    PUMICE_NO_UNROLL
    for (; with_rows; with_rows >>= DIRECT_ROWS)
        add_rows(type, step++, (uint32_t)with_rows, offset, sum);
}

PUMICE_INLINE void store_sum(const direct_args *args, const struct bag_table *table,
                             struct pending done, uint32_t column, pumice_f32x8 sum)
{
    if (pooling_of(table) == PUMICE_POOL_MEAN && done.rows > 1) {
        PUMICE_UNROLL
        for (int i = 0; i < LANE_VALUES; i++)
            sum[i] /= (float)done.rows;
    }
    store_values(output_at(args->output, table, done.bag), args->output_type, column, LANE_VALUES,
                 sum);
}

/* Bad data is rare, so one thread goes through its bag again to report it. */
PUMICE_INLINE void report_bad_data(const direct_args *args, const struct bag_table *table,
                                   uint32_t bag)
{
    struct positions found = find_bags(&args->bags, table, bag, 1, true);
    if (args->checks_first_offset && table->first_bag + bag == 0)
        check_first_offset(&args->bags, found.begin);
    if (found.end - found.begin < args->least_long_length)
        report_bad_index(&args->bags, table, found);
}

PUMICE_KERNEL(pool_directly, direct_args, args)
{
    uint32_t block = (uint32_t)pumice_block();
    const struct bag_table *table = &args->tables[take_quotient(&block, args->blocks_per_table)];
    uint32_t in_table = block * DIRECT_THREADS + thread_now(), bag = in_table >> args->bag_bits;
    uint32_t offset = (in_table - (bag << args->bag_bits)) * DIRECT_BYTES;
    bool exists = bag < args->batch;
    pending[thread_now()] = (struct pending){bag};
    bag = table->first_bag + (exists ? bag : 0);

    pdl_begin_beside(args->runs_beside);
    struct entries entries = entries_of(&args->bags, bag);
    bool saw_bad_data = entries.count < 0 || (bag == 0 && entries.first != 0);
    bool is_mine = exists && entries.count < (int64_t)args->least_long_length;
    entries.count = is_mine ? entries.count : 0;
    pumice_f32x8 sum = 0;
    PUMICE_NO_UNROLL
    while (pumice_ballot(entries.count > 0)) {
        lane_bits with_rows = stage_entries(args, table, entries, &saw_bad_data);
        entries.first += args->group_lanes;
        entries.count = (entries.count > 0 ? entries.count : 0) - (int32_t)args->group_lanes;
        with_rows = offset < args->row_bytes ? with_rows : 0;
        if (TYPE == PUMICE_F16 && args->type == PUMICE_BF16)
            add_staged(args, PUMICE_BF16, with_rows, offset, &sum);
        else
            add_staged(args, TYPE, with_rows, offset, &sum);
    }
    struct pending done = pending[thread_now()];
    if (is_mine && offset < args->row_bytes)
        store_sum(args, table, done, offset / TYPE_BYTES(TYPE), sum);
    if (pumice_ballot(saw_bad_data) && exists && offset == 0)
        report_bad_data(args, table, done.bag);
    pdl_end_beside(args->runs_beside);
}
