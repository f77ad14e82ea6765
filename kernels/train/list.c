/* The steps of the backward pass that deal in positions and runs, on any GPU. args.h has the
 * method.
 *
 * In list_entries a block takes a share of one feature's positions, a tile at a time. To find their
 * bags, a thread walks along a few neighbouring positions. To read and write, neighbouring threads
 * take neighbouring positions. Shared memory (LDS) joins the two:
 *
 *     | the bag of each position in the tile | a total for each wave, for scans |
 *
 * The last two kernels are all of a call that wants an entry for each index. */
#include <pumice/kernel.h>

#include "kernels/nvidia/pdl.h"
#include "kernels/sort/runs.h"
#include "kernels/train/spread.h"

/* A thread for each bag, though a whole wave counts a long one. Only means that may leave entries
 * out need it. */
PUMICE_KERNEL(size_bags, train_args, args)
{
    pdl_begin();
    const struct batch *batch = &args->batch;
    int64_t id = pumice_global_thread();
    int feature = id < batch->bags.bag_count ? feature_of_bag(batch, (uint32_t)id) : 0;
    const struct bag_table *table = &batch->features[feature].table;
    bool is_mean = id < batch->bags.bag_count && pooling_of(table) == PUMICE_POOL_MEAN;
    struct positions bag = is_mean ? find_bags(&batch->bags, table, id - table->first_bag, 1, false)
                                   : (struct positions){0};
    bool is_long = bag.end - bag.begin > 2 * (int64_t)pumice_wave_size();
    uint32_t size = is_long ? 0 : bag_size(&batch->bags, table, bag);
    for (uint64_t left = pumice_ballot(is_long); left; left &= left - 1) {
        int lane = lowest_lane(left);
        table = &batch->features[pumice_shuffle((uint32_t)feature, lane)].table;
        uint32_t end = pumice_shuffle((uint32_t)bag.end, lane), kept = 0;
        for (uint32_t at = pumice_shuffle((uint32_t)bag.begin, lane) + (uint32_t)pumice_lane();
             at < end; at += (uint32_t)pumice_wave_size())
            kept += !is_left_out(&batch->bags, table, index_at(&batch->bags, at));
        kept = pumice_shuffle(sum_through_lane(kept), pumice_wave_size() - 1);
        size = pumice_lane() == lane ? kept : size;
    }
    if (is_mean)
        args->bag_sizes[id] = size;
}

/* ---- What the blocks of list_entries share out evenly ---- */

PUMICE_INLINE void check_offsets(const train_args *args, uint32_t first, uint32_t step)
{
    const struct batch *batch = &args->batch;
    const struct bags *bags = &batch->bags;
    PUMICE_NO_UNROLL
    for (uint32_t id = first; id < checked_bags(batch); id += step) {
        if (bags->pooled && is_bag((struct positions){offset_at(bags, id), offset_at(bags, id + 1)},
                                   bags->index_count))
            continue;
        int feature = bags->pooled ? feature_of_bag(batch, id) : (int)id;
        check_bag(args, feature, bags->pooled ? id - batch->features[feature].table.first_bag : 0);
    }
}

/* The weights of positions that belong to no feature have no gradient. */
PUMICE_INLINE void clear_unused_weights(const train_args *args, uint32_t first, uint32_t step)
{
    const struct batch *batch = &args->batch;
    uint32_t begin = batch->facts[0].begin, used = batch->summary->entries;
    for (uint32_t at = first; at < args->items.capacity - used; at += step)
        args->weight_gradients[at < begin ? at : at + used] = 0;
}

/* ---- Listing a share ---- */

/* A feature, in registers. */
struct listed_feature {
    struct bag_table table;
    struct feature_facts facts;
    int64_t first_key;
    int32_t number;
};

PUMICE_INLINE int64_t end_of_bag(const struct bags *bags, const struct listed_feature *feature,
                                 uint32_t bag)
{
    return offset_at(bags, (int64_t)feature->table.first_bag + bag + 1);
}

/* The bag that holds a position. If the feature's bags are equally long, the first guess is right.
 * Bad offsets give some bag of the feature. */
PUMICE_INLINE uint32_t bag_at(const struct bags *bags, const struct listed_feature *feature,
                              uint32_t position)
{
    uint32_t count = feature->table.bag_count, first = 0;
    uint32_t guess = (position - feature->facts.begin) / feature->facts.bag_length;
    struct positions bag = claimed_bags(bags, &feature->table, guess < count ? guess : 0, 1);
    if (guess < count && bag.begin <= position && position < bag.end)
        return guess;
    PUMICE_NO_UNROLL
    for (; count > 1; count -= count / 2)
        first += end_of_bag(bags, feature, first + count / 2 - 1) <= position ? count / 2 : 0;
    return first;
}

