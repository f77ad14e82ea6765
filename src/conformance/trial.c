#include "conformance/trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"

enum { POISON = 0xff, GUARD_BYTES = 256 };

int64_t trial_size(struct trial *trial, int64_t least, int64_t most)
{
    struct random *random = &trial->random;
    int64_t size = random_between(random, least, most);
    if (random_one_in(random, 6))
        size = random_between(random, least, least + 4);
    else if (random_one_in(random, 2))
        size = round_up(size, 8 << random_between(random, 0, 4)) +
               (trial->aligned ? 0 : random_between(random, -1, 1));
    return MAX(least, MIN(size, most));
}

pumice_type trial_type(struct trial *trial, bool (*suits)(pumice_type))
{
    pumice_type drawn = PUMICE_DEFAULT_TYPE;
    int seen = 0;
    FOR_EACH_TYPE (type)
        if (suits(type) && random_one_in(&trial->random, ++seen))
            drawn = type;
    return drawn;
}

pumice_quantization trial_quantization(struct trial *trial)
{
    int last = 1;
    while (quantization_names[last + 1])
        last++;
    return (pumice_quantization)random_between(&trial->random, 1, last);
}

pumice_status trial_array(struct trial *trial, struct array **out, struct array chosen)
{
    struct random *random = &trial->random;
    struct array *array = *out = &trial->arrays[trial->array_count++];
    *array = chosen;
    int64_t element = pumice_type_bytes(array->type), stride = array->columns;
    if (array->strided)
        stride = trial->aligned
                     ? round_up(stride, (element == 1 ? 16 : 8) << random_between(random, 0, 1))
                     : stride + random_between(random, 0, 5);
    int64_t elements =
        array->rows && array->columns ? (array->rows - 1) * stride + array->columns : 0;
    int64_t lead =
        GUARD_BYTES +
        (trial->aligned || trial->starts_aligned ? 0 : random_between(random, 0, 8) * element);
    array->stride = stride;
    array->bytes = lead + elements * element + (array->is_output ? GUARD_BYTES : 0);
    array->host_block = malloc((size_t)array->bytes);
    array->result_block = malloc((size_t)array->bytes);
    if (!array->host_block || !array->result_block)
        return OUT_OF_HOST_MEMORY();
    TRY(pumice_alloc(pumice_queue_device(trial->queue), array->memory_class, (uint64_t)array->bytes,
                     (void **)&array->device_block));
    memset(array->host_block, POISON, (size_t)array->bytes);
    array->host = array->host_block + lead;
    array->result = array->result_block + lead;
    array->device = array->device_block + lead;
    return PUMICE_OK;
}

void array_randomise(struct trial *trial, struct array *array)
{
    for (int64_t row = 0; row < array->rows; row++)
        for (int64_t column = 0; column < array->columns; column++) {
            double value = random_real(&trial->random);
            element_set(array->host, array->type, row * array->stride + column,
                        fabs(value) < 0x1p-6 ? copysign(0x1p-6, value) : value);
        }
}

double array_given(const struct array *array, int64_t row, int64_t column)
{
    return element_get(array->host, array->type, row * array->stride + column);
}

pumice_status trial_upload(struct trial *trial)
{
    for (struct array *array = trial->arrays; array < trial->arrays + trial->array_count; array++)
        TRY(pumice_copy(trial->queue, array->device_block, array->host_block,
                        (uint64_t)array->bytes));
    return PUMICE_OK;
}

static pumice_status check_same(const struct array *array, int64_t at, int64_t end)
{
    if (memcmp(array->host_block + at, array->result_block + at, (size_t)(end - at)) == 0)
        return PUMICE_OK;
    while (array->host_block[at] == array->result_block[at])
        at++;
    return MISMATCH("byte %" PRId64 " of %s was changed",
                    at - ((char *)array->host - array->host_block), array->name);
}

/* All of an input, and what lies before, between and after the rows of an output. */
static pumice_status check_untouched(const struct array *array)
{
    int64_t element = pumice_type_bytes(array->type), at = 0;
    int64_t lead = (char *)array->host - array->host_block;
    for (int64_t row = 0; array->is_output && array->columns && row < array->rows; row++) {
        int64_t start = lead + row * array->stride * element;
        TRY(check_same(array, at, start));
        at = start + array->columns * element;
    }
    return check_same(array, at, array->bytes);
}

pumice_status trial_download(struct trial *trial)
{
    for (struct array *array = trial->arrays; array < trial->arrays + trial->array_count; array++) {
        TRY(pumice_copy(trial->queue, array->result_block, array->device_block,
                        (uint64_t)array->bytes));
        TRY(check_untouched(array));
    }
    return pumice_queue_wait(trial->queue, PUMICE_FOREVER);
}

/* Rounding is monotonic, so the result must lie between the roundings of the range's ends. */
pumice_status array_expect(const struct array *array, int64_t row, int64_t column, double expected,
                           double slack)
{
    union {
        uint16_t halves[2];
        float floats[2];
        double doubles[2];
    } ends;
    element_set(&ends, array->type, 0, expected - slack);
    element_set(&ends, array->type, 1, expected + slack);
    double found = element_get(array->result, array->type, row * array->stride + column);
    if (found >= element_get(&ends, array->type, 0) && found <= element_get(&ends, array->type, 1))
        return PUMICE_OK;
    return MISMATCH("%s[%" PRId64 "][%" PRId64 "] is %.10g, and should be %.10g", array->name, row,
                    column, found, expected);
}

pumice_status trial_end_case(struct trial *trial, pumice_status status)
{
    struct outcome outcome = {0};
    outcome_note(&outcome, status);
    pumice_queue_wait(trial->queue, PUMICE_FOREVER); /* a failed case may have left work running */
    for (struct array *array = trial->arrays; array < trial->arrays + trial->array_count; array++) {
        pumice_free(pumice_queue_device(trial->queue), array->device_block);
        free(array->host_block);
        free(array->result_block);
    }
    trial->array_count = 0;
    if (status == PUMICE_OK) {
        trial->passed += !trial->refused;
        trial->refused = false;
        trial->description[0] = '\0';
    }
    return outcome_return(&outcome);
}
