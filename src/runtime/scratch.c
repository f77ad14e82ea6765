#include "runtime/scratch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "runtime/memory.h"
#include "runtime/queue.h"

/* Two threads that are both out of memory may each want the other's queue. */
#define RECLAIM_PATIENCE_NS UINT64_C(1000000000)

struct block {
    struct block *next;
    void *memory;
    int64_t bytes;
    enum scratch_use use;
    bool in_graph;
    bool outgrown;     /* it was idle when a larger one had to be allocated for the same use */
    uint64_t sequence; /* its last user is done when the timeline gets here */
};

static atomic_int_fast64_t total;

int64_t scratch_total(void)
{
    return total;
}

static void move(struct block **from, struct block **to)
{
    struct block *block = *from;
    *from = block->next;
    block->next = *to;
    *to = block;
}

static pumice_status free_block(pumice_queue *queue, struct block **link)
{
    struct block *block = *link;
    *link = block->next;
    queue->scratch.bytes -= block->bytes;
    total -= block->bytes;
    pumice_status status = queue->device->ops->free(queue->device->chip, false, block->memory);
    free(block);
    return status;
}

/* Sizes go up in steps of an eighth at most, so that slowly growing needs seldom allocate. */
static int64_t block_size(uint64_t bytes)
{
    int64_t step = 256;
    while (step * 16 <= (int64_t)bytes)
        step *= 2;
    return round_up((int64_t)bytes, step);
}

static pumice_status grow(pumice_queue *queue, enum scratch_use use, uint64_t bytes)
{
    struct scratch *scratch = &queue->scratch;
    if (queue->capturing)
        return INVALID("the queue lacks %" PRIu64 " bytes of scratch, and cannot allocate while "
                       "being captured: prepare or run the operation first, or pass a workspace",
                       bytes);
    struct block *block = calloc(1, sizeof *block);
    if (!block)
        return OUT_OF_HOST_MEMORY();
    block->bytes = bytes > (uint64_t)LARGEST_ARRAY ? INT64_MAX : block_size(bytes);
    pumice_status status = memory_alloc(queue->device, queue, PUMICE_MEMORY_DEVICE,
                                        (uint64_t)block->bytes, &block->memory);
    if (status != PUMICE_OK) {
        free(block);
        return status;
    }
    for (struct block *idle = scratch->idle; idle; idle = idle->next)
        if (idle->use == use && idle->bytes < block->bytes)
            scratch->over_limit = idle->outgrown = true;
    block->use = use;
    block->next = scratch->lent;
    scratch->lent = block;
    scratch->bytes += block->bytes;
    total += block->bytes;
    scratch->allocations++;
    return PUMICE_OK;
}

/* Under capture, where nothing can be allocated, any block that is large enough will do. */
static bool suits(const pumice_queue *queue, const struct block *block, enum scratch_use use,
                  uint64_t bytes)
{
    if ((uint64_t)block->bytes < bytes)
        return false;
    bool snug = block->bytes <= 2 * block_size(bytes);
    return queue->capturing || (block->use == use && (use == SCRATCH_WORKSPACE || snug));
}

pumice_status scratch_take(pumice_queue *queue, enum scratch_use use, uint64_t bytes, void **memory)
{
    struct scratch *scratch = &queue->scratch;
    struct block **best = NULL;
    for (struct block **link = &scratch->idle; *link; link = &(*link)->next)
        if (suits(queue, *link, use, bytes) && (!best || (*link)->bytes < (*best)->bytes))
            best = link;
    if (best)
        move(best, &scratch->lent);
    else
        TRY(grow(queue, use, bytes));
    scratch->lent->in_graph |= queue->capturing;
    scratch->lent->outgrown = false;
    *memory = scratch->lent->memory;
    return PUMICE_OK;
}

static int64_t idle_bytes(const struct scratch *scratch)
{
    int64_t bytes = 0;
    for (const struct block *block = scratch->idle; block; block = block->next)
        bytes += block->in_graph ? 0 : block->bytes;
    return bytes;
}

/* The block may be in use until the queue's next signal, so the next wait must make one. */
static void await_next_signal(pumice_queue *queue, struct block *block)
{
    block->sequence = queue->timeline.issued + 1;
    queue->unmarked = true;
}

