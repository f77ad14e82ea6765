/* The steps of the backward pass that deal in values, on any GPU. See args.h.
 *
 * A group of lanes, a power of two, shares a row. A lane takes VALUES columns at a time, which the
 * host has checked that every width, pitch and address allows. */
#include <pumice/kernel.h>

#include "kernels/train/args.h"
#include "kernels/values.h"

enum { CHUNK = 1 << GPU_CHUNK_BITS, MOST_IN_FLIGHT = 4 };

struct seat {
    uint32_t group;
    uint32_t first_column, step;
};

PUMICE_INLINE struct seat find_seat(const train_args *args)
{
    uint32_t lanes = 1U << args->group_bits;
    return (struct seat){(uint32_t)(pumice_global_thread() >> args->group_bits),
                         ((uint32_t)pumice_thread() & (lanes - 1)) * VALUES, lanes * VALUES};
}

/* The whole wave must call it. */
PUMICE_INLINE float group_sum(const train_args *args, float value)
{
    for (int step = 1 << args->group_bits >> 1; step > 0; step /= 2)
        value += pumice_shuffle_float(value, pumice_lane() ^ step);
    return value;
}

PUMICE_INLINE float dot(pumice_f32x8 a, pumice_f32x8 b)
{
    float sum = 0;
    PUMICE_UNROLL
    for (int i = 0; i < VALUES; i++)
        sum += a[i] * b[i];
    return sum;
}

/* A group for each position. */
PUMICE_KERNEL(weigh_entries, train_args, args)
{
    struct seat seat = find_seat(args);
    bool present = seat.group < args->items.capacity;
    const char *row = present ? row_of_position(args, seat.group) : NULL;
    float sum = 0;
    if (row) {
        struct source source = args->sources[seat.group];
        const struct feature *feature = &args->batch.features[source.feature];
        for (uint32_t at = seat.first_column; at < (uint32_t)feature->table.columns;
             at += seat.step)
            sum += dot(load_values(row, feature->type, at, VALUES),
                       load_values(source.gradient, args->source_type, at, VALUES));
    }
    sum = group_sum(args, sum);
    if (present && seat.first_column == 0)
        args->weight_gradients[seat.group] = row ? args->weight_gradients[seat.group] * sum : 0;
}

/* ---- Summing ---- */

/* Level 0 is the sorted entries, and level 1 the sums of chunks of them. */
PUMICE_INLINE float *chunk_sum(const train_args *args, int level, uint32_t chunk)
{
    for (int below = 1; below < level; below++)
        chunk += args->items.capacity >> below * GPU_CHUNK_BITS;
    return args->chunk_sums + (uint64_t)chunk * (uint32_t)args->widest;
}

/* Adds a level's terms from `begin` to `end`, in order, loading `in_flight` at a time. */
PUMICE_INLINE void add_terms(const train_args *args, int level, uint32_t begin, uint32_t end,
                             uint32_t column, uint32_t in_flight, pumice_f32x8 *sum)
{
    pumice_type type = level ? PUMICE_F32 : args->source_type;
    const float *sums = chunk_sum(args, level, 0);
    PUMICE_NO_UNROLL
    for (uint32_t first = begin; first < end; first += in_flight) {
        struct source sources[MOST_IN_FLIGHT];
        struct raw_values raw[MOST_IN_FLIGHT];
        PUMICE_UNROLL
        for (uint32_t i = 0; i < in_flight; i++) {
            uint32_t at = first + i < end ? first + i : first;
            sources[i] =
                level
                    ? (struct source){(const char *)(sums + (uint64_t)at * (uint32_t)args->widest),
                                      1}
                    : args->sorted_sources[at];
        }
        PUMICE_UNROLL
        for (uint32_t i = 0; i < in_flight; i++)
            raw[i] = load_raw(sources[i].gradient, type, column, VALUES);
        PUMICE_UNROLL
        for (uint32_t i = 0; i < in_flight; i++)
            if (first + i < end)
                *sum += unpack_raw(raw[i], type) * sources[i].scale;
    }
}

/* A group for each chunk of `level`. */
PUMICE_KERNEL(sum_chunks, train_args, args)
{
    struct seat seat = find_seat(args);
    int bits = args->level * GPU_CHUNK_BITS;
    if (seat.group >= args->items.capacity >> bits || !args->batch.tally->runs ||
        !is_inside_run(args, bits, seat.group))
        return;
    int feature = args->sorted_sources[seat.group << bits].feature;
    uint32_t columns = (uint32_t)args->batch.features[feature].table.columns;
    for (uint32_t at = seat.first_column; at < columns; at += seat.step) {
        pumice_f32x8 sum = 0;
        add_terms(args, args->level - 1, seat.group * CHUNK, (seat.group + 1) * CHUNK, at,
                  MOST_IN_FLIGHT, &sum);
        pumice_store(chunk_sum(args, args->level, seat.group) + at, PUMICE_F32, VALUES, sum);
    }
}

/* Goes along a run, at each point in the largest chunks that start there and fit. */
PUMICE_INLINE pumice_f32x8 sum_run(const train_args *args, const struct run *run, uint32_t column)
{
    pumice_f32x8 sum =
        load_values(run->head.gradient, args->source_type, column, VALUES) * run->head.scale;
    PUMICE_NO_UNROLL
    for (uint32_t at = run->begin + 1; at < run->end;) {
        int aligned = __builtin_ctz(at), fitting = 31 - __builtin_clz(run->end - at);
        int level = (aligned < fitting ? aligned : fitting) / GPU_CHUNK_BITS;
        level = level < args->levels ? level : args->levels;
        int bits = level * GPU_CHUNK_BITS;
        uint32_t begin = at >> bits, end = run->end >> bits, next_chunk = (begin | (CHUNK - 1)) + 1;
        end = level < args->levels && next_chunk < end ? next_chunk : end;
        add_terms(args, level, begin, end, column, 2, &sum);
        at = end << bits;
    }
    return sum;
}

