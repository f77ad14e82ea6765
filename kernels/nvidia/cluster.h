/* Clusters: blocks that run at once on Hopper, and reach each other's shared memory. */
#pragma once

#include "kernels/nvidia/warp.h"

PUMICE_INLINE uint32_t cluster_rank(void)
{
    return (uint32_t)__nvvm_read_ptx_sreg_cluster_ctarank();
}

/* The cluster's barrier, in two steps or in one. It orders nothing but the setting up of mbarriers,
 * since to order all memory takes a microsecond. */
PUMICE_INLINE void cluster_arrive(void)
{
    __asm__ volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

PUMICE_INLINE void cluster_wait(void)
{
    __asm__ volatile("barrier.cluster.wait;" ::: "memory");
}

PUMICE_INLINE void cluster_barrier(void)
{
    cluster_arrive();
    cluster_wait();
}

/* The address of the same place in the shared memory of block `rank`. */
PUMICE_INLINE uint32_t cluster_address(uint32_t address, uint32_t rank)
{
    uint32_t mapped;
    __asm__("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
    return mapped;
}

/* Stores in another block's shared memory, and counts the bytes on an mbarrier there. Both
 * addresses come from cluster_address. */
PUMICE_INLINE void cluster_send(uint32_t to, const float four[4], uint32_t barrier)
{
    __asm__ volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                     " [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
                     "r"(barrier), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])
                     : "memory");
}