/* The padding keeps a thread's neighbouring positions out of the next thread's banks. */
PUMICE_SHARED uint32_t bags_of_tile[SORT_TILE + SORT_TILE / 32];

PUMICE_INLINE PUMICE_IN_SHARED uint32_t *bag_in_tile(uint32_t at)
{
    return &bags_of_tile[at + at / 32];
}

PUMICE_INLINE void find_bags_of_tile(const struct bags *bags, const struct listed_feature *feature,
                                     uint32_t first, uint32_t count)
{
    uint32_t each = (count + SORT_THREADS - 1) / SORT_THREADS,
             begin = (uint32_t)pumice_thread() * each;
    uint32_t bag = 0;
    int64_t end = 0;
    pumice_barrier(); /* the last tile's have been read */
    PUMICE_NO_UNROLL
    for (uint32_t at = begin; at < begin + each && at < count; at++) {
        if (at > begin && first + at >= end && bag + 1 < feature->table.bag_count)
            end = end_of_bag(bags, feature, ++bag);
        if (first + at >= end) {
            bag = bag_at(bags, feature, first + at);
            end = end_of_bag(bags, feature, bag);
        }
        *bag_in_tile(at) = bag;
    }
    pumice_barrier();
}

PUMICE_INLINE float pooling_factor(const train_args *args, const struct bag_table *table,
                                   uint32_t bag)
{
    if (pooling_of(table) != PUMICE_POOL_MEAN)
        return 1;
    struct positions entries = claimed_bags(&args->batch.bags, table, bag, 1);
    return 1 / (float)(args->bag_sizes ? args->bag_sizes[table->first_bag + bag]
                                       : (uint32_t)entries.end - (uint32_t)entries.begin);
}

/* `row` is that of the gradient. */
PUMICE_INLINE uint64_t item_of(const train_args *args, const struct listed_feature *feature,
                               uint32_t position, int64_t index, float weight, uint32_t row)
{
    const struct bag_table *table = &feature->table;
    bool has_row = is_row(table, index) && !is_padding(table, index);
    uint64_t key = has_row ? (uint64_t)(feature->first_key + index) : args->items.no_key;
    if (!args->sources) {
        uint64_t offset = (uint64_t)(table->output_offset + row * table->output_pitch);
        return make_item(&args->items, key, (uint32_t)(offset >> args->offset_bits));
    }
    if (has_row)
        record_source(args, table, feature->number, row, pooling_factor(args, table, row), weight,
                      position);
    else if (args->weight_gradients)
        args->weight_gradients[position] = 0;
    return make_item(&args->items, key, position);
}

PUMICE_INLINE void list_tile(const train_args *args, const struct listed_feature *feature,
                             uint32_t first, uint32_t count, uint64_t *to)
{
    enum { AT_ONCE = 4 };
    const struct bags *bags = &args->batch.bags;
    if (bags->pooled)
        find_bags_of_tile(bags, feature, first, count);
    PUMICE_NO_UNROLL
    for (uint32_t start = (uint32_t)pumice_thread(); start < count;
         start += AT_ONCE * SORT_THREADS) {
        int64_t indices[AT_ONCE];
        float weights[AT_ONCE];
        PUMICE_UNROLL
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t at = start + i * SORT_THREADS;
            indices[i] = index_at(bags, first + (at < count ? at : 0));
            weights[i] = weight_at(bags, first + (at < count ? at : 0));
        }
        PUMICE_NO_UNROLL
        for (uint32_t at = start; at < count && at < start + AT_ONCE * SORT_THREADS;
             at += SORT_THREADS) {
            if (!is_row(&feature->table, indices[0]) &&
                !is_left_out(bags, &feature->table, indices[0])) {
                note_bad(args);
                report_index(bags, &feature->table, first + at, indices[0]);
            }
            to[at] = item_of(args, feature, first + at, indices[0], weights[0],
                             bags->pooled ? *bag_in_tile(at) : first + at);
            PUMICE_UNROLL
            for (int i = 1; i < AT_ONCE; i++) {
                indices[i - 1] = indices[i];
                weights[i - 1] = weights[i];
            }
        }
    }
}

