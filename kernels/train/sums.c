/* The backward pass's sums that no optimizer has a part in, on any GPU. args.h has the method, and
 * terms.h the lanes' columns. Shared memory (LDS) holds
 *
 *     | a staged term for each thread | each wave's sum of one strip, while a span is added up | */
#include <pumice/kernel.h>

#include "kernels/block.h"
#include "kernels/nvidia/pdl.h"
#include "kernels/train/terms.h"

_Static_assert(PUMICE_BLOCK_THREADS == SPAN_THREADS, "a block sums a span, and each wave a chunk");

/* The gradient of each position's weight: its row's dot product with the output's gradient. A group
 * that would do for the widest table takes each. */
PUMICE_KERNEL(weigh_entries, train_args, args)
{
    pdl_begin();
    uint32_t group_bits = group_bits_for((uint32_t)args->widest);
    int64_t position = pumice_global_thread() >> group_bits;
    bool present = position < args->items.capacity;
    const char *row = present ? weighted_row(args, (uint32_t)position) : NULL;
    float sum = 0;
    if (row) {
        struct source source = args->sources[position];
        const struct feature *feature = &args->batch.features[source.feature];
        uint32_t columns = (uint32_t)feature->table.columns;
        PUMICE_NO_UNROLL
        for (uint32_t first = 0; first < columns; first += strip_columns(group_bits)) {
            struct parts parts = parts_of_strip(first, columns, group_bits);
            struct raw_values weights = load_parts(row, feature->type, parts);
            struct raw_values gradient = load_parts(source.gradient, args->source_type, parts);
            sum += dot_parts(unpack_parts(weights, feature->type),
                             clamped(unpack_parts(gradient, args->source_type), args->max_gradient),
                             parts);
        }
    }
    sum = sum_in_group(sum, group_bits);
    if (present && (pumice_thread() & ((1 << group_bits) - 1)) == 0)
        args->weight_gradients[position] = row ? args->weight_gradients[position] * sum : 0;
}

/* Every lane gets the sum of its columns. Each window's items are read during the last one's sum.
 */
PUMICE_INLINE pumice_f32x8 sum_chunk(const train_args *args, uint32_t first, struct parts parts,
                                     uint32_t group_bits)
{
    uint32_t lanes = (uint32_t)pumice_wave_size(), end = first + (1U << args->chunk_bits);
    uint32_t at = first + (uint32_t)pumice_lane();
    pumice_f32x8 sum = 0;
    uint64_t item = args->items.data[at];
    PUMICE_NO_UNROLL
    while (at < end) {
        stage_term(source_of_item(args, item));
        at += lanes;
        if (at < end)
            item = args->items.data[at];
        add_terms(shared_terms(args, lanes, group_bits, false), MOST_TERMS_IN_FLIGHT, parts, &sum);
    }
    return sum_over_groups(sum, group_bits);
}

/* Gives the first wave the sum of all the waves' values. */
PUMICE_INLINE pumice_f32x8 sum_over_waves(pumice_f32x8 values)
{
    PUMICE_SHARED pumice_f32x4 sums[PARTS][PUMICE_BLOCK_THREADS];
    pumice_barrier(); /* the last strip's have been read */
    sums[0][pumice_thread()] = values.lo;
    sums[1][pumice_thread()] = values.hi;
    pumice_barrier();
    PUMICE_NO_UNROLL
    for (int wave = 1; wave < waves_in_block() && pumice_wave() == 0; wave++) {
        int thread = wave * pumice_wave_size() + pumice_lane();
        values += pumice_join(sums[0][thread], sums[1][thread]);
    }
    return values;
}

/* A block for each span. Where the update follows, the first block also settles whether it runs. */
PUMICE_KERNEL(sum_chunks, train_args, args)
{
    pdl_begin();
    uint32_t count = item_count(&args->items);
    if (pumice_block() == 0 && args->optimizer) {
        if (pumice_thread() == 0)
            settle_runs(args, count);
        for (int i = pumice_thread(); i < args->batch.feature_count && may_train(args, 0);
             i += PUMICE_BLOCK_THREADS)
            advance_table(args, i);
    }

    uint32_t chunk = (uint32_t)(pumice_global_thread() / pumice_wave_size());
    uint32_t first = chunk << args->chunk_bits, span = (uint32_t)pumice_block();
    bool whole_span = is_inside_run(args, (int)bits_of_level(args, 2), span, count);
    if (!is_inside_run(args, args->chunk_bits, chunk, count))
        return;
    uint32_t feature = feature_of_key(&args->batch, key_at(&args->items, first));
    uint32_t columns = (uint32_t)args->batch.features[feature].table.columns;
    uint32_t group_bits = group_bits_for(columns);
    PUMICE_NO_UNROLL
    for (uint32_t column = 0; column < columns; column += strip_columns(group_bits)) {
        struct parts parts = parts_of_strip(column, columns, group_bits);
        pumice_f32x8 sum = sum_chunk(args, first, parts, group_bits);
        if (whole_span)
            sum = sum_over_waves(sum);
        if ((whole_span ? pumice_thread() : pumice_lane()) >> group_bits == 0)
            store_parts(sum_from(args, first), PUMICE_F32, parts, sum);
    }
}
