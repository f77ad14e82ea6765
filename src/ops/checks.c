#include "ops/checks.h"

#include <inttypes.h>
#include <string.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"

pumice_status check_matrix(const char *name, const void *data, pumice_type type, int64_t rows,
                           int64_t columns, int64_t *stride)
{
    int bytes = pumice_type_bytes(type);
    if (rows < 0 || columns < 0)
        return INVALID("`%s` has a negative size: %" PRId64 " x %" PRId64, name, rows, columns);
    if (!*stride)
        *stride = columns;
    if (*stride < columns)
        return INVALID("`%s` has a stride of %" PRId64 ", below the %" PRId64
                       " elements it must span",
                       name, *stride, columns);
    if (!extent_fits(MAX(rows, 1), MAX(*stride, 1), bytes))
        return INVALID("`%s` is too large: %" PRId64 " x %" PRId64 " elements pass 2^56 bytes",
                       name, rows, *stride);
    if (!data && rows && columns)
        return INVALID("`%s` is NULL", name);
    if (!is_aligned(data, bytes))
        return INVALID("`%s` (%p) is not aligned to its %s elements", name, data, type_name(type));
    return PUMICE_OK;
}

pumice_status check_vector(const char *name, const void *data, pumice_type type, int64_t count)
{
    int64_t stride = 0;
    return check_matrix(name, data, type, count, 1, &stride);
}

pumice_status check_float_or_half(const char *name, pumice_type type)
{
    if (!is_float_or_half(type))
        return INVALID("`%s` is %s: it must be f32, f16 or bf16", name, type_name(type));
    return PUMICE_OK;
}

static bool can_run(const pumice_device *device, const struct kernel_info *kernel)
{
    if (kernel->features & (FEATURE_MMA | FEATURE_MMA_80) && device->chip->wave_size != 32)
        return false;
    if (kernel->runs == ON_GPU)
        return device_runs_kernels(device) && device_has(device, kernel->features);
    return !device_runs_kernels(device) && kernel->isa <= cpu_isa() &&
           (!kernel->needs_vnni || cpu_has_vnni(kernel->isa));
}

const void *kernel_present(struct kernel_list list, const pumice_device *device, int index)
{
    for (int i = 0; i < list.count && device; i++) {
        const void *kernel = (const char *)list.first + (size_t)i * list.stride;
        if (can_run(device, kernel) && index-- == 0)
            return kernel;
    }
    return NULL;
}

pumice_status kernel_named(struct kernel_list list, const pumice_device *device, const char *name,
                           const void **kernel)
{
    char names[512] = "";
    const struct kernel_info *info;
    for (int i = 0; (info = kernel_present(list, device, i)); i++) {
        if (strcmp(info->name, name) == 0) {
            *kernel = info;
            return PUMICE_OK;
        }
        text_list(names, sizeof names, info->name);
    }
    return INVALID("%s has no kernel \"%s\", only %s", device->name, name, names);
}
