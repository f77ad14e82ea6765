/* For operations that take several launches and a workspace with several parts. */
#pragma once

#include "runtime/builtin.h"
#include "runtime/queue.h"

/* A dry run goes through an operation's launches, but only loads their kernels. */
struct launcher {
    pumice_queue *queue;
    bool dry_run;
};

/* Launches enough blocks of a built-in kernel for `threads`. Needs the queue's lock. */
pumice_status launch_threads(const struct launcher *launcher, struct variant variant,
                             const char *kernel, int64_t threads, const void *arguments,
                             size_t bytes);

/* Launches a kernel that starts with pdl_begin, and so may overlap the end of the one before. */
pumice_status launch_blocks(const struct launcher *launcher, struct variant variant,
                            const char *kernel, int64_t blocks, const void *arguments,
                            size_t bytes);

/* The same, with blocks of one wave. */
pumice_status launch_waves(const struct launcher *launcher, struct variant variant,
                           const char *kernel, int64_t waves, const void *arguments, size_t bytes);

/* The same for a CPU's queue, which runs `function`. */
pumice_status launch_on_cpu(const struct launcher *launcher, const char *name,
                            host_function *function, const void *arguments, size_t bytes);

enum { WORKSPACE_ALIGNMENT = 256 };

/* Hands out the parts of a workspace. With no `base` it only measures them. */
struct bump_allocator {
    char *base;
    int64_t bytes;
};

void *bump_allocate(struct bump_allocator *allocator, int64_t count, size_t element_bytes);

/* The caller's workspace, or else the queue's scratch. */
struct workspace {
    void *given;
    uint64_t given_bytes;
    void *memory;
};

/* These need the queue's lock. workspace_end passes `status` on. */
pumice_status workspace_begin(pumice_queue *queue, struct workspace *workspace, int64_t bytes);
pumice_status workspace_end(pumice_queue *queue, const struct workspace *workspace,
                            pumice_status status);
