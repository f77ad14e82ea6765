/* Arenas, which lay out many temporary buffers in a few blocks of memory. The program reserves its
 * buffers, the arena lays that plan out, and the blocks are kept for the next plan:
 *
 *     reset -> reserve, reserve, ... -> instantiate -> get, get, ... -> reset -> ...
 *
 * Reservations whose lifetimes do not overlap share memory. Device and communication memory share
 * one block, and each other class has its own. A block never shrinks, so a plan that is no larger
 * than an earlier one makes no call to the driver. */
#ifndef PUMICE_ARENA_H
#define PUMICE_ARENA_H

#include "pumice/memory.h"

/* A plan, and the blocks of memory that it is laid out in. */
typedef struct pumice_arena pumice_arena;

typedef enum pumice_arena_flag {
    /* Gives the block of device memory a twin in pinned memory, with the same layout, for code that
     * keeps a copy of its buffers on the host. */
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
 * must be ordered with it. Destroy the arena before its queue. */
PUMICE_API pumice_status pumice_arena_create(pumice_queue *queue,
                                             const pumice_arena_options *options,
                                             pumice_arena **arena);

/* Waits for the device's queues, runs the hooks and frees the blocks. The arena is gone even if the
 * call fails. No other thread may be using the arena. NULL is ignored. */
PUMICE_API pumice_status pumice_arena_destroy(pumice_arena *arena);

/* ---- Plans ---- */

/* A plan's time is counted in steps, from 0. */
typedef enum pumice_lifetime {
    PUMICE_LIFETIME_PLAN = 0, /* every step */
    /* In use first with the previous reservation of this lifetime, and then with the next. The kth
     * such reservation, counting from 0, is written in step k and read in step k + 1. */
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

/* The handle of a reserved buffer. It is a plain value: copy it freely, and free nothing. */
typedef struct pumice_reservation {
    uint64_t plan, index;
} pumice_reservation;

/* Adds a buffer to the plan, which must not have been instantiated yet. The buffer has no memory
 * until pumice_arena_instantiate. */
PUMICE_API pumice_status pumice_arena_reserve(pumice_arena *arena,
                                              const pumice_reserve_params *params,
                                              pumice_reservation *reservation);

/* Lays the plan out, and puts it at step 0. The memory is uninitialised.
 *
 * A block that is too small is replaced, after a wait for all the device's queues; that is refused
 * under graph capture. If the new block cannot be had, the arena has one of the old size, and the
 * plan can be tried again or reset. */
PUMICE_API pumice_status pumice_arena_instantiate(pumice_arena *arena);

/* Gives a reservation's address and size. The address is NULL if the size is 0. Pass NULL for a
 * result that you do not want. A reservation of another plan or arena is an error, and so is one
 * whose last step is past. */
PUMICE_API pumice_status pumice_arena_get(pumice_arena *arena, pumice_reservation reservation,
                                          void **memory, uint64_t *bytes);

/* The same, but gives an address that the host may use. That is the twin's, or the reservation's
 * own if the host can reach it. Device memory without a twin is an error. The program itself must
 * copy between a reservation and its twin. Twins overlap just as their reservations do. */
PUMICE_API pumice_status pumice_arena_get_twin(pumice_arena *arena, pumice_reservation reservation,
                                               void **memory, uint64_t *bytes);

/* Says that the work enqueued from now on belongs to `step`. To run the plan again, go back to an
 * earlier step. The call is optional, and serves only the check in pumice_arena_get and
 * `poison`. */
PUMICE_API pumice_status pumice_arena_step(pumice_arena *arena, int32_t step);

/* Ends the plan, without waiting for its work, and starts an empty one. */
PUMICE_API pumice_status pumice_arena_reset(pumice_arena *arena);

/* ---- Hooks ---- */

/* Functions that the arena calls as its blocks come and go, for example to map them for OpenACC, or
 * to destroy graphs that hold their addresses. Any may be NULL. They must not call Pumice on the
 * same arena, and get an error if they do. */
typedef struct pumice_arena_hook {
    size_t size;
    /* Runs before a new block is used. Any status but PUMICE_OK fails the instantiation, with the
     * text that the hook gave to pumice_set_last_error. */
    pumice_status (*allocated)(void *context, void *block, uint64_t bytes);
    /* Runs before a block is freed, once the device's queues have finished their work. */
    void (*freeing)(void *context, void *block, uint64_t bytes);
    void *context; /* passed to each function */
    /* Use these in place of those two if you need the block's twin. `host` is the twin, or the
     * block itself if it has none. */
    pumice_status (*map)(void *context, void *host, void *block, uint64_t bytes);
    void (*unmap)(void *context, void *host, void *block, uint64_t bytes);
} pumice_arena_hook;

/* Adds a hook, for the blocks that exist and all later ones. Adding it again does nothing. Hooks
 * run in the order in which they were added when a block is allocated, and in reverse when it is
 * freed. */
PUMICE_API pumice_status pumice_arena_add_hook(pumice_arena *arena, const pumice_arena_hook *hook);

/* Waits for the device's queues, runs the hook's `freeing` on each block, and forgets the hook. */
PUMICE_API pumice_status pumice_arena_remove_hook(pumice_arena *arena,
                                                  const pumice_arena_hook *hook);

/* ---- Usage ---- */

typedef struct pumice_arena_usage {
    size_t size;
    uint64_t bytes;      /* the most that is live in one step of the latest instantiated plan */
    uint64_t peak_bytes; /* the same, over all plans */
    /* The rest are for the whole block that the class lies in, whatever name was asked for. */
    uint64_t planned_bytes; /* how much that plan takes */
    uint64_t block_bytes;
    int64_t allocations; /* how often it has been allocated */
} pumice_arena_usage;

/* Reads the usage of the reservations of that class and name or, given NULL, of the whole class. */
PUMICE_API pumice_status pumice_arena_read_usage(pumice_arena *arena,
                                                 pumice_memory_class memory_class, const char *name,
                                                 pumice_arena_usage *usage);

/* The `index`th name that the arena has been given, or NULL past the last. It lasts as long as the
 * arena. */
PUMICE_API const char *pumice_arena_name(pumice_arena *arena, int index);

#endif
