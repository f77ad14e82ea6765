#include "backends/cpu/context.h"

#include <stdint.h>

#if defined(__x86_64__)

/* A stopped context's stack holds the six registers that a callee saves, and where to return. */
__asm__(".pushsection .text\n"
        ".globl context_switch\n"
        ".hidden context_switch\n"
        ".type context_switch, @function\n"
        "context_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov (%rsi), %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".popsection");

/* The last word stands for `entry`'s own return address, and aligns its frame. */
void context_prepare(struct context *context, void *stack, size_t bytes, void (*entry)(void))
{
    struct frame {
        uintptr_t registers[6];
        void (*entry)(void);
        uintptr_t caller;
    } *frame = (struct frame *)((char *)stack + bytes) - 1;
    *frame = (struct frame){.entry = entry};
    context->top = frame;
}

#else

void context_prepare(struct context *context, void *stack, size_t bytes, void (*entry)(void))
{
    getcontext(&context->saved);
    context->saved.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    makecontext(&context->saved, entry, 0);
    context->saved.uc_stack = (stack_t){0}; /* or a sanitizer wipes its notes at every switch */
}

/* swapcontext brings back the mode that a context stopped in, which may be another launch's. */
void context_switch(struct context *from, struct context *to)
{
    fegetmode(&to->float_mode);
    swapcontext(&from->saved, &to->saved);
    fesetmode(&from->float_mode);
}

#endif
