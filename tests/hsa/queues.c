/* Queues of AQL packets and the copy engines. One thread serves them all, in turn. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tests/hsa/parts.h"

enum { MOST_QUEUES = 1024, MOST_DEPENDENCIES = 16, PAGE = 4096 };

union packet {
    _Atomic uint16_t header;
    hsa_kernel_dispatch_packet_t kernel;
    hsa_barrier_and_packet_t barrier;
    hsa_amd_barrier_value_packet_t value_barrier;
};

struct queue {
    hsa_queue_t hsa;
    _Atomic uint64_t read_index, write_index;
};

struct copy {
    struct copy *next;
    char *to;
    const char *from;
    size_t row_bytes, rows, to_pitch, from_pitch;
    uint32_t dependencies;
    hsa_signal_t done, after[MOST_DEPENDENCIES];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue queues[MOST_QUEUES];
static atomic_int queue_count;
static struct copy *copies, **copies_end = &copies;
static atomic_bool paused;

static bool all_reached(const hsa_signal_t *signals, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (signals[i].handle && hsa_signal_load_relaxed(signals[i]) != 0)
            return false;
    return true;
}

/* ---- Queues ---- */

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                              void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *context,
                              uint32_t stack_bytes, uint32_t lds_bytes, hsa_queue_t **value)
{
    union packet *packets = allocate_zeroed(PAGE, size * sizeof *packets);
    for (uint32_t i = 0; i < size; i++)
        packets[i].header = HSA_PACKET_TYPE_INVALID;
    pthread_mutex_lock(&lock);
    if (queue_count == MOST_QUEUES)
        die("there can be only %d queues", MOST_QUEUES);
    hsa_queue_t *queue = &queues[queue_count].hsa;
    *queue = (hsa_queue_t){.type = type,
                           .features = HSA_QUEUE_FEATURE_KERNEL_DISPATCH,
                           .base_address = packets,
                           .size = size,
                           .id = (uint64_t)queue_count};
    hsa_signal_create(-1, 0, NULL, &queue->doorbell_signal);
    queue_count++;
    pthread_mutex_unlock(&lock);
    ANSWER(hsa_queue_t *, queue);
}

/* Its packets stay, as the thread may be looking at them. */
hsa_status_t hsa_queue_destroy(hsa_queue_t *queue)
{
    return hsa_signal_destroy(queue->doorbell_signal);
}

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t *queue, uint64_t count)
{
    return atomic_fetch_add(&queues[queue->id].write_index, count);
}

uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t *queue)
{
    return queues[queue->id].write_index;
}

uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t *queue)
{
    return queues[queue->id].read_index;
}

uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *queue)
{
    return queues[queue->id].read_index;
}

/* Does what the packet says, unless it has to wait. */
static bool process(const union packet *packet)
{
    const hsa_amd_barrier_value_packet_t *barrier = &packet->value_barrier;
    switch (packet->header & 0xff) {
    case HSA_PACKET_TYPE_INVALID: return false;
    case HSA_PACKET_TYPE_KERNEL_DISPATCH:
        if (!hsa_rig()->skip_kernels)
            run_kernel(&packet->kernel);
        return true;
    case HSA_PACKET_TYPE_BARRIER_AND:
        return all_reached(packet->barrier.dep_signal,
                           sizeof packet->barrier.dep_signal / sizeof(hsa_signal_t));
    case HSA_PACKET_TYPE_VENDOR_SPECIFIC:
        if (barrier->header.AmdFormat != HSA_AMD_PACKET_TYPE_BARRIER_VALUE)
            break;
        return !barrier->signal.handle ||
               condition_holds(barrier->cond,
                               hsa_signal_load_relaxed(barrier->signal) & barrier->mask,
                               barrier->value);
    default: break;
    }
    die("no packet with the header %#x is known", packet->header);
}

