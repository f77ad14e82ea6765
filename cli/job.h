/* A command's device, files and memory, released together at its end. */
#pragma once

#include "io/tensor.h"
#include "pumice/pumice.h"

struct job {
    pumice_device *device;
    pumice_queue *queue;
    pumice_device_info info;
    struct possession *possessions;
};

pumice_status job_start(struct job *job, const char *device);

/* Releases everything, and passes on `status` with its message. The job may not have started. */
pumice_status job_end(struct job *job, pumice_status status);

/* Releases the files and memory, and keeps the queue. */
pumice_status job_release(struct job *job);

pumice_status job_alloc(struct job *job, pumice_memory_class memory_class, int64_t bytes,
                        void **memory);

/* Opens the tensor given for `role`, which must have from `least` to `most` dimensions. */
pumice_status job_open(struct job *job, const char *role, const char *spec, int least, int most,
                       struct tensor **tensor);

/* Gives the tensor's elements as `type`, where the device can read them. The CPU reads them from
 * the file's mapping. */
pumice_status job_place(struct job *job, struct tensor *tensor, pumice_type type,
                        pumice_memory_class memory_class, const void **data);

/* Waits for the work, and saves a tensor that is in device memory. */
pumice_status job_save(struct job *job, const char *spec, pumice_type type, int rank,
                       const int64_t *shape, const void *data);

void job_explain(const struct job *job, const pumice_plan *plan);
