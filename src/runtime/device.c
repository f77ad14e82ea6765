/* The list of devices, and the choice among them. */
#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

#include "base/pool.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/util.h"
#include "runtime/builtin.h"
#include "runtime/owner.h"
#include "runtime/profiler.h"
#include "runtime/queue.h"
#include "runtime/trace.h"

/* A backend is started once, and remembers how that went. */
static struct backend {
    const char *name;
    struct mutex lock;
    atomic_bool tried;
    struct outcome outcome;
    pumice_device *devices;
    int count;
} backends[] = {
    [PUMICE_CPU] = {"cpu"},
    [PUMICE_CUDA] = {"cuda"},
    [PUMICE_HIP] = {"hip"},
};

atomic_bool gpus_are_open;

/* The child has no other thread, so none is visiting a queue. */
static void after_fork(void)
{
    gpu_disown_drivers();
    trace_after_fork();
    for (int kind = PUMICE_CPU; kind < COUNT_OF(backends); kind++)
        for (int i = 0; i < backends[kind].count; i++)
            for (pumice_queue *queue = backends[kind].devices[i].queues; queue; queue = queue->next)
                queue->visitors = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork);
}

static pumice_status discover(pumice_backend kind)
{
    struct backend *backend = &backends[kind];
    struct chip *chips[MOST_CHIPS];
    int count;
    TRY(kind == PUMICE_CPU ? cpu_discover(chips, &count) : gpu_discover(kind, chips, &count));
    pumice_device *devices = calloc((size_t)count, sizeof *devices);
    if (!devices)
        return OUT_OF_HOST_MEMORY();
    for (int i = 0; i < count; i++) {
        pumice_device *device = &devices[i];
        struct chip *chip = chips[i];
        *device = (pumice_device){.chip = chip, .ops = chip->ops, .siblings = count};
        device->code = builtin_target(chip);
        device->events.chip = chip;
        text_append(device->name, sizeof device->name, "%s", backend->name);
        if (chip_is_gpu(chip))
            text_append(device->name, sizeof device->name, ":%d", i);
        else if (chip->emulated)
            text_append(device->name, sizeof device->name, ":%s", chip->target);
    }
    backend->devices = devices;
    backend->count = count;
    if (kind != PUMICE_CPU && count)
        gpus_are_open = true;
    return PUMICE_OK;
}

static pumice_status start_backend(pumice_backend kind)
{
    int threads;
    TRY(pool_configure(&threads));

    struct backend *backend = &backends[kind];
    if (!backend->tried) {
        MUTEX_GUARD(&backend->lock);
        if (!backend->tried) {
            outcome_note(&backend->outcome, discover(kind));
            atexit(profiler_at_exit); /* after the driver's own, so that it runs before them */
        }
        backend->tried = true;
    }
    return outcome_return(&backend->outcome);
}

pumice_status pumice_device_count(pumice_backend backend, int *count)
{
    REQUIRE(count);
    if (backend < PUMICE_CPU || (int)backend >= COUNT_OF(backends))
        return INVALID("%d is not a backend", backend);
    TRY(start_backend(backend));
    *count = backend == PUMICE_CPU ? 1 : backends[backend].count;
    return PUMICE_OK;
}

/* An integrated GPU may report the most memory, and is often number 0, so neither decides. */
static bool is_better(const struct chip *chip, const struct chip *other)
{
    if (chip_is_gpu(chip) != chip_is_gpu(other))
        return chip_is_gpu(chip);
    if (chip->integrated != other->integrated)
        return !chip->integrated;
    return chip->compute_units > other->compute_units;
}

static pumice_status open_best(pumice_device **best)
{
    TRY(start_backend(PUMICE_CPU));
    *best = &backends[PUMICE_CPU].devices[0];
    for (int kind = PUMICE_CUDA; kind < COUNT_OF(backends); kind++) {
        if (start_backend((pumice_backend)kind) != PUMICE_OK)
            continue;
        for (int i = 0; i < backends[kind].count; i++) {
            pumice_device *device = &backends[kind].devices[i];
            if (device->code && is_better(device->chip, (*best)->chip))
                *best = device;
        }
    }
    return PUMICE_OK;
}

