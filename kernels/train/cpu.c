/* The backward pass's loops over values, on the CPU. Compiled once for each vector extension.
 *
 * A run's gradient is accumulated in a buffer of the thread's own, which stays in the L1 cache. It
 * is whole vectors, and the lanes past the row's end hold zeros. */
#include "kernels/simd/simd.h"

/* After simd.h, which supplies its vectors. */
#include "kernels/train/optimizers.h"

/* A vector of a row that has `left` more columns. */
SIMD_INLINE floats load_row(const char *row, pumice_type type, int64_t column, int64_t left)
{
    const char *from = row + column * pumice_type_bytes(type);
    return left >= LANES ? load_floats(from, type) : load_some(from, type, (int)left);
}

SIMD_INLINE void store_row(char *row, pumice_type type, int64_t column, int64_t left, floats values)
{
    char *to = row + column * pumice_type_bytes(type);
    if (left >= LANES)
        store_floats(to, type, values);
    else
        store_some(to, type, values, (int)left);
}

SIMD_INLINE float sum_of_lanes(floats values)
{
    SIMD_UNROLL
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; lane++)
            values[lane] += values[lane + half];
    return values[0];
}

/* As clamp_gradient. */
SIMD_INLINE floats clamped(floats values, float limit)
{
    if (limit == 0)
        return values;
    floats least = (floats){0} - limit;
    return -greater_of(least, -greater_of(least, values));
}

SIMD_INLINE void add_entries_of(const train_args *args, pumice_type type, uint32_t begin,
                                uint32_t end, bool fresh, floats *sum)
{
    const int64_t columns = args->batch.features[args->sorted_sources[begin].feature].table.columns;
    const float limit = args->max_gradient;
    for (uint32_t at = begin; at < end; at++, fresh = false) {
        const struct source source = args->sorted_sources[at];
        for (int64_t column = 0; column < columns; column += LANES) {
            floats term = clamped(load_row(source.gradient, type, column, columns - column), limit);
            sum[column / LANES] = term * source.scale + (fresh ? (floats){0} : sum[column / LANES]);
        }
    }
}

static void add_entries(const train_args *args, uint32_t begin, uint32_t end, bool fresh,
                        float *sum)
{
    DISPATCH_FLOAT_TYPE(args->source_type, type,
                        add_entries_of(args, type, begin, end, fresh, (floats *)sum));
}

/* ---- Updating a row ---- */

/* Brings the row's own state up to date. */
SIMD_INLINE struct row_step begin_row(const train_args *args, const struct update_rule *rule,
                                      const struct run *run, pumice_optimizer optimizer,
                                      const floats *sum)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    const struct corrections corrections = args->batch.facts[run->head.feature].corrections;
    if (!is_rowwise(optimizer))
        return step_row(optimizer, rule, corrections, 0, 0);
    const int64_t columns = feature->table.columns;
    floats squares = {0};
    for (int64_t column = 0; column < columns; column += LANES, sum++) {
        floats weights = {0};
        if (rule->l2_decay != 0)
            weights = load_row(run->row, (pumice_type)feature->type, column, columns - column);
        floats gradient = full_gradient(rule, *sum, weights);
        squares += gradient * gradient;
    }
    float *state = slot_row(feature, optimizer, element_slots(optimizer),
                            row_of_item(args, feature, run->begin));
    struct row_step step =
        step_row(optimizer, rule, corrections, *state, sum_of_lanes(squares) / (float)columns);
    *state = step.state;
    return step;
}

/* Updates the row's state and, if it is f32, the row. Other types' weights are left in `sum`. */
SIMD_INLINE void apply_optimizer(const train_args *args, const struct run *run,
                                 pumice_optimizer optimizer, pumice_type type, floats *sum)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    const struct update_rule rule = rule_of(args);
    const int64_t columns = feature->table.columns, row = row_of_item(args, feature, run->begin);
    const struct row_step step = begin_row(args, &rule, run, optimizer, sum);
    char *weights = run->row, *states[MOST_ELEMENT_SLOTS] = {0};
    for (int slot = 0; slot < element_slots(optimizer); slot++)
        states[slot] = (char *)slot_row(feature, optimizer, slot, row);
    for (int64_t column = 0; column < columns; column += LANES, sum++) {
        const int64_t left = columns - column;
        struct columns values = {load_row(weights, type, column, left)};
        for (int slot = 0; slot < element_slots(optimizer); slot++)
            values.state[slot] = load_row(states[slot], PUMICE_F32, column, left);
        values = step_columns(optimizer, &rule, step, values,
                              full_gradient(&rule, *sum, values.weights));
        for (int slot = 0; slot < element_slots(optimizer); slot++)
            store_row(states[slot], PUMICE_F32, column, left, values.state[slot]);
        if (type == PUMICE_F32)
            store_row(weights, type, column, left, values.weights);
        else
            *sum = values.weights;
    }
}

SIMD_INLINE void store_halves(const train_args *args, const struct run *run, bool is_f16,
                              floats *weights)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    const pumice_type type = is_f16 ? PUMICE_F16 : PUMICE_BF16;
    const int64_t columns = feature->table.columns;
    char *row = run->row;
    if (rounds_at_random(feature)) {
        uint32_t salt = salt_of_run(args->batch.facts[run->head.feature].seed, run->begin),
                 padded = (uint32_t)(columns + LANES - 1) / LANES * LANES;
        float *values = (float *)weights;
        for (uint32_t column = 0; column < padded; column++) /* the compiler makes vectors */
            values[column] = round_at_random(values[column], type, mix_bits(salt + column));
    }
    for (int64_t column = 0; column < columns; column += LANES)
        store_row(row, type, column, columns - column, weights[column / LANES]);
}

#define OPTIMIZER_CASE(optimizer, ...) \
    case optimizer: apply_optimizer(args, run, optimizer, type, sum); break;

SIMD_INLINE void update_row_of(const train_args *args, const struct run *run, pumice_type type,
                               floats *sum)
{
    switch (args->optimizer) {
        OPTIMIZER_TABLE(OPTIMIZER_CASE)
    case PUMICE_NO_OPTIMIZER: __builtin_unreachable();
    }
    if (type != PUMICE_F32)
        store_halves(args, run, type == PUMICE_F16, sum);
}

static void update_row(const train_args *args, const struct run *run, float *gradient)
{
    DISPATCH_FLOAT_TYPE((pumice_type)args->batch.features[run->head.feature].type, type,
                        update_row_of(args, run, type, (floats *)gradient));
}

static float dot(const train_args *args, const struct source *source, const char *row)
{
    const struct feature *feature = &args->batch.features[source->feature];
    int64_t columns = feature->table.columns;
    floats sum = {0};
    for (int64_t column = 0; column < columns; column += LANES)
        sum += load_row(row, feature->type, column, columns - column) *
               clamped(load_row(source->gradient, args->source_type, column, columns - column),
                       args->max_gradient);
    return sum_of_lanes(sum);
}

/* Defines train_loops_generic, train_loops_avx2 or train_loops_avx512. */
const struct train_loops FOR_THIS_ISA(train_loops) = {add_entries, update_row, dot};
