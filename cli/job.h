/* A command's device, files and memory, released together at its end. */
#pragma once

#include "io/tensor.h"
#include "pumice/pumice.h"

/* For --help. */
#define TENSOR_HELP                                                                               \
    "A tensor is FILE or FILE:NAME. The file is a .npy, .npz or safetensors file, or a sharded\n" \
    "model's index or folder. The output is safetensors if its name says so, and otherwise .npy."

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

/* Opens the tensor given for `role`, which must have from `least` to `most` dimensions. If its file
 * is truncated while the job reads it, the process exits with a message. */
pumice_status job_open(struct job *job, const char *role, const char *spec, int least, int most,
                       struct tensor **tensor);

/* As tensor_convert, for one of the job's tensors. A failure names it, and so does a warning about
 * values that have become infinite. */
pumice_status job_convert(struct tensor *tensor, pumice_type type);

/* Gives the tensor's elements as `type`, where the device can read them. The CPU reads them from
 * the file's mapping. */
pumice_status job_place(struct job *job, struct tensor *tensor, pumice_type type,
                        pumice_memory_class memory_class, const void **data);

/* Waits for the work, and saves an array that is in memory of that class. It fails instead if one
 * of the job's files has changed meanwhile. */
pumice_status job_save(struct job *job, const char *spec, const struct array_form *form,
                       pumice_memory_class memory_class, const void *data);

void job_explain(const struct job *job, const pumice_plan *plan);
