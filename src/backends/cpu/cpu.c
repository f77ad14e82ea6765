/* The CPU backend. Its stream is NULL, which runs work at once, or a recording. */
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backends/backend.h"
#include "backends/cpu/bytes.h"
#include "backends/cpu/fibers.h"
#include "backends/cpu/isa.h"
#include "base/file.h"
#include "base/pool.h"
#include "base/targets.h"
#include "base/util.h"

/* ---- Memory ---- */

#define HUGE_PAGE (2 * MIB)

/* Large blocks ask for huge pages: random reads of a table are bound by address translation. */
static pumice_status cpu_alloc(struct chip *chip, pumice_memory_class memory_class, uint64_t bytes,
                               void **memory)
{
    (void)chip, (void)memory_class;
    bool huge = bytes >= (uint64_t)HUGE_PAGE;
    if (posix_memalign(memory, huge ? HUGE_PAGE : 256, bytes) != 0)
        return FAILURE(PUMICE_NO_MEMORY, "the host is out of memory");
    if (huge)
        madvise(*memory, bytes, MADV_HUGEPAGE);
    return PUMICE_OK;
}

static pumice_status cpu_free(struct chip *chip, bool pinned, void *memory)
{
    (void)chip, (void)pinned;
    free(memory);
    return PUMICE_OK;
}

static pumice_status cpu_pin(struct chip *chip, void *memory, uint64_t bytes)
{
    (void)chip, (void)memory, (void)bytes;
    return PUMICE_OK;
}

static pumice_status cpu_unpin(struct chip *chip, void *memory)
{
    (void)chip, (void)memory;
    return PUMICE_OK;
}

static pumice_status cpu_locate(struct chip *chip, const void *pointer, struct location *location)
{
    (void)chip;
    *location = (struct location){IN_DEVICE, (void *)pointer};
    return PUMICE_OK;
}

/* ---- Modules: shared objects, loaded from memory ---- */

/* The descriptor stays open, because the loader tells libraries apart by path. */
struct cpu_module {
    int descriptor;
    void *library;
};

static pumice_status cpu_module_unload(struct chip *chip, void *handle)
{
    (void)chip;
    struct cpu_module *module = handle;
    if (module->library)
        dlclose(module->library);
    if (module->descriptor >= 0)
        close(module->descriptor);
    free(module);
    return PUMICE_OK;
}

static pumice_status cpu_module_load(struct chip *chip, const char *code, size_t bytes, void **out)
{
    struct cpu_module *module = calloc(1, sizeof *module);
    if (!module)
        return OUT_OF_HOST_MEMORY();
    module->descriptor = memfd_create("pumice-kernels", MFD_CLOEXEC);
    bool written =
        module->descriptor >= 0 && write(module->descriptor, code, bytes) == (ssize_t)bytes;
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", module->descriptor);
    if (written)
        module->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module->library) {
        set_message("cannot load kernels for the CPU: %s", written ? dlerror() : strerror(errno));
        cpu_module_unload(chip, module);
        return PUMICE_DRIVER_ERROR;
    }
    *out = module;
    return PUMICE_OK;
}

static pumice_status cpu_module_function(struct chip *chip, void *module, const char *name,
                                         void **function)
{
    (void)chip;
    *function = dlsym(((struct cpu_module *)module)->library, name);
    return *function ? PUMICE_OK : FAILURE(PUMICE_FILE_ERROR, "the CPU code lacks kernel %s", name);
}

/* ---- Work, run or recorded ---- */

struct step {
    struct step *next;
    host_function *function; /* or, if NULL, */
    struct launch launch;
    alignas(16) char arguments[];
};

struct recording {
    struct step *first, **end;
};

static pumice_status record(struct recording *recording, host_function *function,
                            const struct launch *launch)
{
    struct step *step = malloc(sizeof *step + launch->argument_bytes);
    if (!step)
        return OUT_OF_HOST_MEMORY();
    *step = (struct step){.function = function, .launch = *launch};
    step->launch.arguments = memcpy(step->arguments, launch->arguments, launch->argument_bytes);
    *recording->end = step;
    recording->end = &step->next;
    return PUMICE_OK;
}

static pumice_status cpu_run(void *stream, host_function *function, const void *arguments,
                             size_t bytes)
{
    if (stream)
        return record(stream, function,
                      &(struct launch){.arguments = arguments, .argument_bytes = bytes});
    function(arguments);
    return PUMICE_OK;
}

