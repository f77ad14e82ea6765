/* Starting the rig, and what it says of the system. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "backends/gpu/hip_abi.h"
#include "tests/hsa/parts.h"

enum { SYSTEM_INFO_VIRTUAL_MEMORY = 0x205 }; /* newer than the oldest headers */

struct emulator emulator;
static _Atomic bool started;

struct hsa_rig *hsa_rig(void)
{
    static struct hsa_rig rig;
    return &rig;
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("hsa-rig: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

void *allocate_zeroed(size_t alignment, size_t bytes)
{
    void *memory = aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
    if (!memory)
        die("out of memory");
    return memset(memory, 0, bytes);
}

uint64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void *emulator_function(const char *name)
{
    void *library = dlopen(EMULATOR, RTLD_NOW | RTLD_LOCAL);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function)
        die("%s", dlerror());
    return function;
}

static void start(void)
{
    emulator.map = emulator_function("hipHostRegister");
    emulator.unmap = emulator_function("hipHostUnregister");
    emulator.load = emulator_function("hipModuleLoadData");
    emulator.unload = emulator_function("hipModuleUnload");
    emulator.find = emulator_function("hipModuleGetFunction");
    emulator.launch = emulator_function("hipModuleLaunchKernel");

    int (*describe)(void *, int) = emulator_function("hipGetDevicePropertiesR0600");
    _Alignas(16) char properties[HIP_PROPERTIES_ROOM];
    if (describe(properties, 0) != 0)
        die("EMULATED_GFX must name a chip, such as gfx1010");
    memcpy(emulator.chip, properties + HIP6_PROPERTIES_ARCH_OFFSET, sizeof emulator.chip);

    pthread_t thread;
    if (pthread_create(&thread, NULL, run_queues, NULL) != 0 ||
        pthread_create(&thread, NULL, run_handlers, NULL) != 0)
        die("cannot start a thread");
    started = true;
}

hsa_status_t hsa_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return HSA_STATUS_SUCCESS;
}

/* HIP calls this as the process ends, and the threads end with it. */
hsa_status_t hsa_shut_down(void)
{
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_status_string(hsa_status_t status, const char **value)
{
    ANSWER(const char *, "an error of the HSA rig");
}

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value)
{
    if (!started)
        return HSA_STATUS_ERROR_NOT_INITIALIZED;
    switch ((int)attribute) {
    case HSA_SYSTEM_INFO_VERSION_MAJOR:                 ANSWER(uint16_t, 1);
    case HSA_SYSTEM_INFO_TIMESTAMP:                     ANSWER(uint64_t, now_ns());
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY:           ANSWER(uint64_t, 1000000000);
    case HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED:
    case HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT:
    case SYSTEM_INFO_VIRTUAL_MEMORY:                    ANSWER(bool, false);
    default:                                            UNKNOWN(attribute);
    }
}

/* There are no extensions: no images, and no queries of the loader. */

hsa_status_t hsa_system_extension_supported(uint16_t extension, uint16_t major, uint16_t minor,
                                            bool *value)
{
    ANSWER(bool, false);
}

hsa_status_t hsa_agent_extension_supported(uint16_t extension, hsa_agent_t agent, uint16_t major,
                                           uint16_t minor, bool *value)
{
    ANSWER(bool, false);
}

hsa_status_t hsa_system_get_major_extension_table(uint16_t extension, uint16_t major, size_t bytes,
                                                  void *table)
{
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}