static pumice_status open_in(pumice_backend kind, const char *name, pumice_device **device)
{
    TRY(WITH_CONTEXT(start_backend(kind), "cannot open %s", name));
    const struct backend *backend = &backends[kind];
    char names[512] = "";
    for (int i = 0; i < backend->count; i++) {
        if (strcmp(name, backend->devices[i].name) == 0 || strcmp(name, backend->name) == 0) {
            *device = &backend->devices[i];
            return PUMICE_OK;
        }
        text_list(names, sizeof names, backend->devices[i].name);
    }
    return FAILURE(PUMICE_NO_DEVICE, "there is no device %s, only %s", name, names);
}

static pumice_status open_named(const char *name, pumice_device **device)
{
    size_t length = strcspn(name, ":");
    for (int kind = PUMICE_CPU; kind < COUNT_OF(backends); kind++)
        if (strlen(backends[kind].name) == length &&
            strncmp(name, backends[kind].name, length) == 0)
            return open_in((pumice_backend)kind, name, device);
    return INVALID("\"%s\" is not a device: use cpu, cuda:N or hip:N", name);
}

pumice_status pumice_device_open(const char *name, pumice_device **device)
{
    REQUIRE(device);
    if (name)
        return open_named(name, device);
    name = setting_text("PUMICE_DEVICE");
    return name ? WITH_CONTEXT(open_named(name, device), "%s", "PUMICE_DEVICE") : open_best(device);
}

static bool has_devices(pumice_backend kind)
{
    return backends[kind].tried && backends[kind].count;
}

static __attribute__((noinline)) pumice_status ask_drivers(const void *pointer,
                                                           pumice_device **device)
{
    for (pumice_backend kind = PUMICE_CUDA; (int)kind < COUNT_OF(backends) && pointer; kind++) {
        const struct backend *backend = &backends[kind];
        bool runs = has_devices(kind) || gpu_driver_runs(kind);
        int owner = runs && start_backend(kind) == PUMICE_OK ? gpu_owner(kind, pointer) : -1;
        if (owner >= 0 && owner < backend->count) {
            *device = &backend->devices[owner];
            return PUMICE_OK;
        }
    }
    TRY(start_backend(PUMICE_CPU));
    *device = &backends[PUMICE_CPU].devices[0];
    return PUMICE_OK;
}

/* Looking for a driver takes the loader's lock, and as long as a small product does. */
bool look_for_host(const void *a, const void *b, const void *c)
{
    return (is_own_memory(a) && is_own_memory(b) && is_own_memory(c)) || !gpu_any_driver_runs();
}

pumice_status pumice_device_of(const void *pointer, pumice_device **device)
{
    REQUIRE(device);
    if (!has_devices(PUMICE_CPU) || !are_surely_on_host(pointer, pointer, pointer))
        return ask_drivers(pointer, device);
    *device = &backends[PUMICE_CPU].devices[0];
    return PUMICE_OK;
}

pumice_status pumice_device_describe(const pumice_device *device, pumice_device_info *info)
{
    REQUIRE(device);
    const struct chip *chip = device->chip;
    pumice_device_info ours = {
        .name = device->name,
        .product = chip->product,
        .target = chip->target,
        .memory_bytes = chip->memory_bytes,
        .backend = chip->backend,
        .compute_units = chip->compute_units,
        .wave_size = chip->wave_size,
        .integrated = chip->integrated,
    };
    return struct_export(info, &ours, sizeof ours, "pumice_device_info");
}

pumice_status pumice_device_supported(const pumice_device *device)
{
    REQUIRE(device);
    if (device->code || !device_runs_kernels(device))
        return PUMICE_OK;
    return builtin_missing(device);
}

pumice_status pumice_device_make_current(pumice_device *device)
{
    REQUIRE(device);
    return device_is_gpu(device) ? device->ops->make_current(device->chip) : PUMICE_OK;
}
