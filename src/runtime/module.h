/* A bundle's code, loaded on a device. */
#pragma once

#include <stdatomic.h>

#include "base/bundle.h"
#include "pumice/module.h"

enum { LABEL_BYTES = 96 };

struct pumice_kernel {
    pumice_device *device;
    void *function;
    int threads;
    atomic_bool launched;
    struct bundle_kernel entry;
    char label[LABEL_BYTES]; /* its name in traces */
};

struct pumice_module {
    pumice_device *device;
    void *handle;
    char *code;
    int kernel_count;
    pumice_kernel kernels[];
};

/* Loads one of a bundle's images. Its kernels are labelled with `prefix` and their names. */
pumice_status module_load(pumice_device *device, const struct bundle *bundle, int image,
                          const char *prefix, pumice_module **module);