/* Each block also tells the sort about its share. */
PUMICE_KERNEL(list_entries, list_args, both)
{
    pdl_begin();
    const train_args *args = &both->train;
    const struct batch *batch = &args->batch;
    const struct feature_place *places = batch->places;
    uint32_t block = (uint32_t)pumice_block(), features = (uint32_t)batch->feature_count;
    uint32_t place = wave_search(&places->first_share, sizeof *places, features + 1, block);
    struct sort_share share = {0};
    if (place < features) {
        int32_t number = (int32_t)places[place].feature;
        const struct feature *described = &batch->features[number];
        struct listed_feature feature = {described->table, batch->facts[number],
                                         described->first_key, number};
        struct feature_place first = places[described->first_place];
        uint32_t done = (block - (uint32_t)places[place].first_share) * batch->share_length;
        uint32_t left = feature.facts.end - feature.facts.begin - done;
        uint32_t begin = places[place].first_item + done;
        share = (struct sort_share){
            .items = {begin, begin + (left < batch->share_length ? left : batch->share_length)},
            .segment = {first.first_item, places[described->end_place].first_item},
            .shares = {(uint32_t)first.first_share,
                       (uint32_t)places[described->end_place].first_share},
            .first_key = (uint64_t)feature.first_key,
            .keys = (uint64_t)feature.table.rows};
        PUMICE_NO_UNROLL
        for (uint32_t at = share.items.begin; at < share.items.end; at += SORT_TILE)
            list_tile(args, &feature, feature.facts.begin + done + (at - begin),
                      share.items.end - at < SORT_TILE ? share.items.end - at : SORT_TILE,
                      input_of_pass(&both->sort, share.keys, 0) + at);
    }
    if (pumice_thread() == 0 && block < both->sort.share_count)
        both->sort.shares[block] = share;

    uint32_t id = (uint32_t)pumice_global_thread(), threads = both->blocks * SORT_THREADS;
    for (uint32_t at = id; at < both->sort.group_count_words; at += threads)
        both->sort.group_counts[at] = 0;
    check_offsets(args, id, threads);
    if (args->weight_gradients)
        clear_unused_weights(args, id, threads);
}

PUMICE_KERNEL(list_sparse, train_args, args)
{
    pdl_begin();
    if (pumice_global_thread() < item_count(&args->items))
        list_sparse_entry(args, (uint32_t)pumice_global_thread());
}

/* A thread for each bag, and each column of the widest table. */
PUMICE_KERNEL(route_maxima, train_args, args)
{
    pdl_begin();
    int64_t bag = pumice_global_thread() / args->widest;
    if (bag >= args->batch.bags.bag_count)
        return;
    int feature = feature_of_bag(&args->batch, (uint32_t)bag);
    route_column(args, feature, bag - args->batch.features[feature].table.first_bag,
                 (int32_t)(pumice_global_thread() - bag * args->widest));
}

/* A sparse gradient gets its entries in order, so each wave that appends to it must know how many
 * runs start before its range. */
PUMICE_KERNEL(number_runs, train_args, args)
{
    pdl_begin();
    const struct items *items = &args->items;
    struct scan runs = runs_before_share(items);
    if (pumice_global_thread() == 0)
        settle_runs(args, runs.total);
    struct share share = share_of(items, (uint32_t)pumice_block());
    for (uint32_t first = share.begin; first < share.end; first += SORT_THREADS) {
        uint32_t at = first + (uint32_t)pumice_thread();
        bool starts = at < share.end && starts_run(items, at);
        uint32_t number = number_run(starts, &runs.before);
        if (at < share.end && at % args->range == 0)
            args->first_runs[at / args->range] = number + !starts;
    }
}

/* ---- An entry for each index: see spread.h ---- */

PUMICE_KERNEL(check_entries, spread_args, args)
{
    pdl_begin();
    bool is_bad =
        meets_bad_data(args, pumice_global_thread(), (int64_t)args->checkers * SORT_THREADS);
    uint32_t verdict = block_count(is_bad).total;
    if (pumice_thread() == 0)
        args->verdicts[pumice_block()] = verdict;
    if (pumice_global_thread() == 0 && args->sparse.count)
        *args->sparse.count = args->bags.index_count;
}

/* A thread finds the source of each position in the block's tile, and then all of them copy. */
PUMICE_KERNEL(spread_entries, spread_args, args)
{
    PUMICE_SHARED struct source sources[SORT_THREADS];
    pdl_begin();
    uint32_t thread = (uint32_t)pumice_thread(), first = (uint32_t)pumice_block() * args->tile;
    uint32_t left = (uint32_t)args->bags.index_count - first;
    uint32_t count = left < args->tile ? left : args->tile;
    bool is_spoilt = block_count(thread < args->checkers && args->verdicts[thread]).total;
    if (thread < count)
        sources[thread] = open_entry(args, first + thread, is_spoilt);
    pumice_barrier();
    uint32_t vectors = (uint32_t)args->table.columns / args->values;
    PUMICE_NO_UNROLL
    for (uint32_t at = thread; at < count * vectors; at += SORT_THREADS) {
        struct source source = sources[at / vectors];
        size_t column = (size_t)(at % vectors) * args->values;
        const float *from = source.gradient ? (const float *)source.gradient + column : NULL;
        float *to = values_of_entry(args, first + at / vectors) + column;
        if (args->values == 4)
            pumice_store(pumice_opaque(to), PUMICE_F32, 4,
                         from ? pumice_load(from, PUMICE_F32, 4) * source.scale : 0);
        else
            *to = from ? *from * source.scale : 0;
    }
}
