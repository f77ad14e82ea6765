/* HIP's allocations, copies and fills. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/emulator/hip/hip.h"

/* ---- Allocations ---- */

enum { ALIGNMENT = 256, LARGEST_POISONED = 64 << 20 };

static atomic_size_t device_bytes_used;

/* An allocation lies at the end of its pages, and an unreadable page follows. */
struct mapping {
    size_t offset, readable, size;
};

static struct mapping mapping_for(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), readable = rounded_up(bytes, page);
    return (struct mapping){readable - rounded_up(bytes, ALIGNMENT), readable, readable + page};
}

int hipMemGetInfo(size_t *available, size_t *total)
{
    NEED_DEVICE(0);
    size_t used = device_bytes_used;
    if (available)
        *available = used < DEVICE_BYTES ? DEVICE_BYTES - used : 0;
    if (total)
        *total = DEVICE_BYTES;
    return hipSuccess;
}

static int allocate(void **memory, size_t bytes, enum object_kind kind, unsigned flags)
{
    NEED_VALID(memory);
    NEED_DEVICE(0);
    *memory = NULL;
    if (!bytes)
        return hipSuccess;
    size_t available = 16 * DEVICE_BYTES;
    if (kind == DEVICE_MEMORY)
        hipMemGetInfo(&available, NULL);
    NEED(bytes <= available, hipErrorOutOfMemory);

    struct mapping mapping = mapping_for(bytes);
    char *pages = mmap(NULL, mapping.size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    NEED(pages != MAP_FAILED, hipErrorOutOfMemory);
    mprotect(pages + mapping.readable, mapping.size - mapping.readable, PROT_NONE);
    if (kind == DEVICE_MEMORY) {
        device_bytes_used += bytes;
        if (bytes <= LARGEST_POISONED)
            memset(pages, POISON, mapping.readable);
    }
    *memory = pages + mapping.offset;
    object_add((struct object){kind, *memory, bytes, flags});
    return hipSuccess;
}

int hipMalloc(void **memory, size_t bytes)
{
    return allocate(memory, bytes, DEVICE_MEMORY, 0);
}

int hipHostMalloc(void **memory, size_t bytes, unsigned flags)
{
    return allocate(memory, bytes, HOST_MEMORY, flags);
}

int hipMallocManaged(void **memory, size_t bytes, unsigned flags)
{
    enum { ATTACH_GLOBAL = 1, ATTACH_HOST = 2 };
    NEED_VALID(bytes && (flags == ATTACH_GLOBAL || flags == ATTACH_HOST));
    return allocate(memory, bytes, MANAGED_MEMORY, flags);
}

int hipFree(void *memory)
{
    if (!memory)
        return hipSuccess;
    struct object object = object_find(memory, 1);
    NEED_VALID(object.kind <= MANAGED_MEMORY && object_remove(memory, object.kind));
    if (object.kind == DEVICE_MEMORY)
        device_bytes_used -= object.size;
    struct mapping mapping = mapping_for(object.size);
    munmap((char *)memory - mapping.offset, mapping.size);
    return hipSuccess;
}

int hipHostFree(void *memory)
{
    NEED_VALID(!memory || object_find(memory, 1).kind == HOST_MEMORY);
    return hipFree(memory);
}

int hipHostRegister(void *memory, size_t bytes, unsigned flags)
{
    NEED_VALID(memory && bytes);
    NEED_DEVICE(0);
    NEED(object_add((struct object){REGISTERED_MEMORY, memory, bytes, flags}),
         hipErrorHostMemoryAlreadyRegistered);
    return hipSuccess;
}

int hipHostUnregister(void *memory)
{
    NEED_VALID(memory);
    NEED(object_remove(memory, REGISTERED_MEMORY), hipErrorHostMemoryNotRegistered);
    return hipSuccess;
}

int hipHostGetDevicePointer(void **on_device, void *on_host, unsigned flags)
{
    NEED_VALID(on_device && !flags && object_find(on_host, 1).kind);
    *on_device = on_host;
    return hipSuccess;
}

struct pointer_attributes {
    int type, ordinal;
    void *on_device, *on_host;
    int is_managed;
    unsigned flags;
};

int hipPointerGetAttributes(struct pointer_attributes *found, void *pointer)
{
    enum { NO_DEVICE = -2 };
    NEED_VALID(found && pointer);
    struct object object = object_find(pointer, 1);
    *found = (struct pointer_attributes){.ordinal = NO_DEVICE};
    if (object.kind != ABSENT && object.kind < STREAM)
        *found = (struct pointer_attributes){
            .type = object.kind == REGISTERED_MEMORY ? HOST_MEMORY : (int)object.kind,
            .on_device = pointer,
            .on_host = object.kind == DEVICE_MEMORY ? NULL : pointer,
            .is_managed = object.kind == MANAGED_MEMORY,
            .flags = object.flags,
        };
    return hipSuccess;
}

int hipMemPtrGetInfo(void *pointer, size_t *bytes)
{
    struct range allocation = allocation_at((uintptr_t)pointer, 1);
    NEED_VALID(bytes && allocation.size);
    *bytes = allocation.size;
    return hipSuccess;
}

/* ---- Copies and fills ---- */

enum direction { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED };

/* Bytes that start in an allocation must end in it, and the device's must start in one. */
static bool fits(const void *start, size_t bytes, bool on_device)
{
    struct object object = object_find(start, 1);
    if (object.kind == ABSENT)
        return start && !on_device;
    return bytes <= (uintptr_t)object.start + object.size - (uintptr_t)start;
}

int hipMemcpyAsync(void *to, const void *from, size_t bytes, enum direction way,
                   struct stream *stream)
{
    NEED_STREAM(stream);
    NEED(way <= INFERRED, hipErrorInvalidMemcpyDirection);
    if (!bytes)
        return hipSuccess;
    NEED_VALID(fits(to, bytes, way == HOST_TO_DEVICE || way == DEVICE_TO_DEVICE));
    NEED_VALID(fits(from, bytes, way == DEVICE_TO_HOST || way == DEVICE_TO_DEVICE));
    return stream_submit(stream, (struct command){COPY, to, from, bytes});
}

int hipMemcpy2DAsync(char *to, size_t to_pitch, const char *from, size_t from_pitch,
                     size_t row_bytes, size_t rows, enum direction way, struct stream *stream)
{
    NEED_VALID(row_bytes <= to_pitch && row_bytes <= from_pitch);
    int error = hipSuccess;
    for (size_t row = 0; row < rows && !error; row++)
        error =
            hipMemcpyAsync(to + row * to_pitch, from + row * from_pitch, row_bytes, way, stream);
    return error;
}

int hipMemcpy(void *to, const void *from, size_t bytes, enum direction way)
{
    return hipMemcpyAsync(to, from, bytes, way, NULL);
}

#define DIRECTED_COPIES(blocking, asynchronous, way)                                  \
    int blocking(void *to, const void *from, size_t bytes)                            \
    {                                                                                 \
        return hipMemcpy(to, from, bytes, way);                                       \
    }                                                                                 \
    int asynchronous(void *to, const void *from, size_t bytes, struct stream *stream) \
    {                                                                                 \
        return hipMemcpyAsync(to, from, bytes, way, stream);                          \
    }
DIRECTED_COPIES(hipMemcpyHtoD, hipMemcpyHtoDAsync, HOST_TO_DEVICE)
DIRECTED_COPIES(hipMemcpyDtoH, hipMemcpyDtoHAsync, DEVICE_TO_HOST)
DIRECTED_COPIES(hipMemcpyDtoD, hipMemcpyDtoDAsync, DEVICE_TO_DEVICE)

int hipMemsetAsync(void *memory, int value, size_t bytes, struct stream *stream)
{
    NEED_STREAM(stream);
    if (!bytes)
        return hipSuccess;
    NEED_VALID(fits(memory, bytes, true));
    return stream_submit(stream, (struct command){FILL, memory, .bytes = bytes, .value = value});
}

int hipMemset(void *memory, int value, size_t bytes)
{
    return hipMemsetAsync(memory, value, bytes, NULL);
}

/* ---- Hints, which are checked and change nothing ---- */

int hipMemPrefetchAsync(const void *memory, size_t bytes, int ordinal, struct stream *stream)
{
    enum { THE_CPU = -1 };
    NEED_STREAM(stream);
    NEED_VALID(bytes && fits(memory, bytes, true));
    NEED_DEVICE(ordinal == THE_CPU ? 0 : ordinal);
    return hipSuccess;
}

int hipMemAdvise(const void *memory, size_t bytes, int advice, int ordinal)
{
    NEED_VALID((advice >= 1 && advice <= 6) || advice == 100 || advice == 101);
    return hipMemPrefetchAsync(memory, bytes, ordinal, NULL);
}