pumice_status scratch_give_back(pumice_queue *queue, void *memory)
{
    struct scratch *scratch = &queue->scratch;
    struct block **link = &scratch->lent;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    if (!*link)
        return INVALID("%p is not from pumice_queue_alloc on this queue, or is already free",
                       memory);
    move(link, &scratch->idle);
    scratch->idle->in_graph |= queue->capturing;
    await_next_signal(queue, scratch->idle);
    if (queue->capturing || scratch->limit == INT64_MAX || idle_bytes(scratch) <= scratch->limit)
        return PUMICE_OK;
    /* A caller who waits on their own stream makes no signal, so the block needs one. */
    scratch->over_limit = true;
    uint64_t sequence;
    return queue->wraps ? queue_mark(queue, &sequence) : PUMICE_OK;
}

static bool is_finished(pumice_queue *queue, const struct block *block)
{
    struct timeline *timeline = &queue->timeline;
    if (!device_is_gpu(queue->device) || timeline->completed >= block->sequence)
        return true;
    return timeline->issued >= block->sequence &&
           timeline_wait(timeline, block->sequence, 0) == PUMICE_OK;
}

static pumice_status trim_to(pumice_queue *queue, int64_t limit)
{
    struct scratch *scratch = &queue->scratch;
    int64_t excess = idle_bytes(scratch) - limit;
    bool more_later = false;
    for (struct block **link = &scratch->idle; *link;) {
        struct block *block = *link;
        bool unwanted = !block->in_graph && (excess > 0 || block->outgrown);
        if (unwanted && is_finished(queue, block)) {
            excess -= excess > 0 ? block->bytes : 0;
            TRY(free_block(queue, link));
        } else {
            more_later |= unwanted;
            link = &block->next;
        }
    }
    scratch->over_limit = more_later;
    return PUMICE_OK;
}

pumice_status scratch_trim(pumice_queue *queue)
{
    return trim_to(queue, queue->scratch.limit);
}

void scratch_unhold(pumice_queue *queue)
{
    struct scratch *scratch = &queue->scratch;
    for (struct block *block = scratch->lent; block; block = block->next)
        block->in_graph = false;
    for (struct block *block = scratch->idle; block; block = block->next) {
        if (block->in_graph)
            await_next_signal(queue, block);
        block->in_graph = false;
    }
    scratch->over_limit = true;
}

pumice_status scratch_destroy(pumice_queue *queue)
{
    struct scratch *scratch = &queue->scratch;
    struct outcome outcome = {0};
    while (scratch->lent)
        move(&scratch->lent, &scratch->idle);
    while (scratch->idle) {
        if (scratch->idle->in_graph && queue->foreign_graphs)
            scratch->idle->memory = NULL;
        outcome_note(&outcome, free_block(queue, &scratch->idle));
    }
    return outcome_return(&outcome);
}

pumice_status scratch_reclaim(pumice_queue *queue)
{
    if (queue->capturing || !idle_bytes(&queue->scratch))
        return PUMICE_OK;
    TRY(queue_drain(queue));
    return trim_to(queue, 0);
}

pumice_status scratch_reclaim_all(pumice_device *device, pumice_queue *locked)
{
    struct outcome outcome = {0};
    if (locked)
        outcome_note(&outcome, scratch_reclaim(locked));
    for (pumice_queue *queue = NULL; (queue = queue_visit_next(device, queue));) {
        /* Another thread's default stream cannot be named from this one. */
        if (queue == locked || queue->home_stream == PER_THREAD_STREAM)
            continue;
        uint64_t deadline = locked ? deadline_after(RECLAIM_PATIENCE_NS) : UINT64_MAX;
        if (queue_lock_before(queue, deadline) == PUMICE_OK)
            outcome_note(&outcome, queue_unlock(queue, scratch_reclaim(queue)));
    }
    return outcome_return(&outcome);
}

pumice_status pumice_queue_alloc(pumice_queue *queue, uint64_t bytes, void **memory)
{
    REQUIRE(queue);
    REQUIRE(memory);
    if (!bytes) {
        *memory = NULL;
        return PUMICE_OK;
    }
    TRY(queue_lock(queue));
    return queue_unlock(queue, scratch_take(queue, SCRATCH_BUFFER, bytes, memory));
}

pumice_status pumice_queue_free(pumice_queue *queue, void *memory)
{
    REQUIRE(queue);
    if (!memory)
        return PUMICE_OK;
    TRY(queue_lock(queue));
    return queue_unlock(queue, scratch_give_back(queue, memory));
}
