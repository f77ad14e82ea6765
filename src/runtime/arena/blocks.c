#include "runtime/arena/blocks.h"

#include <string.h>

#include "base/util.h"
#include "runtime/memory.h"
#include "runtime/queue.h"

enum { ALLOCATOR_ALIGNMENT = 256 };

/* ---- Work in flight ---- */

static pumice_status drain(pumice_queue *queue)
{
    pumice_device *device = queue->device;
    if (!queue->capturing)
        return queue_drain(queue);
    /* What came before our own capture is on another stream. A caller's cannot be waited for. */
    return queue->own_capture && device_is_gpu(device)
               ? device->ops->stream_synchronize(device->chip, queue->home_stream)
               : PUMICE_OK;
}

/* Any queue may have been handed the arena's addresses. */
static pumice_status await_queues(pumice_queue *own)
{
    TRY(queue_lock(own));
    TRY(queue_unlock(own, queue_refuse_capture(own, "changing an arena's memory")));
    struct outcome outcome = {0};
    for (pumice_queue *queue = NULL; (queue = queue_visit_next(own->device, queue));) {
        if (queue->home_stream == PER_THREAD_STREAM &&
            !pthread_equal(queue->wrapping_thread, pthread_self()))
            continue; /* that stream cannot be named from this thread */
        pumice_status status = queue_lock(queue);
        outcome_note(&outcome, status == PUMICE_OK ? queue_unlock(queue, drain(queue)) : status);
    }
    return outcome_return(&outcome);
}

/* ---- Hooks ---- */

static void *host_or_block(const struct arena_block *block)
{
    return block->host ? block->host : block->start;
}

static pumice_status call_allocated(const pumice_arena_hook *hook, const struct arena_block *block)
{
    if (!(hook->allocated || hook->map) || !block->start)
        return PUMICE_OK;
    set_message("it gave no cause");
    uint64_t bytes = (uint64_t)block->bytes;
    return WITH_CONTEXT(hook->map
                            ? hook->map(hook->context, host_or_block(block), block->start, bytes)
                            : hook->allocated(hook->context, block->start, bytes),
                        "%s", "a hook refused the block");
}

static void call_freeing(const pumice_arena_hook *hook, const struct arena_block *block)
{
    if (hook->unmap && block->start)
        hook->unmap(hook->context, host_or_block(block), block->start, (uint64_t)block->bytes);
    else if (hook->freeing && block->start)
        hook->freeing(hook->context, block->start, (uint64_t)block->bytes);
}

static int find_hook(const struct blocks *blocks, const pumice_arena_hook *hook)
{
    for (int i = 0; i < blocks->hook_count; i++) {
        const pumice_arena_hook *known = &blocks->hooks[i];
        if (known->allocated == hook->allocated && known->freeing == hook->freeing &&
            known->map == hook->map && known->unmap == hook->unmap &&
            known->context == hook->context)
            return i;
    }
    return -1;
}

pumice_status blocks_add_hook(struct blocks *blocks, const pumice_arena_hook *hook)
{
    if ((hook->allocated && hook->map) || (hook->freeing && hook->unmap))
        return INVALID("a hook has `map` and `unmap` in place of `allocated` and `freeing`");
    if (find_hook(blocks, hook) >= 0)
        return PUMICE_OK;
    if (blocks->hook_count == MOST_HOOKS)
        return INVALID("an arena has at most %d hooks", MOST_HOOKS);
    struct outcome outcome = {0};
    for (int told = 0; told < BLOCKS; told++)
        if (!outcome_note(&outcome, call_allocated(hook, &blocks->block[told]))) {
            while (told--)
                call_freeing(hook, &blocks->block[told]);
            return outcome_return(&outcome);
        }
    blocks->hooks[blocks->hook_count++] = *hook;
    return PUMICE_OK;
}

pumice_status blocks_remove_hook(struct blocks *blocks, const pumice_arena_hook *hook)
{
    int at = find_hook(blocks, hook);
    if (at < 0)
        return INVALID("the arena has no such hook");
    TRY(await_queues(blocks->queue));
    for (int i = BLOCKS - 1; i >= 0; i--)
        call_freeing(hook, &blocks->block[i]);
    fork_block();
    blocks->hook_count--;
    memmove(&blocks->hooks[at], &blocks->hooks[at + 1],
            (size_t)(blocks->hook_count - at) * sizeof *hook);
    fork_unblock();
    return PUMICE_OK;
}

/* ---- Blocks ---- */

static char *aligned(void *memory, int64_t alignment)
{
    return (char *)memory + -(uintptr_t)memory % (uint64_t)alignment;
}

