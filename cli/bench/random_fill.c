#include "base/number.h"
#include "base/random.h"
#include "base/util.h"
#include "cli/bench/bench.h"

enum { PERIOD = 1000003 };

pumice_status random_fill_create(struct bench *bench, pumice_type type, struct random_fill *fill)
{
    fill->type = type;
    TRY(job_alloc(&bench->job, PUMICE_MEMORY_PINNED, (int64_t)PERIOD * pumice_type_bytes(type),
                  &fill->values));
    struct random random = {type};
    for (int i = 0; i < PERIOD; i++)
        element_set(fill->values, type, i, random_real(&random));
    return PUMICE_OK;
}

pumice_status random_fill_array(struct bench *bench, const struct random_fill *fill, int64_t count,
                                void **array)
{
    int64_t element = pumice_type_bytes(fill->type), bytes = count * element,
            done = MIN(count, PERIOD) * element;
    TRY(job_alloc(&bench->job, PUMICE_MEMORY_DEVICE, bytes, array));
    TRY(pumice_copy(bench->job.queue, *array, fill->values, (uint64_t)done));
    for (; done < bytes; done *= 2)
        TRY(pumice_copy(bench->job.queue, (char *)*array + done, *array,
                        (uint64_t)MIN(done, bytes - done)));
    return PUMICE_OK;
}

double random_fill_at(const struct random_fill *fill, int64_t index)
{
    return element_get(fill->values, fill->type, index % PERIOD);
}

pumice_status fetch_element(struct bench *bench, const void *array, pumice_type type, int64_t index,
                            double *value)
{
    max_align_t element; /* has room for any type */
    int bytes = pumice_type_bytes(type);
    TRY(pumice_copy(bench->job.queue, &element, (const char *)array + index * bytes,
                    (uint64_t)bytes));
    *value = element_get(&element, type, 0);
    return PUMICE_OK;
}
