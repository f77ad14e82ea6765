/* Programmatic dependent launch (PDL). From Hopper on, a kernel that is launched with it may start
 * while the one before it still runs, which hides the gap between them. Elsewhere these do nothing.
 */
#pragma once

#include <pumice/kernel.h>

/* Waits until the previous kernel has ended. It must come before any access to global memory. */
PUMICE_INLINE void pdl_wait(void)
{
#if defined(__NVPTX__) && PUMICE_TARGET_SM >= 90
    __asm__ volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once every block has called this or ended, the next kernel's blocks may take free places. */
PUMICE_INLINE void pdl_launch_dependents(void)
{
#if defined(__NVPTX__) && PUMICE_TARGET_SM >= 90
    __asm__ volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* Both, for the start of a kernel that has nothing to prepare. */
PUMICE_INLINE void pdl_begin(void)
{
    pdl_wait();
    pdl_launch_dependents();
}

/* The second of two kernels that need nothing of each other may run `beside` the first. It does not
 * wait at its start, since the first has waited for all that came before. It waits at its end, so
 * that whatever waits for it waits for both. */
PUMICE_INLINE void pdl_begin_beside(bool beside)
{
    if (!beside)
        pdl_wait();
    pdl_launch_dependents();
}

PUMICE_INLINE void pdl_end_beside(bool beside)
{
    if (beside && pumice_block() == 0)
        pdl_wait();
}
