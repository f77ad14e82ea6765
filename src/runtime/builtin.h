/* The kernels inside the library. Each module is a small bundle, loaded when first used. */
#pragma once

#include "builtin_families.h"
#include "kernels/gemm/layout.h"
#include "pumice/types.h"
#include "runtime/device.h"
#include "runtime/module.h"

/* What tells a module from the others in kernels/manifest.cmake. An axis that its family does not
 * vary along is 0. */
struct variant {
    enum family family;
    pumice_type type;
    enum gemm_layout layout;
    int tile_m, tile_n;
    int values; /* that a thread takes */
    pumice_type b_type;
};

#define VARIANT(...) ((struct variant){__VA_ARGS__})

struct builtin_module {
    struct variant variant;
    const char *name;
    unsigned features;   /* that a target needs */
    int blocks_per_unit; /* that it is compiled to fit on an SM, or 0 */
    const void *bundle;  /* NULL in a build with no kernels */
};

/* The build writes these, in the manifest's order. */
extern const struct builtin_module builtin_modules[];
extern const int builtin_module_count;

/* The module for a variant, or NULL if the manifest has none. */
const struct builtin_module *builtin_module(struct variant variant);

/* The target whose built-in code the chip runs, or NULL if the build has none for it. */
const struct target *builtin_target(const struct chip *chip);

/* Fails with the reason why the device has no kernels, and the cure. */
pumice_status builtin_missing(const pumice_device *device);

/* Finds a kernel, loading its module if this is the first use. */
pumice_status builtin_kernel(pumice_device *device, struct variant variant, const char *name,
                             const pumice_kernel **kernel);
