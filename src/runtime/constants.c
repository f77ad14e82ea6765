#include "runtime/constants.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "runtime/queue.h"

/* Enough for 100 models of 400 tables. */
enum { ROOM = 8 << 20, LARGEST_CONSTANT = 512 << 10, ALIGNMENT = 256 };

/* On the host each block follows one of these. The device has the same layout. */
struct constant {
    _Alignas(ALIGNMENT) struct constant *older;
    size_t bytes;
};

static struct constant *find(const struct constants *constants, const struct constant *wanted)
{
    struct constant *known = constants->newest;
    while (known &&
           (known->bytes != wanted->bytes || memcmp(known + 1, wanted + 1, known->bytes) != 0))
        known = known->older;
    return known;
}

static char *copy_of(const struct constants *constants, const struct constant *constant)
{
    return constants->on_device + ((const char *)(constant + 1) - constants->on_host);
}

/* The copy goes by the service stream, and so waits for no queue's work. */
static pumice_status add(pumice_device *device, struct constant *constant)
{
    struct constants *constants = &device->constants;
    struct copy copy = flat_copy(copy_of(constants, constant), constant + 1, constant->bytes);
    TRY(device->ops->copy(device->chip, device->streams.service, &copy));
    if (device_is_gpu(device))
        TRY(device->ops->stream_synchronize(device->chip, device->streams.service));
    constants->used += sizeof *constant + (size_t)round_up((int64_t)constant->bytes, ALIGNMENT);
    constant->older = constants->newest;
    constants->newest = constant;
    return PUMICE_OK;
}

/* The host has room for one more block than the device, in which each is written to be compared.
 * Neither is ever freed. */
static pumice_status find_room(pumice_queue *queue, struct constants *constants)
{
    if (!constants->on_host)
        constants->on_host =
            aligned_alloc(ALIGNMENT, ROOM + sizeof(struct constant) + LARGEST_CONSTANT);
    if (!constants->on_host || constants->on_device || queue->capturing)
        return PUMICE_OK;
    void *memory;
    pumice_status status =
        queue->device->ops->alloc(queue->device->chip, PUMICE_MEMORY_DEVICE, ROOM, &memory);
    if (status == PUMICE_OK)
        constants->on_device = memory;
    return status == PUMICE_NO_MEMORY ? PUMICE_OK : status;
}

pumice_status constant_find(pumice_queue *queue, size_t bytes, constant_writer *write,
                            const void *context, const void **copy)
{
    struct constants *constants = &queue->device->constants;
    MUTEX_GUARD(&constants->lock);
    *copy = NULL;
    TRY(find_room(queue, constants));
    if (!constants->on_device || bytes > LARGEST_CONSTANT)
        return PUMICE_OK;

    struct constant *wanted = (struct constant *)(constants->on_host + constants->used);
    wanted->bytes = bytes;
    write(context, memset(wanted + 1, 0, bytes));
    const struct constant *known = find(constants, wanted);
    if (!known && !queue->capturing && constants->used + sizeof *wanted + bytes <= ROOM) {
        TRY(add(queue->device, wanted));
        known = wanted;
    }
    *copy = known ? copy_of(constants, known) : NULL;
    return PUMICE_OK;
}
