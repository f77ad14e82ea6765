/* The environment variables that ROCm needs on this machine: what `pumice run` would set. */
#ifndef PUMICE_ROCM_H
#define PUMICE_ROCM_H

#include "pumice/status.h"

typedef struct pumice_rocm_options {
    size_t size;
    const char *preset;  /* "default", "throughput" or "none" */
    const char *profile; /* a file of NAME=value lines, as `pumice tune env` writes */
    const char *program; /* the program, library or folder that they are for; by default this one */
    const char *root;    /* a folder that stands for /, as `pumice doctor --save` writes */
} pumice_rocm_options;

/* Receives one setting. The strings last until it returns, and it may call setenv. */
typedef void pumice_rocm_setting(const char *name, const char *value, const char *reason,
                                 void *context);

/* Calls `each` for every variable that should be set and is not. Without an AMD GPU or a profile
 * there are none. It reads files, starts no driver, and sets nothing itself. `options` may be NULL.
 *
 * ROCm reads its variables once, so call this first in main, before HIP, MPI or pumice_device_open.
 * If it is too late for a setting that this process needs, the status is PUMICE_UNSUPPORTED. After
 * any failure `each` has not been called. */
PUMICE_API pumice_status pumice_rocm_settings(const pumice_rocm_options *options,
                                              pumice_rocm_setting *each, void *context);

#endif
