/* The steps of the backward pass that deal in values, on any GPU. args.h has the method.
 *
 * A group of lanes shares a row: the gradient of one position in weigh_entries, of one chunk in
 * sum_chunks, and of one run in the kernels that update. A group is a power of two, and at most a
 * wave. A lane takes VALUES columns at a time, which the host has checked that every width, pitch
 * and address allows. With groups of 4 lanes, and VALUES of 8:
 *
 *     columns   0-7  8-15  16-23  24-31 | 32-39  40-47 ...
 *     lane      0    1     2      3     | 0      1
 *
 * The accumulators are in registers, and a group sums across its lanes by shuffles. There is no
 * shared memory (LDS). The manifest asks for 3 blocks on an SM, which leaves a thread 80 registers
 * for the old row, the next run's record and the gradients in flight. */
#include <pumice/kernel.h>

#include "kernels/values.h"

typedef pumice_f32x8 floats;
#define square_roots __builtin_elementwise_sqrt
#include "kernels/train/optimizers.h"

enum {
    CHUNK = 1 << GPU_CHUNK_BITS,
    /* The gradients that a lane loads before it adds any. An update has fewer registers to spare,
     * and most of its runs are short. */
    CHUNK_TERMS_IN_FLIGHT = 4,
    RUN_TERMS_IN_FLIGHT = 2,
};

_Static_assert(VALUES == 1 || VALUES == 4 || VALUES == 8, "a lane's columns are whole accesses");
_Static_assert(PUMICE_BLOCK_THREADS % 64 == 0, "a block is whole waves, and so whole groups");
_Static_assert(RUN_TERMS_IN_FLIGHT <= CHUNK_TERMS_IN_FLIGHT, "add_terms has room for either");

/* What a thread owns: in its group's row, VALUES columns in every `step`. */
struct thread_index {
    uint32_t group;
    uint32_t first_column, step;
};

PUMICE_INLINE struct thread_index find_thread_index(const train_args *args)
{
    uint32_t lanes = 1U << args->group_bits;
    return (struct thread_index){(uint32_t)(pumice_global_thread() >> args->group_bits),
                                 ((uint32_t)pumice_thread() & (lanes - 1)) * VALUES,
                                 lanes * VALUES};
}

