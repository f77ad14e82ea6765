/* Arenas: a step's buffers, planned together and cut from blocks that last between steps.
 *
 *     reset -> reserve, reserve, ... -> instantiate -> get, get, ... -> reset -> ...
 *
 * Reservations whose lifetimes do not overlap share memory. Device and communication memory share
 * one block, and each other class has its own. A block never shrinks, so a plan that is no larger
 * than an earlier one makes no call to the driver. */
#ifndef PUMICE_ARENA_H
#define PUMICE_ARENA_H

#include "pumice/memory.h"

typedef struct pumice_arena pumice_arena;

typedef enum pumice_arena_flag {
    /* A GPU's own memory gets a twin in pinned memory, for code that keeps a copy on the host. */
    PUMICE_ARENA_HOST_TWIN = 1,
} pumice_arena_flag;

typedef struct pumice_arena_options {
    size_t size;
    uint64_t alignment; /* of every reservation: a power of two from 16 to 2 MiB; default 256 */
    /* For debugging: fills all memory that holds no live data with 0xFF, a NaN in every type, at
     * each instantiation and step, and waits for that. $PUMICE_ARENA_POISON=1 sets it too. */
    bool poison;
    uint64_t flags; /* pumice_arena_flag values, or'd together */
} pumice_arena_options;

/* Creates an arena, with an empty plan, for work on `queue`; `options` may be NULL. Memory passes
 * from one reservation to the next in that queue's order, so work elsewhere, the host's included,
 * must be ordered with it. The arena must go before its queue. */
PUMICE_API pumice_status pumice_arena_create(pumice_queue *queue,
                                             const pumice_arena_options *options,
                                             pumice_arena **arena);

/* Waits for the device's queues, runs the hooks and frees the blocks, whatever it returns. No other
 * thread may be using the arena. NULL is ignored. */
PUMICE_API pumice_status pumice_arena_destroy(pumice_arena *arena);

/* ---- Plans ---- */

/* A plan's time is counted in steps, from 0. */
typedef enum pumice_lifetime {
    PUMICE_LIFETIME_PLAN = 0, /* every step */
    /* With the pipeline's reservation before it, and then with the one after. The kth such
     * reservation, from 0, is written in step k and read in step k + 1. */
    PUMICE_LIFETIME_PIPELINE = 1,
    PUMICE_LIFETIME_STEPS = 2, /* from first_step to last_step, both included */
} pumice_lifetime;

typedef struct pumice_reserve_params {
    size_t size;
    uint64_t bytes; /* may be 0 */
    pumice_memory_class memory_class;
    pumice_lifetime lifetime;
    const char *name; /* for messages and usage; copied; need not be unique; NULL: "" */
    int32_t first_step, last_step;
} pumice_reserve_params;

/* A plain value: copy it freely, and free nothing. */
typedef struct pumice_reservation {
    uint64_t plan, index;
} pumice_reservation;

/* Adds to the plan, which is not instantiated yet. It allocates nothing. */
PUMICE_API pumice_status pumice_arena_reserve(pumice_arena *arena,
                                              const pumice_reserve_params *params,
                                              pumice_reservation *reservation);

/* Lays the plan out, and puts it at step 0. The memory is uninitialised.
 *
 * A block that is too small is replaced, after a wait for all the device's queues; that is refused
 * under graph capture. If the new block cannot be had, the arena has one of the old size, and the
 * plan can be tried again or reset. */
PUMICE_API pumice_status pumice_arena_instantiate(pumice_arena *arena);

/* Gives a reservation's address, NULL if it has no bytes, and its size. Either result may be NULL.
 * A reservation of another plan or arena is an error, and so is one whose last step is past. */
PUMICE_API pumice_status pumice_arena_get(pumice_arena *arena, pumice_reservation reservation,
                                          void **memory, uint64_t *bytes);

/* The same, with the address that the host may use: the twin's, or that of memory which the host
 * can reach anyway. A GPU's own memory without a twin is an error. Nothing copies between a
 * reservation and its twin but the program, and twins share memory as their reservations do. */
PUMICE_API pumice_status pumice_arena_get_twin(pumice_arena *arena, pumice_reservation reservation,
                                               void **memory, uint64_t *bytes);

/* Says that the work enqueued from now on belongs to `step`. Going back runs the plan again. The
 * call is optional: it serves the check in pumice_arena_get, and poisoning. */
PUMICE_API pumice_status pumice_arena_step(pumice_arena *arena, int32_t step);

/* Ends the plan, without waiting for its work, and starts an empty one. */
PUMICE_API pumice_status pumice_arena_reset(pumice_arena *arena);

/* ---- Hooks ---- */

/* Told of each block, so as to map it for OpenACC, say, or drop graphs that hold its addresses.
 * Any function may be NULL. A hook's call on its own arena is an error. */
typedef struct pumice_arena_hook {
    size_t size;
    /* Runs before a new block is used. Any status but PUMICE_OK fails the instantiation, with the
     * text that the hook gave to pumice_set_last_error. */
    pumice_status (*allocated)(void *context, void *block, uint64_t bytes);
    /* Runs before a block is freed, once the device's queues have finished their work. */
    void (*freeing)(void *context, void *block, uint64_t bytes);
    void *context;
    /* In place of those two, for a hook that needs the block's twin. `host` is that, or the block
     * itself if it has none. */
    pumice_status (*map)(void *context, void *host, void *block, uint64_t bytes);
    void (*unmap)(void *context, void *host, void *block, uint64_t bytes);
} pumice_arena_hook;

/* Adds a hook, for the blocks that exist and all later ones. Adding it again does nothing. Hooks
 * are told of a block in the order of their adding, and of its end in reverse. */
PUMICE_API pumice_status pumice_arena_add_hook(pumice_arena *arena, const pumice_arena_hook *hook);

/* Waits for the device's queues, runs the hook's `freeing` on each block, and forgets the hook. */
PUMICE_API pumice_status pumice_arena_remove_hook(pumice_arena *arena,
                                                  const pumice_arena_hook *hook);

/* ---- Usage ---- */

typedef struct pumice_arena_usage {
    size_t size;
    uint64_t bytes;      /* the most that is live in one step of the latest instantiated plan */
    uint64_t peak_bytes; /* the same, over all plans */
    /* Of the block that the class lies in, whatever the name: */
    uint64_t planned_bytes; /* how much that plan takes */
    uint64_t block_bytes;
    int64_t allocations; /* how often it has been allocated */
} pumice_arena_usage;

/* The usage of the reservations of that class and name or, given NULL, of the whole class. */
PUMICE_API pumice_status pumice_arena_read_usage(pumice_arena *arena,
                                                 pumice_memory_class memory_class, const char *name,
                                                 pumice_arena_usage *usage);

/* The `index`th name that the arena has been given, or NULL past the last. It lasts as long as the
 * arena. */
PUMICE_API const char *pumice_arena_name(pumice_arena *arena, int index);

#endif