/* ---- Updating ---- */

PUMICE_INLINE pumice_f32x8 rounded_at_random(pumice_f32x8 values, pumice_type type, uint32_t salt)
{
    PUMICE_UNROLL
    for (int i = 0; i < VALUES; i++)
        values[i] =
            round_at_random(values[i], type, mix_bits(salt + (uint32_t)i / 2) >> i % 2 * 16);
    return values;
}

/* Gives the gradient over the root of its sum of squares, which it brings up to date. */
PUMICE_INLINE pumice_f32x8 adagrad_direction(const train_args *args, float *state,
                                             pumice_f32x8 gradient)
{
    pumice_f32x8 squares = pumice_load(state, PUMICE_F32, VALUES) + gradient * gradient;
    pumice_store(state, PUMICE_F32, VALUES, squares);
    return gradient / (__builtin_elementwise_sqrt(squares) + args->epsilon);
}

/* Gives the row's own learning rate. The whole wave must call it; `state` is NULL in all lanes but
 * the first of each group that has a run. */
PUMICE_INLINE float rowwise_rate(const train_args *args, float *state, float mean_square)
{
    float sum = group_sum(args, mean_square + (state ? *state : 0));
    if (state)
        *state = sum;
    return learning_rate(args) / (__builtin_elementwise_sqrt(sum) + args->epsilon);
}

PUMICE_INLINE void store_row(const train_args *args, const struct run *run, uint32_t column,
                             pumice_f32x8 values)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    if (rounds_at_random(feature)) {
        uint32_t salt = salt_of_run(args, run) + column;
        values = feature->type == PUMICE_F16 ? rounded_at_random(values, PUMICE_F16, salt)
                                             : rounded_at_random(values, PUMICE_BF16, salt);
    }
    store_values(run->row, feature->type, column, VALUES, values);
}

/* The row's load is started before its gradient is summed. Row-wise Adagrad needs all of that
 * gradient before it can change any of the row, so where a lane has several vectors it sums them
 * twice. A group without a run only takes part in the shuffles. */
PUMICE_INLINE void update_row(const train_args *args, struct seat seat, const struct run *run,
                              bool present, enum optimizer optimizer)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    uint32_t columns = present ? (uint32_t)feature->table.columns : 0;
    bool twice = optimizer == ROWWISE_ADAGRAD && (uint32_t)args->widest > seat.step;
    float rate = learning_rate(args), squares = 0;
    PUMICE_NO_UNROLL
    for (int pass = !twice; pass < 2; pass++) {
        PUMICE_NO_UNROLL
        for (uint32_t start = 0; start < (uint32_t)args->widest; start += seat.step) {
            uint32_t at = start + seat.first_column;
            struct raw_values old = {0};
            if (at < columns && pass && optimizer != KEEP_GRADIENT)
                old = load_raw(run->row, feature->type, at, VALUES);
            pumice_f32x8 gradient = at < columns ? sum_run(args, run, at) : 0;
            if (optimizer == ROWWISE_ADAGRAD && !(twice && pass))
                squares += dot(gradient, gradient);
            if (optimizer == ROWWISE_ADAGRAD && pass && start == 0)
                rate = rowwise_rate(args,
                                    present && at == 0 ? feature->optimizer_state +
                                                             row_of_item(args, feature, run->begin)
                                                       : NULL,
                                    squares / (float)feature->table.columns);
            if (at >= columns || !pass)
                continue;
            if (optimizer == ADAGRAD)
                gradient =
                    adagrad_direction(args,
                                      feature->optimizer_state +
                                          row_of_item(args, feature, run->begin) * columns + at,
                                      gradient);
            if (optimizer == KEEP_GRADIENT)
                store_values(run->row, PUMICE_F32, at, VALUES, gradient);
            else
                store_row(args, run, at, unpack_raw(old, feature->type) - rate * gradient);
        }
    }
}

/* Only the device knows how many runs there are, so the groups stride over them: together, which
 * keeps a host table's rows in order. Each asks for its next record before it works on this one. */
PUMICE_INLINE void update_rows(const train_args *args, enum optimizer optimizer)
{
    struct seat seat = find_seat(args);
    uint32_t runs = args->batch.tally->runs;
    uint32_t first_in_wave = seat.group - ((uint32_t)pumice_lane() >> args->group_bits);
    if (first_in_wave >= runs)
        return;
    struct run next;
    copy_wide(&next, &args->runs[seat.group < runs ? seat.group : 0], sizeof next);
    PUMICE_NO_UNROLL
    for (uint32_t done = 0; first_in_wave + done < runs; done += args->groups) {
        struct run run = next;
        uint32_t following = seat.group + done + args->groups;
        copy_wide(&next, &args->runs[following < runs ? following : 0], sizeof next);
        update_row(args, seat, &run, seat.group + done < runs, optimizer);
    }
}

PUMICE_KERNEL(keep_gradient, train_args, args)
{
    update_rows(args, KEEP_GRADIENT);
}

PUMICE_KERNEL(sgd, train_args, args)
{
    update_rows(args, SGD);
}

PUMICE_KERNEL(adagrad, train_args, args)
{
    update_rows(args, ADAGRAD);
}

PUMICE_KERNEL(rowwise_adagrad, train_args, args)
{
    update_rows(args, ROWWISE_ADAGRAD);
}