/* Gives a block that no hook knows of yet. */
static pumice_status allocate(const struct blocks *blocks, pumice_memory_class memory_class,
                              int64_t bytes, struct arena_block *block)
{
    int64_t slack = MAX(0, blocks->alignment - ALLOCATOR_ALIGNMENT), whole = bytes + slack;
    if (memory_class == PUMICE_MEMORY_COMMUNICATION)
        whole = round_up(whole, COMMUNICATION_UNIT);
    pumice_device *device = blocks->queue->device;
    void *memory;
    TRY(pumice_alloc(device, memory_class, (uint64_t)whole, &memory));
    struct arena_block made = {memory, aligned(memory, blocks->alignment), whole - slack,
                               memory_class};
    if (!device_is_gpu(device) || block_of(memory_class) != PUMICE_MEMORY_DEVICE) {
        made.host = made.start;
    } else if (blocks->twins) {
        struct outcome outcome = {0};
        if (!outcome_note(&outcome, pumice_alloc(device, PUMICE_MEMORY_PINNED, (uint64_t)whole,
                                                 &made.twin_allocation))) {
            pumice_free(device, memory);
            return WITH_CONTEXT(outcome_return(&outcome), "%s", "its twin on the host");
        }
        made.host = aligned(made.twin_allocation, blocks->alignment);
    }
    *block = made;
    return PUMICE_OK;
}

static void set_block(struct arena_block *block, struct arena_block value)
{
    fork_block();
    *block = value;
    fork_unblock();
}

/* Frees a block that the first `told` hooks know of. */
static pumice_status release(struct blocks *blocks, struct arena_block *block, int told)
{
    while (told--)
        call_freeing(&blocks->hooks[told], block);
    pumice_device *device = blocks->queue->device;
    bool pinned =
        block->memory_class == PUMICE_MEMORY_PINNED || block->memory_class == PUMICE_MEMORY_UNIFIED;
    void *allocation = block->allocation, *twin = block->twin_allocation;
    set_block(block, (struct arena_block){.memory_class = block->memory_class,
                                          .allocations = block->allocations});
    struct outcome outcome = {0};
    outcome_note(&outcome, device->ops->free(device->chip, pinned, allocation));
    if (twin)
        outcome_note(&outcome, device->ops->free(device->chip, true, twin));
    return outcome_return(&outcome);
}

/* Puts `fresh` in the place of an empty block, unless a hook refuses it. */
static pumice_status install(struct blocks *blocks, struct arena_block *block,
                             struct arena_block fresh)
{
    fresh.allocations = block->allocations + 1;
    set_block(block, fresh);
    struct outcome outcome = {0};
    for (int told = 0; told < blocks->hook_count && outcome.status == PUMICE_OK; told++)
        if (!outcome_note(&outcome, call_allocated(&blocks->hooks[told], block)))
            release(blocks, block, told);
    return outcome_return(&outcome);
}

static pumice_status fill_place(struct blocks *blocks, struct arena_block *block,
                                pumice_memory_class memory_class, int64_t bytes)
{
    struct arena_block fresh;
    TRY(allocate(blocks, memory_class, bytes, &fresh));
    return install(blocks, block, fresh);
}

/* The old block stays until the new one is there, if memory has room for both. If not, the new one
 * may still fit alone. */
static pumice_status replace(struct blocks *blocks, struct arena_block *block,
                             pumice_memory_class memory_class, int64_t bytes)
{
    struct arena_block old = *block, fresh;
    pumice_status beside = allocate(blocks, memory_class, bytes, &fresh);
    bool hopeless = block == &blocks->block[PUMICE_MEMORY_DEVICE] &&
                    (uint64_t)bytes > blocks->queue->device->chip->memory_bytes;
    if (beside != PUMICE_OK && (beside != PUMICE_NO_MEMORY || !old.start || hopeless))
        return beside;

    struct outcome outcome = {0};
    outcome_note(&outcome, release(blocks, block, blocks->hook_count));
    outcome_note(&outcome, beside == PUMICE_OK ? install(blocks, block, fresh)
                                               : fill_place(blocks, block, memory_class, bytes));
    if (!block->start && old.start)
        fill_place(blocks, block, old.memory_class, old.bytes); /* else the next plan allocates */
    return outcome_return(&outcome);
}

pumice_status blocks_provide(struct blocks *blocks, pumice_memory_class memory_class, int64_t bytes)
{
    struct arena_block *block = &blocks->block[block_of(memory_class)];
    if (block->memory_class == PUMICE_MEMORY_COMMUNICATION) /* or plans would take turns at it */
        memory_class = PUMICE_MEMORY_COMMUNICATION;
    if (!bytes || (bytes <= block->bytes && memory_class == block->memory_class))
        return PUMICE_OK;
    TRY(await_queues(blocks->queue));
    return replace(blocks, block, memory_class, MAX(bytes, block->bytes));
}

pumice_status blocks_release(struct blocks *blocks)
{
    struct outcome outcome = {0};
    outcome_note(&outcome, await_queues(blocks->queue));
    for (int i = BLOCKS - 1; i >= 0; i--)
        outcome_note(&outcome, release(blocks, &blocks->block[i], blocks->hook_count));
    return outcome_return(&outcome);
}
