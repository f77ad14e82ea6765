/* Finding out, without starting it, whether the program has started a vendor's driver. */
#include <dlfcn.h>
#include <link.h>

#include "backends/gpu/driver.h"
#include "backends/gpu/hsa_abi.h"
#include "base/settings.h"

/* A call that fails until the driver has been started. Any call of HIP's would start HIP, so that
 * question goes to the HSA runtime under it. */
struct probe {
    const struct driver *driver;
    const char *symbol;
    _Atomic(void *) function;
    atomic_ullong looked_at; /* how many libraries the process had loaded by the last look */
};

static struct probe probes[] = {[PUMICE_CUDA] = {&cuda_driver, "cuDeviceGetCount"},
                                [PUMICE_HIP] = {&hip_driver, "hsa_system_get_info"}};

static int read_loads(struct dl_phdr_info *first, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = first->dlpi_adds;
    return 1;
}

static unsigned long long count_loads(void)
{
    unsigned long long loads = 0;
    dl_iterate_phdr(read_loads, &loads);
    return loads;
}

/* A library that has the symbol stays open, so that the function lasts. */
static void *find_in_loaded(const char *name, const char *symbol)
{
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    void *function = library ? dlsym(library, symbol) : NULL;
    if (library && !function)
        dlclose(library);
    dlerror(); /* the program must not find ours later */
    return function;
}

/* Looking searches the disk, so it is done again only after the process has loaded something. */
static void *find_probe(struct probe *probe)
{
    unsigned long long loads = count_loads();
    if (loads == probe->looked_at)
        return probe->function;
    const char *chosen[] = {setting_text(probe->driver->library_setting), NULL};
    void *function = NULL;
    for (const char *const *name = *chosen ? chosen : probe->driver->libraries; *name && !function;
         name++)
        function = find_in_loaded(*name, probe->symbol);
    if (!function && probe->driver == &hip_driver)
        function = find_in_loaded("libhsa-runtime64.so.1", probe->symbol);
    if (function)
        probe->function = function;
    probe->looked_at = loads;
    return function;
}

bool gpu_driver_runs(pumice_backend backend)
{
    struct probe *probe = &probes[backend];
    void *function = probe->function ? probe->function : find_probe(probe);
    int answer;
    if (!function || probe->driver->disowned)
        return false;
    if (backend == PUMICE_CUDA)
        return ((int (*)(int *))function)(&answer) == 0;
    return ((int (*)(int, void *))function)(HSA_SYSTEM_VERSION, &answer) == 0;
}

/* In a process with neither driver, this takes the loader's lock only once. */
bool gpu_any_driver_runs(void)
{
    unsigned long long loads = count_loads();
    for (pumice_backend backend = PUMICE_CUDA; backend <= PUMICE_HIP; backend++)
        if ((probes[backend].looked_at != loads || probes[backend].function) &&
            gpu_driver_runs(backend))
            return true;
    return false;
}

int gpu_owner(pumice_backend backend, const void *pointer)
{
    const struct driver *driver = probes[backend].driver;
    if (driver->disowned)
        return -1;
    bool clear = last_error_is_clear(&driver->api);
    int owner = driver->owner(pointer);
    if (clear)
        driver->api.take_last_error();
    return owner;
}
