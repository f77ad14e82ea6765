/* Cases for copies, fills and conversions. */
#include <inttypes.h>

#include "base/number.h"
#include "conformance/trial.h"

static pumice_memory_class any_class(struct trial *trial)
{
    return random_one_in(&trial->random, 4) ? PUMICE_MEMORY_PINNED : PUMICE_MEMORY_DEVICE;
}

/* Draws a source of random values, and a destination of its shape. */
static pumice_status draw_pair(struct trial *trial, pumice_type from_type, pumice_type to_type,
                               struct array **from, struct array **to)
{
    int64_t rows = trial_size(trial, 1, 12),
            columns = trial_size(trial, 1, 4 * (int64_t)trial->longest);
    bool strided = random_one_in(&trial->random, 2);
    DESCRIBE(trial, "%" PRId64 " x %" PRId64 ", %s to %s", rows, columns, type_name(from_type),
             type_name(to_type));
    TRY(TRIAL_ARRAY(trial, from, "from", from_type, rows, columns, strided, false,
                    any_class(trial)));
    TRY(TRIAL_ARRAY(trial, to, "to", to_type, rows, columns, strided, true, any_class(trial)));
    array_randomise(trial, *from);
    return trial_upload(trial);
}

/* A window on the rows, in bytes, so that any alignment occurs. */
struct window {
    uint64_t skip, bytes;
};

static pumice_status expect_window(const struct array *to, int64_t row, struct window window,
                                   const char *wanted, uint64_t period)
{
    int64_t element = pumice_type_bytes(to->type);
    const char *found = (const char *)to->result + row * to->stride * element;
    const char *before = (const char *)to->host + row * to->stride * element;
    for (uint64_t at = 0; at < (uint64_t)(to->columns * element); at++) {
        bool inside = at >= window.skip && at < window.skip + window.bytes;
        if (found[at] != (inside ? wanted[(at - window.skip) % period] : before[at]))
            return MISMATCH("byte %" PRIu64 " of row %" PRId64 " is wrong", at, row);
    }
    return PUMICE_OK;
}

pumice_status trial_copy(struct trial *trial)
{
    struct array *from, *to;
    TRY(draw_pair(trial, PUMICE_F16, PUMICE_F16, &from, &to));
    uint64_t odd = !trial->aligned && random_one_in(&trial->random, 2);
    struct window window = {odd, 2 * (uint64_t)to->columns - odd};
    TRY(pumice_copy_2d(trial->queue, (char *)to->device + window.skip, 2 * (uint64_t)to->stride,
                       from->device, 2 * (uint64_t)from->stride, window.bytes, (uint64_t)to->rows));
    TRY(trial_download(trial));
    for (int64_t row = 0; row < to->rows; row++)
        TRY(expect_window(to, row, window, (const char *)from->host + 2 * row * from->stride,
                          UINT64_MAX));
    return PUMICE_OK;
}

pumice_status trial_fill(struct trial *trial)
{
    struct array *unused, *to;
    TRY(draw_pair(trial, PUMICE_F16, PUMICE_F64, &unused, &to));
    uint64_t pattern = random_bits(&trial->random),
             period = 1U << random_between(&trial->random, 0, 3);
    struct window window = {period, 8 * (uint64_t)to->columns - period};
    TRY(pumice_fill_2d(trial->queue, (char *)to->device + window.skip, 8 * (uint64_t)to->stride,
                       window.bytes, (uint64_t)to->rows, &pattern, (int)period));
    TRY(trial_download(trial));
    for (int64_t row = 0; row < to->rows; row++)
        TRY(expect_window(to, row, window, (const char *)&pattern, period));
    return PUMICE_OK;
}

pumice_status trial_convert(struct trial *trial)
{
    struct array *from, *to;
    pumice_type from_type = trial_type(trial, is_float_or_half),
                to_type = trial_type(trial, is_float_or_half);
    TRY(draw_pair(trial, from_type, to_type, &from, &to));
    TRY(pumice_convert(trial->queue,
                       &(pumice_convert_params){sizeof(pumice_convert_params), to->rows,
                                                to->columns, from->device, to->device, from->stride,
                                                to->stride, from_type, to_type}));
    TRY(trial_download(trial));
    for (int64_t row = 0; row < to->rows; row++)
        for (int64_t column = 0; column < to->columns; column++)
            TRY(array_expect(to, row, column, array_given(from, row, column), 0));
    return PUMICE_OK;
}
