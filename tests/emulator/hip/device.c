/* HIP's errors, and what it says of the device. */
#include <stdio.h>
#include <string.h>

#include "tests/emulator/hip/hip.h"

/* ---- Errors ---- */

#define AS_ROW(name, value, text) {value, #name, text},
static const struct error {
    int value;
    const char *name, *text;
} errors[] = {HIP_ERRORS(AS_ROW){999, "hipErrorUnknown", "unknown error"}};

static _Thread_local int last_error;

int noted(int error)
{
    if (error)
        last_error = error;
    return error;
}

static const struct error *find_error(int value)
{
    int i = 0;
    while (i < COUNT_OF(errors) - 1 && errors[i].value != value)
        i++;
    return &errors[i];
}

const char *hipGetErrorName(int error)
{
    return find_error(error)->name;
}

const char *hipGetErrorString(int error)
{
    return find_error(error)->text;
}

int hipPeekAtLastError(void)
{
    return last_error;
}

int hipGetLastError(void)
{
    int error = last_error;
    last_error = hipSuccess;
    return error;
}

/* ---- The one device ---- */

int hipInit(unsigned flags)
{
    NEED_VALID(!flags);
    NEED_DEVICE(0);
    return hipSuccess;
}

int hipRuntimeGetVersion(int *version)
{
    NEED_VALID(version);
    NEED_DEVICE(0);
    *version = device()->hip_version;
    return hipSuccess;
}

int hipDriverGetVersion(int *version)
{
    return hipRuntimeGetVersion(version);
}

int hipGetDeviceCount(int *count)
{
    NEED_VALID(count);
    *count = device() != NULL;
    return hipInit(0);
}

int hipSetDevice(int ordinal)
{
    NEED_DEVICE(ordinal);
    return hipSuccess;
}

int hipDeviceGet(int *handle, int ordinal)
{
    NEED_VALID(handle);
    NEED_DEVICE(ordinal);
    *handle = ordinal;
    return hipSuccess;
}

int hipGetDevice(int *ordinal)
{
    return hipDeviceGet(ordinal, 0);
}

int hipDeviceSynchronize(void)
{
    return hipInit(0);
}

int hipDeviceTotalMem(size_t *bytes, int ordinal)
{
    NEED_VALID(bytes);
    NEED_DEVICE(ordinal);
    *bytes = DEVICE_BYTES;
    return hipSuccess;
}

int hipDeviceGetName(char *name, int size, int ordinal)
{
    NEED_VALID(name && size > 0);
    NEED_DEVICE(ordinal);
    snprintf(name, (size_t)size, "Emulated %s", device()->name);
    return hipSuccess;
}

int hipDeviceGetPCIBusId(char *address, int size, int ordinal)
{
    NEED_VALID(address && size > 0);
    NEED_DEVICE(ordinal);
    snprintf(address, (size_t)size, "0000:00:00.0");
    return hipSuccess;
}

/* ---- Attributes, which the struct of properties also holds ---- */

enum layout { R0000, R0600 }; /* of hipDeviceProp_t */

struct attribute {
    int number;    /* in hipDeviceAttribute_t */
    int offset[2]; /* in each layout; 0 if it lacks the member */
    int value;
};

enum { ATTRIBUTES = 25 };

static void list_attributes(struct attribute list[ATTRIBUTES])
{
    const struct device *chip = device();
    const struct attribute rows[ATTRIBUTES] = {
        {3, {388, 400}, 1},                   /* CanMapHostMemory */
        {5, {308, 348}, 1000000},             /* ClockRate */
        {8, {360, 576}, 1},                   /* ConcurrentKernels */
        {9, {780, 676}, 1},                   /* ConcurrentManagedAccess */
        {19, {340, 616}, 4 << 20},            /* L2CacheSize */
        {23, {328, 360}, chip->generation},   /* ComputeCapabilityMajor */
        {24, {772, 652}, 1},                  /* ManagedMemory */
        {26, {284, 324}, MOST_THREADS},       /* MaxBlockDimX */
        {27, {288, 328}, MOST_THREADS},       /* MaxBlockDimY */
        {28, {292, 332}, MOST_THREADS},       /* MaxBlockDimZ */
        {29, {296, 336}, INT32_MAX},          /* MaxGridDimX */
        {30, {300, 340}, MOST_GROUPS_IN_Y_Z}, /* MaxGridDimY */
        {31, {304, 344}, MOST_GROUPS_IN_Y_Z}, /* MaxGridDimZ */
        {56, {280, 320}, MOST_THREADS},       /* MaxThreadsPerBlock */
        {57, {344, 624}, 2048},               /* MaxThreadsPerMultiProcessor */
        {59, {316, 612}, 256},                /* MemoryBusWidth */
        {60, {312, 608}, 1000000},            /* MemoryClockRate */
        {61, {332, 364}, chip->minor},        /* ComputeCapabilityMinor */
        {63, {336, 388}, chip->units},        /* MultiprocessorCount */
        {71, {272, 304}, 65536},              /* MaxRegistersPerBlock */
        {74, {264, 296}, chip->lds_bytes},    /* MaxSharedMemoryPerBlock */
        {85, {0, 604}, 1},                    /* UnifiedAddressing */
        {87, {276, 308}, chip->wave},         /* WarpSize */
        {90, {0, 728}, 1},                    /* HostRegisterSupported */
        {10002, {376, 1416}, chip->lds_bytes} /* MaxSharedMemoryPerMultiprocessor */
    };
    memcpy(list, rows, sizeof rows);
}

/* An attribute that has no row is 0. */
int hipDeviceGetAttribute(int *value, int number, int ordinal)
{
    NEED_VALID(value && ((number >= 0 && number <= 91) || (number >= 10000 && number <= 10017)));
    NEED_DEVICE(ordinal);
    struct attribute list[ATTRIBUTES];
    list_attributes(list);
    *value = 0;
    for (int i = 0; i < ATTRIBUTES; i++)
        if (list[i].number == number)
            *value = list[i].value;
    return hipSuccess;
}

static int get_properties(char *properties, int ordinal, enum layout layout)
{
    enum { TEXT_BYTES = 256 };
    static const struct {
        size_t size, total_memory, arch_name;
    } places[] = {[R0000] = {792, 256, 396}, [R0600] = {1472, 288, 1160}};
    NEED_VALID(properties);
    NEED_DEVICE(ordinal);
    memset(properties, 0, places[layout].size);
    hipDeviceGetName(properties, TEXT_BYTES, ordinal);
    memcpy(properties + places[layout].total_memory, &(size_t){DEVICE_BYTES}, sizeof(size_t));
    snprintf(properties + places[layout].arch_name, TEXT_BYTES, "%s", device()->id);
    struct attribute list[ATTRIBUTES];
    list_attributes(list);
    for (int i = 0; i < ATTRIBUTES; i++)
        if (list[i].offset[layout])
            memcpy(properties + list[i].offset[layout], &list[i].value, sizeof list[i].value);
    return hipSuccess;
}

int hipGetDevicePropertiesR0600(void *properties, int ordinal)
{
    return get_properties(properties, ordinal, R0600);
}

int hipGetDevicePropertiesR0000(void *properties, int ordinal)
{
    return get_properties(properties, ordinal, R0000);
}

/* The bare name keeps the old layout. */
int hipGetDeviceProperties(void *properties, int ordinal)
{
    return get_properties(properties, ordinal, R0000);
}
