/* Telling, with no lock and no system call, that memory is the process's own and no driver's. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Whether it is in the main heap, in the program's variables, or on the calling thread's stack. A
 * driver maps what it hands out, so none of that lies there. False proves nothing. */
bool is_own_memory(const void *pointer);

/* The main heap. Its end is glibc's own record, which sbrk(0) would take a call to return. */
extern atomic_uintptr_t heap_start;
extern void *heap_end __asm__("__curbrk");

/* The quickest part of that test. It is false until is_own_memory has been called once. */
static inline bool is_in_main_heap(const void *pointer)
{
    return (uintptr_t)pointer >= heap_start && (uintptr_t)pointer < (uintptr_t)heap_end;
}