static pumice_status cpu_launch(struct chip *chip, void *stream, const struct launch *launch)
{
    if (stream)
        return record(stream, NULL, launch);
    return fibers_launch(launch, chip->wave_size, chip->compute_units);
}

static void run_copy(const void *copy)
{
    host_copy(copy);
}

static pumice_status cpu_copy(struct chip *chip, void *stream, const struct copy *copy)
{
    (void)chip;
    return cpu_run(stream, run_copy, copy, sizeof *copy);
}

static void run_clear(const void *arguments)
{
    const struct copy *range = arguments;
    memset(range->to, 0, range->row_bytes);
}

static pumice_status cpu_clear(struct chip *chip, void *stream, void *memory, uint64_t bytes)
{
    (void)chip;
    struct copy range = flat_copy(memory, NULL, bytes);
    return cpu_run(stream, run_clear, &range, sizeof range);
}

static pumice_status cpu_capture_begin(struct chip *chip, void **stream)
{
    (void)chip;
    struct recording *recording = calloc(1, sizeof *recording);
    if (!recording)
        return OUT_OF_HOST_MEMORY();
    recording->end = &recording->first;
    *stream = recording;
    return PUMICE_OK;
}

static pumice_status cpu_capture_end(struct chip *chip, void *stream, void **graph)
{
    (void)chip;
    *graph = stream;
    return PUMICE_OK;
}

static pumice_status cpu_graph_launch(struct chip *chip, void *stream, void *graph)
{
    for (struct step *step = ((struct recording *)graph)->first; step; step = step->next) {
        const struct launch *launch = &step->launch;
        TRY(step->function
                ? cpu_run(stream, step->function, launch->arguments, launch->argument_bytes)
                : cpu_launch(chip, stream, launch));
    }
    return PUMICE_OK;
}

static pumice_status cpu_graph_destroy(struct chip *chip, void *graph)
{
    (void)chip;
    for (struct step *step = ((struct recording *)graph)->first, *next; step; step = next) {
        next = step->next;
        free(step);
    }
    free(graph);
    return PUMICE_OK;
}

static const struct backend_ops cpu_ops = {
    .alloc = cpu_alloc,
    .free = cpu_free,
    .pin = cpu_pin,
    .unpin = cpu_unpin,
    .locate = cpu_locate,
    .module_load = cpu_module_load,
    .module_unload = cpu_module_unload,
    .module_function = cpu_module_function,
    .launch = cpu_launch,
    .copy = cpu_copy,
    .clear = cpu_clear,
    .capture_begin = cpu_capture_begin,
    .capture_end = cpu_capture_end,
    .graph_launch = cpu_graph_launch,
    .graph_destroy = cpu_graph_destroy,
    .run = cpu_run,
};

/* ---- Discovery ---- */

static void read_product(char *product, size_t size)
{
    char text[2048];
    const char *line =
        file_read_text("/proc/cpuinfo", text, sizeof text) ? strstr(text, "model name") : NULL;
    const char *colon = line ? strstr(line, ": ") : NULL;
    const char *name = colon ? colon + 2 : "CPU";
    snprintf(product, size, "%.*s", (int)strcspn(name, "\n"), name);
}

pumice_status cpu_discover(struct chip *chips[MOST_CHIPS], int *count)
{
    static struct chip cpus[3];
    struct chip cpu = {
        .ops = &cpu_ops,
        .backend = PUMICE_CPU,
        .integrated = true,
        .reads_pageable = true,
        .wave_size = 32,
        .memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
    };
    TRY(pool_configure(&cpu.compute_units));
    read_product(cpu.product, sizeof cpu.product);
    snprintf(cpu.target, sizeof cpu.target, "%s", isa_name(cpu_isa()));
    snprintf(cpu.code_id, sizeof cpu.code_id, "%s", cpu_target()->name);
    for (int i = 0; i < COUNT_OF(cpus); i++) {
        chips[i] = &cpus[i];
        cpus[i] = cpu;
        if (i > 0) {
            cpus[i].emulated = true;
            cpus[i].wave_size = 32 * i;
            snprintf(cpus[i].target, sizeof cpus[i].target, "wave%d", cpus[i].wave_size);
        }
    }
    *count = COUNT_OF(cpus);
    return PUMICE_OK;
}
