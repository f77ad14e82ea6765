/* An arena's plan, and the interface. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/util.h"
#include "runtime/arena/blocks.h"
#include "runtime/arena/layout.h"
#include "runtime/arena/usage.h"
#include "runtime/queue.h"

enum { ALIGNMENT = 256, SMALLEST_ALIGNMENT = 16, LARGEST_ALIGNMENT = 2 << 20 };
enum { MOST_RESERVATIONS = 1 << 16 }; /* a layout can take time in the square of their number */
enum { BEFORE_ALL = -1, AFTER_ALL = INT32_MAX };

struct reservation {
    int64_t bytes; /* as asked for */
    pumice_memory_class memory_class;
    struct name_usage *usage;
    struct buffer buffer;
};

/* What one reservation needs of the working space, for the layout and then for the statistics. */
union space {
    struct buffer buffers[2];
    struct usage_change changes[2];
};

struct pumice_arena {
    struct mutex lock; /* held while hooks run */
    bool poison;
    struct blocks blocks;
    struct usage_stats stats;
    int64_t planned[BLOCKS]; /* by the latest instantiated plan */

    uint64_t plan; /* unique in the process */
    bool instantiated;
    int32_t step;
    int32_t pipelined; /* its reservations of PUMICE_LIFETIME_PIPELINE */
    int64_t reserved;
    struct reservation *reservations;
    void *space;
    int count, room;
};

static pumice_status lock(pumice_arena *arena)
{
    return mutex_lock(&arena->lock) ? PUMICE_OK : INVALID("a hook cannot call its own arena");
}

static pumice_status unlock(pumice_arena *arena, pumice_status status)
{
    mutex_unlock(&arena->lock);
    return status;
}

static bool lies_in(const struct reservation *reservation, int block)
{
    return reservation->bytes && block_of(reservation->memory_class) == block;
}

static void start_plan(pumice_arena *arena)
{
    static atomic_uint_fast64_t plans;
    arena->plan = ++plans;
    arena->instantiated = false;
    arena->count = arena->pipelined = 0;
    arena->reserved = 0;
}

pumice_status pumice_arena_create(pumice_queue *queue, const pumice_arena_options *given,
                                  pumice_arena **out)
{
    REQUIRE(queue);
    REQUIRE(out);
    pumice_arena_options options = {0};
    if (given)
        TRY(struct_import(&options, sizeof options, given, "pumice_arena_options"));
    uint64_t alignment = options.alignment ? options.alignment : ALIGNMENT;
    if (alignment < SMALLEST_ALIGNMENT || alignment > LARGEST_ALIGNMENT ||
        alignment & (alignment - 1))
        return INVALID("alignment is %" PRIu64 ": it must be a power of two from %d to %d",
                       alignment, SMALLEST_ALIGNMENT, LARGEST_ALIGNMENT);
    if (options.flags & ~(uint64_t)PUMICE_ARENA_HOST_TWIN)
        return INVALID("flags is %#" PRIx64 ", which has bits that are no pumice_arena_flag",
                       options.flags);
    int poison_all = 0;
    TRY(setting_number("PUMICE_ARENA_POISON", 0, 1, &poison_all));

    pumice_arena *arena = calloc(1, sizeof *arena);
    if (!arena)
        return OUT_OF_HOST_MEMORY();
    arena->poison = options.poison || poison_all;
    arena->blocks.queue = queue;
    arena->blocks.alignment = (int64_t)alignment;
    arena->blocks.twins = options.flags & PUMICE_ARENA_HOST_TWIN;
    start_plan(arena);
    *out = arena;
    return PUMICE_OK;
}

pumice_status pumice_arena_destroy(pumice_arena *arena)
{
    if (!arena)
        return PUMICE_OK;
    TRY(lock(arena));
    pumice_status status = unlock(arena, blocks_release(&arena->blocks));
    usage_destroy(&arena->stats);
    free(arena->reservations);
    free(arena->space);
    free(arena);
    return status;
}

pumice_status pumice_arena_reset(pumice_arena *arena)
{
    REQUIRE(arena);
    TRY(lock(arena));
    start_plan(arena);
    return unlock(arena, PUMICE_OK);
}