PUMICE_INLINE float dot(pumice_f32x8 a, pumice_f32x8 b)
{
    float sum = 0;
    PUMICE_UNROLL
    for (int i = 0; i < VALUES; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Sums over the lanes that share a row. The whole wave must call it. */
PUMICE_INLINE float group_sum(const train_args *args, float value)
{
    for (int step = 1 << args->group_bits >> 1; step > 0; step /= 2)
        value += pumice_shuffle_float(value, pumice_lane() ^ step);
    return value;
}

PUMICE_INLINE pumice_f32x8 clamped(pumice_f32x8 values, float limit)
{
    if (limit == 0)
        return values;
    PUMICE_UNROLL
    for (int i = 0; i < VALUES; i++)
        values[i] = clamp_gradient(values[i], limit);
    return values;
}

PUMICE_INLINE pumice_f32x8 load_source(const train_args *args, struct source source,
                                       uint32_t column)
{
    return clamped(load_values(source.gradient, args->source_type, column, VALUES),
                   args->max_gradient);
}

/* The gradient of each position's weight: its row's dot product with the output's gradient. */
PUMICE_KERNEL(weigh_entries, train_args, args)
{
    struct thread_index self = find_thread_index(args);
    bool present = self.group < args->items.capacity;
    const char *row = present ? weighted_row(args, self.group) : NULL;
    float sum = 0;
    if (row) {
        struct source source = args->sources[self.group];
        const struct feature *feature = &args->batch.features[source.feature];
        for (uint32_t at = self.first_column; at < (uint32_t)feature->table.columns;
             at += self.step)
            sum += dot(load_values(row, feature->type, at, VALUES), load_source(args, source, at));
    }
    sum = group_sum(args, sum);
    if (present && self.first_column == 0)
        args->weight_gradients[self.group] = row ? args->weight_gradients[self.group] * sum : 0;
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
        struct source sources[CHUNK_TERMS_IN_FLIGHT];
        struct raw_values raw[CHUNK_TERMS_IN_FLIGHT];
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
                *sum += clamped(unpack_raw(raw[i], type), level ? 0 : args->max_gradient) *
                        sources[i].scale;
    }
}

/* A group for each chunk of `level`. */
PUMICE_KERNEL(sum_chunks, train_args, args)
{
    struct thread_index self = find_thread_index(args);
    int bits = args->level * GPU_CHUNK_BITS;
    if (self.group >= args->items.capacity >> bits || !args->batch.summary->runs ||
        !is_inside_run(args, bits, self.group))
        return;
    int feature = args->sorted_sources[self.group << bits].feature;
    uint32_t columns = (uint32_t)args->batch.features[feature].table.columns;
    for (uint32_t at = self.first_column; at < columns; at += self.step) {
        pumice_f32x8 sum = 0;
        add_terms(args, args->level - 1, self.group * CHUNK, (self.group + 1) * CHUNK, at,
                  CHUNK_TERMS_IN_FLIGHT, &sum);
        pumice_store(chunk_sum(args, args->level, self.group) + at, PUMICE_F32, VALUES, sum);
    }
}

/* Sums a run from left to right. At each point it takes the sums of the largest chunks that start
 * there and end within the run, or else single entries. */
PUMICE_INLINE pumice_f32x8 sum_run(const train_args *args, const struct run *run, uint32_t column)
{
    pumice_f32x8 sum = load_source(args, run->head, column) * run->head.scale;
    PUMICE_NO_UNROLL
    for (uint32_t at = run->begin + 1; at < run->end;) {
        int aligned = __builtin_ctz(at), fitting = 31 - __builtin_clz(run->end - at);
        int level = (aligned < fitting ? aligned : fitting) / GPU_CHUNK_BITS;
        level = level < args->levels ? level : args->levels;
        int bits = level * GPU_CHUNK_BITS;
        uint32_t begin = at >> bits, end = run->end >> bits, next_chunk = (begin | (CHUNK - 1)) + 1;
        end = level < args->levels && next_chunk < end ? next_chunk : end;
        add_terms(args, level, begin, end, column, RUN_TERMS_IN_FLIGHT, &sum);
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

PUMICE_INLINE float *state_of(const train_args *args, const struct run *run,
                              pumice_optimizer optimizer, int slot)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    return slot_row(feature, optimizer, slot, row_of_item(args, feature, run->begin));
}

/* The whole wave must call it. A row's own state is read and written by the lane that `leads`. */
PUMICE_INLINE struct row_step begin_row(const train_args *args, const struct update_rule *rule,
                                        const struct run *run, pumice_optimizer optimizer,
                                        bool leads, float squares)
{
    struct corrections corrections = args->batch.facts[run->head.feature].corrections;
    if (!is_rowwise(optimizer))
        return step_row(optimizer, rule, corrections, 0, 0);
    float *state = leads ? state_of(args, run, optimizer, element_slots(optimizer)) : NULL;
    float old = state ? *state : 0;
    float columns = (float)args->batch.features[run->head.feature].table.columns;
    float mean_square = group_sum(args, squares) / columns;
    old = pumice_shuffle_float(old, pumice_lane() >> args->group_bits << args->group_bits);
    struct row_step step = step_row(optimizer, rule, corrections, old, mean_square);
    if (state)
        *state = step.state;
    return step;
}

PUMICE_INLINE void update_columns(const train_args *args, const struct update_rule *rule,
                                  const struct run *run, pumice_optimizer optimizer,
                                  struct row_step step, uint32_t column, pumice_f32x8 weights,
                                  pumice_f32x8 gradient)
{
    struct columns columns = {weights};
    float *states[MOST_ELEMENT_SLOTS];
    PUMICE_UNROLL
    for (int slot = 0; slot < MOST_ELEMENT_SLOTS; slot++)
        if (slot < element_slots(optimizer)) {
            states[slot] = state_of(args, run, optimizer, slot) + column;
            columns.state[slot] = pumice_load(states[slot], PUMICE_F32, VALUES);
        }
    columns = step_columns(optimizer, rule, step, columns, gradient);
    PUMICE_UNROLL
    for (int slot = 0; slot < MOST_ELEMENT_SLOTS; slot++)
        if (slot < element_slots(optimizer))
            pumice_store(states[slot], PUMICE_F32, VALUES, columns.state[slot]);
    store_row(args, run, column, columns.weights);
}

/* Sums a run's gradients, and applies them to its row. A group without a run is not `present`, and
 * only takes part in the shuffles.
 *
 * The row's load is started before its gradient is summed. A row-wise optimizer needs the mean
 * square of all that gradient before it can change any of the row. So where a lane has several
 * vectors, a first pass sums them only for their squares. */
PUMICE_INLINE void update_row(const train_args *args, struct thread_index self,
                              const struct run *run, bool present, pumice_optimizer optimizer)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    const struct update_rule rule = rule_of(args);
    uint32_t columns = present ? (uint32_t)feature->table.columns : 0;
    bool twice = is_rowwise(optimizer) && (uint32_t)args->widest > self.step;
    struct row_step step = {0};
    float squares = 0;
    PUMICE_NO_UNROLL
    for (int pass = !twice; pass < 2; pass++) {
        PUMICE_NO_UNROLL
        for (uint32_t start = 0; start < (uint32_t)args->widest; start += self.step) {
            uint32_t at = start + self.first_column;
            struct raw_values old = {0};
            if (at < columns && optimizer && (pass || rule.l2_decay != 0))
                old = load_raw(run->row, feature->type, at, VALUES);
            pumice_f32x8 gradient = at < columns ? sum_run(args, run, at) : 0;
            pumice_f32x8 weights = unpack_raw(old, feature->type);
            if (optimizer)
                gradient = full_gradient(&rule, gradient, weights);
            if (is_rowwise(optimizer) && !(twice && pass))
                squares += dot(gradient, gradient);
            if (pass && start == 0)
                step = begin_row(args, &rule, run, optimizer, present && at == 0, squares);
            if (!pass || at >= columns)
                continue;
            if (optimizer)
                update_columns(args, &rule, run, optimizer, step, at, weights, gradient);
            else
                store_values(run->row, PUMICE_F32, at, VALUES, gradient);
        }
    }
}

/* Only the device knows how many runs there are, so the groups stride over them. Neighbours take
 * neighbouring runs, which keeps a host table's rows in the order of their addresses. Each group
 * starts the load of its next run's record before it works on this one. */
PUMICE_INLINE void update_rows(const train_args *args, pumice_optimizer optimizer)
{
    struct thread_index self = find_thread_index(args);
    uint32_t runs = args->batch.summary->runs;
    uint32_t first_in_wave = self.group - ((uint32_t)pumice_lane() >> args->group_bits);
    if (first_in_wave >= runs)
        return;
    struct run next;
    copy_wide(&next, &args->runs[self.group < runs ? self.group : 0], sizeof next);
    PUMICE_NO_UNROLL
    for (uint32_t done = 0; first_in_wave + done < runs; done += args->groups) {
        struct run run = next;
        uint32_t following = self.group + done + args->groups;
        copy_wide(&next, &args->runs[following < runs ? following : 0], sizeof next);
        update_row(args, self, &run, self.group + done < runs, optimizer);
    }
}

/* Appends each run's sum to the sparse gradient. */
PUMICE_KERNEL(keep_gradient, train_args, args)
{
    update_rows(args, PUMICE_NO_OPTIMIZER);
}

/* A kernel for each optimizer, under its name in the table: sgd, adagrad and so on. */
#define OPTIMIZER_KERNEL(optimizer, name, ...) \
    PUMICE_KERNEL(name, train_args, args)      \
    {                                          \
        update_rows(args, optimizer);          \
    }

OPTIMIZER_TABLE(OPTIMIZER_KERNEL)
