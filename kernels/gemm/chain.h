/* On Hopper a kernel may start while the one before it still runs, which hides the gap between
 * them. Elsewhere these do nothing. */
#pragma once

#include <pumice/kernel.h>

/* Comes before the kernel's first access to global memory. */
PUMICE_INLINE void await_previous_kernel(void)
{
#if defined(__NVPTX__) && PUMICE_TARGET_SM >= 90
    __asm__ volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once every block has called this or ended, the next kernel's blocks may take free places. */
PUMICE_INLINE void admit_next_kernel(void)
{
#if defined(__NVPTX__) && PUMICE_TARGET_SM >= 90
    __asm__ volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