/* ---- Reserving ---- */

static pumice_status check_class(pumice_memory_class memory_class)
{
    return (unsigned)memory_class < MEMORY_CLASSES
               ? PUMICE_OK
               : INVALID("%d is not a memory class", memory_class);
}

static pumice_status read_lifetime(const pumice_reserve_params *params, int32_t pipelined,
                                   struct buffer *buffer)
{
    int32_t first = params->first_step, last = params->last_step;
    if (params->lifetime != PUMICE_LIFETIME_STEPS && (first || last))
        return INVALID("first_step and last_step need PUMICE_LIFETIME_STEPS");
    if (first < 0 || last < first)
        return INVALID("steps %d to %d: they count from 0, and must not run backwards", first,
                       last);
    if (params->lifetime == PUMICE_LIFETIME_PLAN)
        *buffer = (struct buffer){.first = BEFORE_ALL, .last = AFTER_ALL};
    else if (params->lifetime == PUMICE_LIFETIME_PIPELINE)
        *buffer = (struct buffer){.first = pipelined, .last = pipelined + 1, .pipelined = true};
    else if (params->lifetime == PUMICE_LIFETIME_STEPS)
        *buffer = (struct buffer){.first = first, .last = last};
    else
        return INVALID("%d is not a lifetime", params->lifetime);
    return PUMICE_OK;
}

static pumice_status make_room(pumice_arena *arena)
{
    if (arena->count < arena->room)
        return PUMICE_OK;
    if (arena->count == MOST_RESERVATIONS)
        return INVALID("a plan has at most %d reservations", MOST_RESERVATIONS);
    size_t room = (size_t)MAX(16, 2 * arena->room);
    fork_block();
    void *reservations = realloc(arena->reservations, room * sizeof(struct reservation));
    arena->reservations = reservations ? reservations : arena->reservations;
    void *space = realloc(arena->space, room * sizeof(union space));
    arena->space = space ? space : arena->space;
    fork_unblock();
    if (!reservations || !space)
        return OUT_OF_HOST_MEMORY();
    arena->room = (int)room;
    return PUMICE_OK;
}

static pumice_status reserve(pumice_arena *arena, const pumice_reserve_params *params,
                             pumice_reservation *handle)
{
    if (arena->instantiated)
        return INVALID("the plan is instantiated: pumice_arena_reset starts another");
    TRY(check_class(params->memory_class));
    if (params->bytes > (uint64_t)(LARGEST_ARRAY - arena->reserved))
        return INVALID("its %" PRIu64 " bytes take the plan past 2^56", params->bytes);
    struct reservation made = {(int64_t)params->bytes, params->memory_class};
    TRY(read_lifetime(params, arena->pipelined, &made.buffer));
    TRY(make_room(arena));
    TRY(usage_find_or_add(&arena->stats, params->name, &made.usage));
    made.buffer.bytes = round_up(made.bytes, arena->blocks.alignment);
    made.buffer.index = arena->count;
    arena->pipelined += made.buffer.pipelined;
    arena->reserved += made.bytes;
    arena->reservations[arena->count] = made;
    *handle = (pumice_reservation){arena->plan, (uint64_t)arena->count++};
    return PUMICE_OK;
}

pumice_status pumice_arena_reserve(pumice_arena *arena, const pumice_reserve_params *given,
                                   pumice_reservation *reservation)
{
    REQUIRE(arena);
    REQUIRE(reservation);
    pumice_reserve_params params;
    TRY(struct_import(&params, sizeof params, given, "pumice_reserve_params"));
    params.name = params.name ? params.name : "";
    TRY(lock(arena));
    return WITH_CONTEXT(unlock(arena, reserve(arena, &params, reservation)), "reserving \"%.200s\"",
                        params.name);
}

/* ---- Poison ---- */

