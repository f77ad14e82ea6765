/* mbarriers: 8 bytes of shared memory that count arrivals, and bytes that TMA has delivered. When
 * both counts are met a phase ends, and the next begins with the other parity. */
#pragma once

#include "kernels/nvidia/warp.h"

PUMICE_INLINE void mbarrier_init(uint32_t barrier, uint32_t arrivals)
{
    __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                     : "memory");
}

/* Follows mbarrier_init, so that the cluster's other blocks see the result. */
PUMICE_INLINE void mbarrier_init_fence(void)
{
    __asm__ volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/* Arrives, and makes the phase wait for `bytes` from TMA as well. */
PUMICE_INLINE void mbarrier_expect(uint32_t barrier, uint32_t bytes)
{
    __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                     "r"(bytes)
                     : "memory");
}

/* `barrier` comes from cluster_address. */
PUMICE_INLINE void mbarrier_arrive(uint32_t barrier)
{
    __asm__ volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Waits for the end of the phase with that parity. */
PUMICE_INLINE void mbarrier_wait(uint32_t barrier, uint32_t parity)
{
    __asm__ volatile("{ .reg .pred done; again: "
                     "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                     "@!done bra again; }" ::"r"(barrier),
                     "r"(parity)
                     : "memory");
}
