/* Cases for pumice_quantize: each value must come back to within half a step. */
#include <inttypes.h>
#include <math.h>

#include "base/number.h"
#include "conformance/bags.h"

static pumice_status check_row(const struct array *from, const struct array *to,
                               struct quantized_row format, int64_t row)
{
    double least = INFINITY, greatest = -INFINITY;
    for (int64_t column = 0; column < from->columns; column++) {
        least = fmin(least, array_given(from, row, column));
        greatest = fmax(greatest, array_given(from, row, column));
    }
    double step = (greatest - least) / ((1 << format.bits) - 1), scale;
    double rounding = is_half(format.scale_type) ? 0x1p-9 : 0x1p-20;
    for (int64_t column = 0; column < from->columns; column++) {
        double found =
            dequantized((const char *)to->result + row * to->stride, format, column, &scale);
        double expected = array_given(from, row, column);
        if (!(fabs(found - expected) <= step / 2 + rounding))
            return MISMATCH("[%" PRId64 "][%" PRId64
                            "] is %g, and came back as %g with a scale of %g",
                            row, column, expected, found, scale);
    }
    return PUMICE_OK;
}

pumice_status trial_quantize(struct trial *trial)
{
    struct random *random = &trial->random;
    pumice_table from = {sizeof from, .rows = trial_size(trial, 1, 20)};
    from.columns = trial_size(trial, 1, INT64_C(2) * trial->longest);
    pumice_table to = from;
    from.type = trial_type(trial, is_float_or_half);
    to.quantization = trial_quantization(trial);
    DESCRIBE(trial, "%" PRId64 " x %" PRId64 " %s to %s", from.rows, from.columns,
             type_name(from.type), quantization_names[to.quantization]);

    struct array *values, *codes;
    int64_t row_bytes = pumice_quantized_row_bytes(to.quantization, to.columns);
    TRY(TRIAL_ARRAY(trial, &values, "from", from.type, from.rows, from.columns,
                    random_one_in(random, 2)));
    TRY(TRIAL_ARRAY(trial, &codes, "to", PUMICE_U8, to.rows, row_bytes, random_one_in(random, 2),
                    true));
    array_randomise(trial, values);
    from.data = values->device;
    from.stride = values->stride;
    to.data = codes->device;
    to.stride = codes->stride;

    TRY(trial_upload(trial));
    TRY(pumice_quantize(trial->queue, &to, &from));
    TRY(trial_download(trial));
    for (int64_t row = 0; row < from.rows; row++)
        TRY(check_row(values, codes, quantized_row(to.quantization, to.columns), row));
    return PUMICE_OK;
}