/* Poisons all of a block but what was written before `step` and is read in it or later. */
static pumice_status poison_block(pumice_arena *arena, int index, int32_t step)
{
    struct buffer *kept = arena->space;
    int count = 0;
    for (int i = 0; i < arena->count; i++) {
        const struct reservation *r = &arena->reservations[i];
        if (lies_in(r, index) && r->buffer.first < step && step <= r->buffer.last)
            kept[count++] = r->buffer;
    }
    layout_sort_by_offset(kept, count);

    const struct arena_block *block = &arena->blocks.block[index];
    int64_t from = 0;
    for (int i = 0; block->start && i <= count; i++) {
        int64_t to = i < count ? kept[i].offset : block->bytes;
        TRY(pumice_fill(arena->blocks.queue, block->start + from, (uint64_t)(to - from), "\xff",
                        1));
        from = i < count ? to + kept[i].bytes : to;
    }
    return PUMICE_OK;
}

/* The wait keeps the poison from landing on what the host, or MPI, writes next. */
static pumice_status poison(pumice_arena *arena, int32_t step)
{
    if (!arena->poison)
        return PUMICE_OK;
    for (int index = 0; index < BLOCKS; index++)
        TRY(poison_block(arena, index, step));
    pumice_queue *queue = arena->blocks.queue;
    TRY(queue_lock(queue));
    return queue_unlock(queue, queue->capturing ? PUMICE_OK : queue_drain(queue));
}

/* ---- Instantiating ---- */

/* Lays out one block's reservations, and provides the block. */
static pumice_status instantiate_block(pumice_arena *arena, int index, int64_t *bytes)
{
    struct buffer *buffers = arena->space;
    pumice_memory_class memory_class = (pumice_memory_class)index;
    int count = 0;
    for (int i = 0; i < arena->count; i++) {
        const struct reservation *r = &arena->reservations[i];
        if (lies_in(r, index)) {
            buffers[count++] = r->buffer;
            if (r->memory_class == PUMICE_MEMORY_COMMUNICATION)
                memory_class = r->memory_class;
        }
    }
    *bytes = count ? layout_buffers(buffers, buffers + count, count) : 0;
    for (int i = 0; i < count; i++)
        arena->reservations[buffers[i].index].buffer.offset = buffers[i].offset;
    return blocks_provide(&arena->blocks, memory_class, *bytes);
}

static void record_usage(pumice_arena *arena)
{
    struct usage_change *changes = arena->space;
    int count = 0;
    for (int i = 0; i < arena->count; i++) {
        const struct reservation *r = &arena->reservations[i];
        changes[count++] =
            (struct usage_change){r->buffer.first, r->bytes, r->usage, r->memory_class};
        changes[count++] = (struct usage_change){(int64_t)r->buffer.last + 1, -r->bytes, r->usage,
                                                 r->memory_class};
    }
    usage_record(&arena->stats, changes, count);
}

static pumice_status instantiate(pumice_arena *arena)
{
    if (arena->instantiated)
        return INVALID("the plan is instantiated already: pumice_arena_reset starts another");
    int64_t planned[BLOCKS];
    for (int index = 0; index < BLOCKS; index++)
        TRY(WITH_CONTEXT(instantiate_block(arena, index, &planned[index]),
                         "an arena cannot grow to %" PRId64 " bytes", planned[index]));
    TRY(poison(arena, BEFORE_ALL));
    record_usage(arena);
    memcpy(arena->planned, planned, sizeof planned);
    arena->step = 0;
    arena->instantiated = true;
    return PUMICE_OK;
}

pumice_status pumice_arena_instantiate(pumice_arena *arena)
{
    REQUIRE(arena);
    TRY(lock(arena));
    return unlock(arena, instantiate(arena));
}

/* ---- Using a plan ---- */

static pumice_status check_instantiated(const pumice_arena *arena)
{
    return arena->instantiated ? PUMICE_OK
                               : INVALID("the plan has no memory until pumice_arena_instantiate");
}

