/* The backward pass's loops over values, on the CPU. Compiled once for each vector extension.
 *
 * A run's gradient is accumulated in a buffer of the thread's own, which stays in the L1 cache. It
 * is whole vectors, and the lanes past the row's end hold zeros. */
#include "kernels/simd/simd.h"
#include "kernels/train/args.h"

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

SIMD_INLINE void add_entries_of(const train_args *args, pumice_type type, uint32_t begin,
                                uint32_t end, bool fresh, floats *sum)
{
    const int64_t columns = args->batch.features[args->sorted_sources[begin].feature].table.columns;
    for (uint32_t at = begin; at < end; at++, fresh = false) {
        const struct source source = args->sorted_sources[at];
        for (int64_t column = 0; column < columns; column += LANES) {
            floats term = load_row(source.gradient, type, column, columns - column);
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

/* ---- The optimizers, a function for each. optimizers.h has the GPU's. ----
 *
 * A row moves by a rate times a direction. An optimizer's function brings the row's state up to
 * date, turns its gradient in `sum` into the direction, and gives the rate. */

SIMD_INLINE float update_adagrad(const train_args *args, const struct feature *feature, int64_t row,
                                 floats *sum)
{
    char *state = (char *)slot_row(feature, PUMICE_ADAGRAD, 0, row);
    const int64_t columns = feature->table.columns;
    for (int64_t column = 0; column < columns; column += LANES, sum++) {
        floats squares = load_row(state, PUMICE_F32, column, columns - column) + *sum * *sum;
        store_row(state, PUMICE_F32, column, columns - column, squares);
        *sum /= square_roots(squares) + args->epsilon;
    }
    return learning_rate(args);
}

SIMD_INLINE float update_rowwise_adagrad(const train_args *args, const struct feature *feature,
                                         int64_t row, const floats *sum)
{
    float *state = slot_row(feature, PUMICE_ROWWISE_ADAGRAD, 0, row);
    const int64_t columns = feature->table.columns;
    floats squares = {0};
    for (int64_t column = 0; column < columns; column += LANES, sum++)
        squares += *sum * *sum;
    *state += sum_of_lanes(squares) / (float)columns;
    return learning_rate(args) / (__builtin_sqrtf(*state) + args->epsilon);
}

SIMD_INLINE float update_state(const train_args *args, const struct feature *feature, int64_t row,
                               floats *sum)
{
    switch (args->optimizer) {
    case PUMICE_SGD:                  return learning_rate(args);
    case PUMICE_ADAGRAD:              return update_adagrad(args, feature, row, sum);
    case PUMICE_ROWWISE_ADAGRAD:      return update_rowwise_adagrad(args, feature, row, sum);
    case PUMICE_ADAM:
    case PUMICE_PARTIAL_ROWWISE_ADAM:
    case PUMICE_NO_OPTIMIZER:         break;
    }
    __builtin_unreachable();
}

/* ---- Changing the row ---- */

SIMD_INLINE void step_row(const train_args *args, const struct run *run, pumice_type type,
                          float rate, floats *sum)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    const int64_t columns = feature->table.columns;
    char *row = run->row;
    if (type == PUMICE_F32 || !rounds_at_random(feature)) {
        for (int64_t column = 0; column < columns; column += LANES, sum++)
            store_row(row, type, column, columns - column,
                      load_row(row, type, column, columns - column) - rate * *sum);
        return;
    }
    uint32_t salt = salt_of_run(args, run),
             padded = (uint32_t)(columns + LANES - 1) / LANES * LANES;
    for (int64_t column = 0; column < columns; column += LANES)
        sum[column / LANES] =
            load_row(row, type, column, columns - column) - rate * sum[column / LANES];
    float *values = (float *)sum;
    for (uint32_t column = 0; column < padded; column++) /* the compiler makes vectors of this */
        values[column] = round_at_random(values[column], type, mix_bits(salt + column));
    for (int64_t column = 0; column < columns; column += LANES)
        store_row(row, type, column, columns - column, sum[column / LANES]);
}

static void update_row(const train_args *args, const struct run *run, float *gradient)
{
    const struct feature *feature = &args->batch.features[run->head.feature];
    floats *sum = (floats *)gradient;
    float rate = update_state(args, feature, row_of_item(args, feature, run->begin), sum);
    DISPATCH_FLOAT_TYPE((pumice_type)feature->type, type, step_row(args, run, type, rate, sum));
}

static float dot(const train_args *args, const struct source *source, const char *row)
{
    const struct feature *feature = &args->batch.features[source->feature];
    int64_t columns = feature->table.columns;
    floats sum = {0};
    for (int64_t column = 0; column < columns; column += LANES)
        sum += load_row(row, feature->type, column, columns - column) *
               load_row(source->gradient, args->source_type, column, columns - column);
    return sum_of_lanes(sum);
}

/* Defines train_loops_generic, train_loops_avx2 or train_loops_avx512. */
const struct train_loops FOR_THIS_ISA(train_loops) = {add_entries, update_row, dot};
