/* cp.async, which copies from global to shared memory in the background, from Ampere on. On the CPU
 * a copy is done at once. */
#pragma once

#include "kernels/nvidia/warp.h"

#if defined(__NVPTX__)

/* Starts to copy 4, 8 or 16 bytes, a constant, of which those past `present` become zeros. Unless
 * none is present it reads them all, so they must all exist. */
PUMICE_INLINE void cp_async(PUMICE_IN_SHARED char *to, const void *from, int bytes, int present)
{
    if (bytes == 16)
        __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                         "l"(from), "r"(present));
    else
        __asm__ volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(to)),
                         "l"(from), "r"(present), "n"(bytes));
}

/* Starts to copy 16 bytes under a predicate, where C would give a branch. */
PUMICE_INLINE void cp_async_if(bool wanted, PUMICE_IN_SHARED char *to, const void *from)
{
    __asm__ volatile("{ .reg .pred go; setp.ne.b32 go, %2, 0;"
                     "@go cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(shared_address(to)),
                     "l"(from), "r"((int)wanted));
}

/* Makes a group of the thread's copies since the last group. */
#define CP_ASYNC_COMMIT() __asm__ volatile("cp.async.commit_group;" ::: "memory")

/* Waits until all but the latest `pending` groups have arrived. */
#define CP_ASYNC_WAIT(pending) __asm__ volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

#else

PUMICE_INLINE void cp_async(char *to, const void *from, int bytes, int present)
{
    for (int i = 0; i < bytes; i++) {
        char byte = present ? ((const volatile char *)from)[i] : 0;
        to[i] = i < present ? byte : 0;
    }
}

PUMICE_INLINE void cp_async_if(bool wanted, char *to, const void *from)
{
    if (wanted)
        __builtin_memcpy(to, from, 16);
}

#define CP_ASYNC_COMMIT() (void)0
#define CP_ASYNC_WAIT(pending) (void)0

#endif
