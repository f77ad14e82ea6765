#include "ops/launcher.h"

#include <inttypes.h>

#include "base/util.h"
#include "runtime/memory.h"

pumice_status launch_threads(const struct launcher *launcher, struct variant variant,
                             const char *name, int64_t threads, const void *arguments, size_t bytes)
{
    const pumice_kernel *kernel;
    TRY(builtin_kernel(launcher->queue->device, variant, name, &kernel));
    if (launcher->dry_run)
        return PUMICE_OK;
    return queue_launch(launcher->queue, kernel,
                        (struct launch){.blocks = (uint64_t)divide_up(threads, kernel->threads),
                                        .arguments = arguments,
                                        .argument_bytes = bytes});
}

static pumice_status launch_dependent(const struct launcher *launcher, struct variant variant,
                                      const char *name, struct launch launch)
{
    pumice_device *device = launcher->queue->device;
    const pumice_kernel *kernel;
    TRY(builtin_kernel(device, variant, name, &kernel));
    launch.pdl = device_has(device, FEATURE_PDL) && launch.blocks <= INT32_MAX;
    return launcher->dry_run ? PUMICE_OK : queue_launch(launcher->queue, kernel, launch);
}

pumice_status launch_blocks(const struct launcher *launcher, struct variant variant,
                            const char *name, int64_t blocks, const void *arguments, size_t bytes)
{
    return launch_dependent(launcher, variant, name,
                            (struct launch){.blocks = (uint64_t)blocks,
                                            .arguments = arguments,
                                            .argument_bytes = bytes});
}

pumice_status launch_waves(const struct launcher *launcher, struct variant variant,
                           const char *name, int64_t waves, const void *arguments, size_t bytes)
{
    return launch_dependent(launcher, variant, name,
                            (struct launch){.blocks = (uint64_t)waves,
                                            .threads = launcher->queue->device->chip->wave_size,
                                            .arguments = arguments,
                                            .argument_bytes = bytes});
}

pumice_status launch_on_cpu(const struct launcher *launcher, const char *name,
                            host_function *function, const void *arguments, size_t bytes)
{
    return launcher->dry_run ? PUMICE_OK
                             : queue_run(launcher->queue, name, function, arguments, bytes);
}

/* A size that overflows becomes one that no allocation gives. */
void *bump_allocate(struct bump_allocator *allocator, int64_t count, size_t element_bytes)
{
    int64_t start = allocator->bytes;
    int64_t bytes = extent_fits(count, (int64_t)element_bytes, 1) ? count * (int64_t)element_bytes
                                                                  : LARGEST_ARRAY;
    allocator->bytes = MIN(start + round_up(bytes, WORKSPACE_ALIGNMENT), LARGEST_ARRAY);
    return (void *)((uintptr_t)allocator->base + (uintptr_t)start);
}

pumice_status workspace_begin(pumice_queue *queue, struct workspace *workspace, int64_t bytes)
{
    workspace->memory = bytes ? workspace->given : NULL;
    if (!bytes)
        return PUMICE_OK;
    if (!workspace->given)
        return scratch_take(queue, SCRATCH_WORKSPACE, (uint64_t)bytes, &workspace->memory);
    if (workspace->given_bytes < (uint64_t)bytes ||
        !is_aligned(workspace->given, WORKSPACE_ALIGNMENT))
        return INVALID("the workspace is %" PRIu64 " bytes at %p, and the call needs %" PRId64
                       ", aligned to %d",
                       workspace->given_bytes, workspace->given, bytes, WORKSPACE_ALIGNMENT);
    return memory_for_kernels(queue->device, "workspace", (const void **)&workspace->memory);
}

pumice_status workspace_end(pumice_queue *queue, const struct workspace *workspace,
                            pumice_status status)
{
    if (workspace->given || !workspace->memory)
        return status;
    pumice_status given_back = scratch_give_back(queue, workspace->memory);
    return status != PUMICE_OK ? status : given_back;
}