static pumice_status get(const pumice_arena *arena, pumice_reservation handle, bool twin,
                         void **memory, uint64_t *bytes)
{
    if (handle.plan != arena->plan || handle.index >= (uint64_t)arena->count)
        return INVALID(handle.plan ? "the reservation is stale: it is of an earlier plan, or of "
                                     "another arena"
                                   : "the reservation was never made");
    TRY(check_instantiated(arena));
    const struct reservation *r = &arena->reservations[handle.index];
    if (r->buffer.last < arena->step)
        return INVALID("the reservation \"%.200s\" is stale: its last step is %d, and the plan is "
                       "at step %d",
                       r->usage->name, r->buffer.last, arena->step);
    const struct arena_block *block = &arena->blocks.block[block_of(r->memory_class)];
    char *start = twin ? block->host : block->start;
    if (r->bytes && !start)
        return INVALID("the reservation \"%.200s\" is in a GPU's own memory, and the arena was "
                       "created without host twins",
                       r->usage->name);
    if (memory)
        *memory = r->bytes ? start + r->buffer.offset : NULL;
    if (bytes)
        *bytes = (uint64_t)r->bytes;
    return PUMICE_OK;
}

pumice_status pumice_arena_get(pumice_arena *arena, pumice_reservation reservation, void **memory,
                               uint64_t *bytes)
{
    REQUIRE(arena);
    TRY(lock(arena));
    return unlock(arena, get(arena, reservation, false, memory, bytes));
}

pumice_status pumice_arena_get_twin(pumice_arena *arena, pumice_reservation reservation,
                                    void **memory, uint64_t *bytes)
{
    REQUIRE(arena);
    TRY(lock(arena));
    return unlock(arena, get(arena, reservation, true, memory, bytes));
}

pumice_status pumice_arena_step(pumice_arena *arena, int32_t step)
{
    REQUIRE(arena);
    if (step < 0)
        return INVALID("step %d: they count from 0", step);
    TRY(lock(arena));
    pumice_status status = check_instantiated(arena);
    if (status == PUMICE_OK && step != arena->step)
        status = poison(arena, step);
    if (status == PUMICE_OK)
        arena->step = step;
    return unlock(arena, status);
}

/* ---- Hooks and usage ---- */

static pumice_status change_hooks(pumice_arena *arena, const pumice_arena_hook *given,
                                  pumice_status (*change)(struct blocks *,
                                                          const pumice_arena_hook *))
{
    pumice_arena_hook hook;
    TRY(struct_import(&hook, sizeof hook, given, "pumice_arena_hook"));
    TRY(lock(arena));
    return unlock(arena, change(&arena->blocks, &hook));
}

pumice_status pumice_arena_add_hook(pumice_arena *arena, const pumice_arena_hook *hook)
{
    REQUIRE(arena);
    return change_hooks(arena, hook, blocks_add_hook);
}

pumice_status pumice_arena_remove_hook(pumice_arena *arena, const pumice_arena_hook *hook)
{
    REQUIRE(arena);
    return change_hooks(arena, hook, blocks_remove_hook);
}

pumice_status pumice_arena_read_usage(pumice_arena *arena, pumice_memory_class memory_class,
                                      const char *name, pumice_arena_usage *usage)
{
    REQUIRE(arena);
    TRY(check_class(memory_class));
    TRY(lock(arena));
    const struct name_usage *found = name ? usage_find(&arena->stats, name) : &arena->stats.total;
    if (!found)
        return unlock(arena, INVALID("the arena has had no reservation \"%.200s\"", name));
    const struct arena_block *block = &arena->blocks.block[block_of(memory_class)];
    pumice_arena_usage ours = {.planned_bytes = (uint64_t)arena->planned[block_of(memory_class)],
                               .block_bytes = (uint64_t)block->bytes,
                               .allocations = block->allocations};
    usage_read(&arena->stats, &found->by_class[memory_class], &ours.bytes, &ours.peak_bytes);
    return unlock(arena, struct_export(usage, &ours, sizeof ours, "pumice_arena_usage"));
}

const char *pumice_arena_name(pumice_arena *arena, int index)
{
    if (!arena || lock(arena) != PUMICE_OK)
        return NULL;
    const struct usage_stats *stats = &arena->stats;
    const char *name = index >= 0 && index < stats->count ? stats->names[index]->name : NULL;
    unlock(arena, PUMICE_OK);
    return name;
}
