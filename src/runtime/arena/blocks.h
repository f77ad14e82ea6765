/* The memory behind an arena, and the hooks that follow it. */
#pragma once

#include "base/status.h"
#include "pumice/arena.h"

enum { BLOCKS = PUMICE_MEMORY_MANAGED + 1, MOST_HOOKS = 256 };

struct arena_block {
    void *allocation;
    char *start; /* aligned */
    int64_t bytes;
    pumice_memory_class memory_class;
    int64_t allocations;
    void *twin_allocation;
    char *host; /* the twin's start, or `start` if the host can reach that, or NULL */
};

struct blocks {
    pumice_queue *queue;
    int64_t alignment;
    bool twins;
    struct arena_block block[BLOCKS];
    pumice_arena_hook hooks[MOST_HOOKS];
    int hook_count;
};

/* Communication memory is device memory, so a block of it serves both classes. */
static inline int block_of(pumice_memory_class memory_class)
{
    return memory_class == PUMICE_MEMORY_COMMUNICATION ? PUMICE_MEMORY_DEVICE : (int)memory_class;
}

/* Sees to it that the class's block has that many bytes, and is of that class. */
pumice_status blocks_provide(struct blocks *blocks, pumice_memory_class memory_class,
                             int64_t bytes);

/* Frees every block, whatever it returns. */
pumice_status blocks_release(struct blocks *blocks);

pumice_status blocks_add_hook(struct blocks *blocks, const pumice_arena_hook *hook);
pumice_status blocks_remove_hook(struct blocks *blocks, const pumice_arena_hook *hook);
