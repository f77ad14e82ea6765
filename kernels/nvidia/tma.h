/* The Tensor Memory Accelerator (TMA), which copies a box of a batch of matrices between global and
 * shared memory in the background. It reads zeros outside a matrix, and writes nothing there. The
 * host describes the matrices and the box's size in a tensor map. */
#pragma once

#include "kernels/nvidia/warp.h"

struct tma_box {
    uint64_t map; /* from TMA_MAP */
    int column, row, layer;
};

/* The map `offset` bytes into the arguments of `kernel`. TMA needs the map's own address, where C
 * would give that of a copy of the arguments. */
#define TMA_MAP(kernel, offset)                                                               \
    __extension__({                                                                           \
        uint64_t arguments;                                                                   \
        __asm__("mov.u64 %0, " #kernel "_param_0; cvta.param.u64 %0, %0;" : "=l"(arguments)); \
        arguments + (offset);                                                                 \
    })

#define TMA_OPERANDS(box) "l"((box).map), "r"((box).column), "r"((box).row), "r"((box).layer)

/* How a box is loaded. Which fields count must be known to the compiler, or it tests them each
 * time. */
struct tma_manner {
    bool multicasts, has_policy; /* even the policy evict_normal slows some loads */
    uint16_t blocks;             /* a bit for each block of the cluster that gets the box */
    uint64_t policy;
};

/* The policy that makes a box the first thing that the L2 cache gives up. */
PUMICE_INLINE uint64_t evict_first_policy(void)
{
    uint64_t policy;
    __asm__("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    return policy;
}

#define TMA_LOAD(suffixes, extras)                                                             \
    __asm__ volatile(                                                                          \
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" suffixes \
        " [%0], [%1, {%2, %3, %4}], [%5]" extras ";" ::"r"(to),                                \
        TMA_OPERANDS(box), "r"(barrier), "h"(manner.blocks), "l"(manner.policy)                \
        : "memory")

/* Loads the box, and counts its bytes on the mbarrier. */
PUMICE_INLINE void tma_load(uint32_t to, struct tma_box box, uint32_t barrier,
                            struct tma_manner manner)
{
    if (manner.multicasts && manner.has_policy)
        TMA_LOAD(".multicast::cluster.L2::cache_hint", ", %6, %7");
    else if (manner.multicasts)
        TMA_LOAD(".multicast::cluster", ", %6");
    else if (manner.has_policy)
        TMA_LOAD(".L2::cache_hint", ", %7");
    else
        TMA_LOAD("", "");
}

PUMICE_INLINE void tma_prefetch_map(uint64_t map)
{
    __asm__ volatile("prefetch.tensormap [%0];" ::"l"(map));
}

/* Lets a TMA store see what this thread has written to shared memory. */
PUMICE_INLINE void tma_store_fence(void)
{
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* For a map that has windows. */
PUMICE_INLINE void tma_store(struct tma_box box, int window, uint32_t from)
{
    __asm__ volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %5, %3}], [%4];" ::
            TMA_OPERANDS(box),
        "r"(from), "r"(window)
        : "memory");
}

/* Makes a group of the thread's stores since the last group. It may be empty. */
PUMICE_INLINE void tma_store_commit(void)
{
    __asm__ volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/* Waits until all but the latest `pending` groups have read their shared memory. */
PUMICE_INLINE void tma_store_wait(int pending)
{
    __asm__ volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}
