/* Opening a vendor's library and listing its GPUs. No context is created here. */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "backends/gpu/driver.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/util.h"

/* The first object is the program. Anything but 0 ends the walk. */
static int has_interpreter(struct dl_phdr_info *program, size_t size, void *context)
{
    (void)size, (void)context;
    for (int i = 0; i < program->dlpi_phnum; i++)
        if (program->dlpi_phdr[i].p_type == PT_INTERP)
            return 1;
    return -1;
}

/* A library that the program has loaded comes first: PyTorch brings its own HIP, and pointers and
 * streams mean nothing to another copy. */
static pumice_status open_library(const struct driver *driver, void **library)
{
    if (dl_iterate_phdr(has_interpreter, NULL) < 0) /* dlopen would crash in the driver's start */
        return FAILURE(PUMICE_NO_DEVICE, "a program linked with -static cannot load the %s library",
                       driver->name);
    const char *chosen = setting_text(driver->library_setting);
    if (chosen) {
        *library = dlopen(chosen, RTLD_NOW | RTLD_LOCAL);
        return *library ? PUMICE_OK
                        : FAILURE(PUMICE_NO_DEVICE, "%s: %s", driver->library_setting, dlerror());
    }
    for (const char *const *name = driver->libraries; *name; name++)
        if ((*library = dlopen(*name, RTLD_NOW | RTLD_NOLOAD)))
            return PUMICE_OK;

    char tried[256] = "", broken[512] = "";
    for (const char *const *name = driver->libraries; *name; name++) {
        if ((*library = dlopen(*name, RTLD_NOW | RTLD_LOCAL)))
            return PUMICE_OK;
        const char *why = dlerror();
        bool absent = strncmp(why, *name, strlen(*name)) == 0 && strstr(why, "No such file");
        if (!absent && !*broken)
            text_append(broken, sizeof broken, "%s", why);
        text_list(tried, sizeof tried, *name);
    }
    if (*broken)
        return FAILURE(PUMICE_NO_DEVICE, "the %s library is broken: %s", driver->name, broken);
    return FAILURE(PUMICE_NO_DEVICE, "the %s library is not installed (looked for %s)",
                   driver->name, tried);
}

static pumice_status resolve_symbols(const struct driver *driver, void *library)
{
    for (const struct symbol *symbol = driver->symbols; symbol->name; symbol++) {
        void *address = dlsym(library, symbol->name);
        if (!address && symbol->need == REQUIRED)
            return FAILURE(PUMICE_NO_DEVICE, "the %s library is too old or damaged: it lacks %s",
                           driver->name, symbol->name);
        memcpy(symbol->slot, (void *)&address, sizeof address);
    }
    return PUMICE_OK;
}

static int describe(struct gpu *gpu)
{
    const struct driver *driver = gpu->driver;
    const struct driver_api *api = &driver->api;
    struct chip *chip = &gpu->chip;
    size_t memory = 0;
    int integrated = 0, reads_pageable = 0;
    const struct {
        int attribute, *value;
    } attributes[] = {
        {driver->attribute.compute_units, &chip->compute_units},
        {driver->attribute.wave_size, &chip->wave_size},
        {driver->attribute.integrated, &integrated},
        {driver->attribute.reads_pageable, &reads_pageable},
    };

    int code = api->device_get(&gpu->handle, gpu->ordinal);
    if (!code)
        code = api->device_name(chip->product, sizeof chip->product - 1, gpu->handle);
    if (!code)
        code = api->device_memory(&memory, gpu->handle);
    for (int i = 0; i < COUNT_OF(attributes) && !code; i++)
        code = api->device_attribute(attributes[i].value, attributes[i].attribute, gpu->handle);
    chip->driver_version = driver->version;
    chip->memory_bytes = memory;
    chip->integrated = integrated;
    chip->reads_pageable = reads_pageable;
    return code ? code : driver->identify(gpu);
}

static pumice_status start(struct driver *driver, int *count)
{
    int code = driver->api.init(0);
    if (!code)
        code = driver->api.version(&driver->version);
    if (!code)
        code = driver->api.device_count(count);
    if (code == DRIVER_NO_DEVICE || (!code && *count <= 0))
        return FAILURE(PUMICE_NO_DEVICE, "%s finds no GPU: %s", driver->name,
                       driver->no_device_hint);
    if (code)
        return FAILURE(PUMICE_NO_DEVICE, "%s did not start, with %s (%d): %s", driver->name,
                       driver->error_name(code), code, driver->no_device_hint);
    return PUMICE_OK;
}

static pumice_status list_gpus(struct driver *driver, pumice_backend backend,
                               struct chip *chips[MOST_CHIPS], int *count)
{
    int found = 0;
    TRY(start(driver, &found));
    found = MIN(found, MOST_CHIPS);
    struct gpu *gpus = calloc((size_t)found, sizeof *gpus);
    if (!gpus)
        return OUT_OF_HOST_MEMORY();
    for (int i = 0; i < found; i++) {
        gpus[i] = (struct gpu){.chip = {&gpu_ops, backend}, .driver = driver, .ordinal = i};
        int code = describe(&gpus[i]);
        if (code) {
            free(gpus);
            return FAILURE(PUMICE_NO_DEVICE, "%s cannot describe its GPU %d: %s (%d)", driver->name,
                           i, driver->error_name(code), code);
        }
        chips[i] = &gpus[i].chip;
    }
    *count = found;
    return PUMICE_OK;
}

pumice_status gpu_discover(pumice_backend backend, struct chip *chips[MOST_CHIPS], int *count)
{
    struct driver *driver = backend == PUMICE_CUDA ? &cuda_driver : &hip_driver;
    if (driver->disowned)
        return FAILURE(PUMICE_NO_DEVICE, "%s was being started when the process forked",
                       driver->name);
    void *library;
    TRY(open_library(driver, &library));
    TRY(resolve_symbols(driver, library));
    driver->started = true;
    bool clear = last_error_is_clear(&driver->api);
    pumice_status status = list_gpus(driver, backend, chips, count);
    if (clear)
        driver->api.take_last_error();
    return status;
}

void gpu_disown_drivers(void)
{
    cuda_driver.disowned = cuda_driver.started;
    hip_driver.disowned = hip_driver.started;
}
