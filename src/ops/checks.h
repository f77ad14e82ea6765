/* Argument checks and kernel choice, as every operation does them. */
#pragma once

#include "backends/cpu/isa.h"
#include "pumice/plan.h"
#include "pumice/types.h"
#include "runtime/device.h"

/* Checks an array of `rows` rows, at least `columns` elements apart. A `*stride` of 0 becomes
 * `columns`. An array with no elements may be NULL. */
pumice_status check_matrix(const char *name, const void *data, pumice_type type, int64_t rows,
                           int64_t columns, int64_t *stride);
pumice_status check_vector(const char *name, const void *data, pumice_type type, int64_t count);

/* Checks for f32, f16 or bf16. */
pumice_status check_float_or_half(const char *name, pumice_type type);

/* What each of an operation's kernels says of itself. */
struct kernel_info {
    const char *name;
    const char *about;
    enum { ON_CPU, ON_GPU } runs;
    enum isa isa;      /* that the CPU needs */
    unsigned features; /* that the GPU needs */
    bool needs_vnni;   /* in the vectors of `isa` */
};

/* An operation's kernels: an array of structs that each start with a kernel_info. */
struct kernel_list {
    const void *first;
    size_t stride;
    int count;
};

#define KERNEL_LIST(array) ((struct kernel_list){array, sizeof((array)[0]), COUNT_OF(array)})

/* The `index`th of the kernels that the device can run, or NULL. */
const void *kernel_present(struct kernel_list list, const pumice_device *device, int index);

/* The one called `name`. Failing that, the message lists the others. */
pumice_status kernel_named(struct kernel_list list, const pumice_device *device, const char *name,
                           const void **kernel);
