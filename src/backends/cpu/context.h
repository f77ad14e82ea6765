/* Switching between stacks on one thread. */
#pragma once

#include <fenv.h>
#include <stddef.h>
#include <ucontext.h>

struct context {
#if defined(__x86_64__)
    void *top; /* swapcontext would make a system call at every switch */
#else
    ucontext_t saved;
    femode_t float_mode; /* of the context that resumes this one */
#endif
};

/* Makes a context that starts by calling `entry`, which must not return. */
void context_prepare(struct context *context, void *stack, size_t bytes, void (*entry)(void));

/* Saves the running context in `from`, and resumes `to`. The floating-point mode stays as it is. */
void context_switch(struct context *from, struct context *to);
