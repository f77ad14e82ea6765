/* The kernels inside the library. Each module is a small bundle, loaded when first used. */
#pragma once

#include "runtime/device.h"
#include "runtime/module.h"

struct builtin_bundle {
    const char *name;
    const void *data;
};

/* Written by the build (cmake/BuiltinKernels.cmake). A NULL name ends the list. */
extern const struct builtin_bundle builtin_bundles[];

/* The target whose built-in code the chip runs, or NULL if the build has none for it. */
const struct target *builtin_target(const struct chip *chip);

/* Fails with the reason why the device has no kernels, and the cure. */
pumice_status builtin_missing(const pumice_device *device);

/* Finds a kernel, loading its module if this is the first use. */
pumice_status builtin_kernel(pumice_device *device, const char *module, const char *name,
                             const pumice_kernel **kernel);
