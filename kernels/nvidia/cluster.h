/* Clusters: blocks that run at once on Hopper, and reach each other's shared memory. */
#pragma once

#include "kernels/nvidia/warp.h"

PUMICE_INLINE uint32_t cluster_rank(void)
{
    return (uint32_t)__nvvm_read_ptx_sreg_cluster_ctarank();
}

PUMICE_INLINE void cluster_barrier(void)
{
    __asm__ volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/* Orders nothing but the mbarriers, and is the quicker for it. */
PUMICE_INLINE void cluster_barrier_relaxed(void)
{
    __asm__ volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/* The address of the same place in the shared memory of block `rank`. */
PUMICE_INLINE uint32_t cluster_address(uint32_t address, uint32_t rank)
{
    uint32_t mapped;
    __asm__("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
    return mapped;
}

/* `to` comes from cluster_address. */
PUMICE_INLINE void cluster_store(uint32_t to, const float four[4])
{
    __asm__ volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(to), "f"(four[0]),
                     "f"(four[1]), "f"(four[2]), "f"(four[3])
                     : "memory");
}