static bool step_queue(struct queue *queue)
{
    union packet *packets = queue->hsa.base_address;
    union packet *packet = &packets[queue->read_index % queue->hsa.size];
    uint64_t start = now_ns();
    if (queue->read_index == queue->write_index || !process(packet))
        return false;
    hsa_signal_t done = packet->kernel.completion_signal; /* every kind has it in one place */
    packet->header = HSA_PACKET_TYPE_INVALID;
    queue->read_index++;
    signal_complete(done, start);
    return true;
}

/* ---- Copy engines ---- */

static hsa_status_t add_copy(struct copy given, const hsa_signal_t *after)
{
    if (given.dependencies > MOST_DEPENDENCIES)
        die("a copy can wait for only %d signals", MOST_DEPENDENCIES);
    struct copy *copy = allocate_zeroed(_Alignof(struct copy), sizeof *copy);
    *copy = given;
    for (uint32_t i = 0; i < copy->dependencies; i++)
        copy->after[i] = after[i];
    pthread_mutex_lock(&lock);
    *copies_end = copy;
    copies_end = &copy->next;
    pthread_mutex_unlock(&lock);
    announce_change();
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_async_copy(void *to, hsa_agent_t to_agent, const void *from,
                                       hsa_agent_t from_agent, size_t bytes, uint32_t dependencies,
                                       const hsa_signal_t *after, hsa_signal_t done)
{
    return add_copy((struct copy){NULL, to, from, bytes, 1, 0, 0, dependencies, done}, after);
}

hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t to, hsa_agent_t from, uint32_t *value)
{
    ANSWER(uint32_t, 3); /* both are free */
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void *to, hsa_agent_t to_agent, const void *from,
                                                 hsa_agent_t from_agent, size_t bytes,
                                                 uint32_t dependencies, const hsa_signal_t *after,
                                                 hsa_signal_t done, unsigned engine, bool forced)
{
    return hsa_amd_memory_async_copy(to, to_agent, from, from_agent, bytes, dependencies, after,
                                     done);
}

static char *corner(const hsa_pitched_ptr_t *array, const hsa_dim3_t *offset)
{
    return (char *)array->base + offset->x + offset->y * array->pitch + offset->z * array->slice;
}

hsa_status_t hsa_amd_memory_async_copy_rect(const hsa_pitched_ptr_t *to,
                                            const hsa_dim3_t *to_offset,
                                            const hsa_pitched_ptr_t *from,
                                            const hsa_dim3_t *from_offset, const hsa_dim3_t *size,
                                            hsa_agent_t agent, hsa_amd_copy_direction_t direction,
                                            uint32_t dependencies, const hsa_signal_t *after,
                                            hsa_signal_t done)
{
    if (size->z != 1)
        die("a copy cannot have three dimensions");
    if (((uintptr_t)to->base | (uintptr_t)from->base | to->pitch | from->pitch) % 4)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT; /* as in ROCr */
    return add_copy((struct copy){NULL, corner(to, to_offset), corner(from, from_offset), size->x,
                                  size->y, to->pitch, from->pitch, dependencies, done},
                    after);
}

static bool step_engines(void)
{
    pthread_mutex_lock(&lock);
    struct copy **link = &copies, *copy;
    while ((copy = *link) && !all_reached(copy->after, copy->dependencies))
        link = &copy->next;
    if (copy && !(*link = copy->next))
        copies_end = link;
    pthread_mutex_unlock(&lock);
    if (!copy)
        return false;
    uint64_t start = now_ns();
    for (size_t row = 0; row < copy->rows; row++)
        memmove(copy->to + row * copy->to_pitch, copy->from + row * copy->from_pitch,
                copy->row_bytes);
    signal_complete(copy->done, start);
    free(copy);
    return true;
}

/* ---- The thread ---- */

void hsa_rig_pause(bool pause)
{
    paused = pause;
    announce_change();
}

void *run_queues(void *unused)
{
    for (uint64_t seen = 0;;) {
        await_handlers();
        bool moved = !paused && step_engines();
        for (int i = 0; i < queue_count && !paused; i++)
            moved |= step_queue(&queues[i]);
        if (!moved)
            await_change(&seen, UINT64_MAX);
    }
}
