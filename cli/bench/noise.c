#include "base/number.h"
#include "base/random.h"
#include "base/util.h"
#include "cli/bench/bench.h"

enum { PERIOD = 1000003 };

pumice_status noise_create(struct bench *bench, pumice_type type, struct noise *noise)
{
    noise->type = type;
    TRY(job_alloc(&bench->job, PUMICE_MEMORY_PINNED, (int64_t)PERIOD * pumice_type_bytes(type),
                  &noise->values));
    struct random random = {type};
    for (int i = 0; i < PERIOD; i++)
        element_set(noise->values, type, i, random_real(&random));
    return PUMICE_OK;
}

pumice_status noise_array(struct bench *bench, const struct noise *noise, int64_t count,
                          void **array)
{
    int64_t element = pumice_type_bytes(noise->type), bytes = count * element,
            done = MIN(count, PERIOD) * element;
    TRY(job_alloc(&bench->job, PUMICE_MEMORY_DEVICE, bytes, array));
    TRY(pumice_copy(bench->job.queue, *array, noise->values, (uint64_t)done));
    for (; done < bytes; done *= 2)
        TRY(pumice_copy(bench->job.queue, (char *)*array + done, *array,
                        (uint64_t)MIN(done, bytes - done)));
    return PUMICE_OK;
}

double noise_at(const struct noise *noise, int64_t index)
{
    return element_get(noise->values, noise->type, index % PERIOD);
}

pumice_status fetch_element(struct bench *bench, const void *array, pumice_type type, int64_t index,
                            double *value)
{
    union {
        uint16_t half;
        float single;
        double wide;
    } element;
    int bytes = pumice_type_bytes(type);
    TRY(pumice_copy(bench->job.queue, &element, (const char *)array + index * bytes,
                    (uint64_t)bytes));
    *value = element_get(&element, type, 0);
    return PUMICE_OK;
}
