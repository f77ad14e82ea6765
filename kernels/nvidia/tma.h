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

/* The whole warp calls what follows, and this elects the thread that acts for it. A branch in C
 * would cost more than the instruction. */
#define TMA_ELECT ".reg .pred me; elect.sync _|me, 0xffffffff;"

struct tma_manner {
    bool multicasts;
    bool evicts_first; /* from the L2 cache; even the hint evict_normal would slow some loads */
    uint16_t blocks;   /* a bit for each block of the cluster that gets a multicast box */
    uint64_t policy;
};

PUMICE_INLINE struct tma_manner tma_manner_of(bool multicasts, uint32_t blocks, bool evicts_first)
{
    struct tma_manner manner = {multicasts, evicts_first, (uint16_t)blocks};
    __asm__ volatile("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(manner.policy));
    return manner;
}

/* clang-format off */
#define TMA_LOAD(number, suffixes, extras)                                                     \
    "setp.eq.and.u32 go, %7, " #number ", me;"                                                 \
    "@go cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" suffixes \
    " [%0], [%1, {%2, %3, %4}], [%5]" extras ";"

/* Loads the box, and counts its bytes on the mbarrier. */
PUMICE_INLINE void tma_load(uint32_t to, struct tma_box box, uint32_t barrier,
                            struct tma_manner manner)
{
    __asm__ volatile("{ .reg .pred go;" TMA_ELECT
                     TMA_LOAD(0, "", "")
                     TMA_LOAD(1, ".multicast::cluster", ", %6")
                     TMA_LOAD(2, ".L2::cache_hint", ", %8")
                     TMA_LOAD(3, ".multicast::cluster.L2::cache_hint", ", %6, %8") "}"
                     :: "r"(to), TMA_OPERANDS(box), "r"(barrier), "h"(manner.blocks),
                        "r"(manner.multicasts + 2 * manner.evicts_first), "l"(manner.policy)
                     : "memory");
}
/* clang-format on */

PUMICE_INLINE void tma_prefetch_map(uint64_t map)
{
    __asm__ volatile("{" TMA_ELECT "@me prefetch.tensormap [%0]; }" ::"l"(map));
}

/* Lets a TMA store see what this thread has written to shared memory. */
PUMICE_INLINE void tma_store_fence(void)
{
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Starts a store, as a group of its own. The map has windows. */
PUMICE_INLINE void tma_store(struct tma_box box, int window, uint32_t from)
{
    __asm__ volatile(
        "{" TMA_ELECT "@me cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
        " [%0, {%1, %2, %5, %3}], [%4]; @me cp.async.bulk.commit_group; }" ::TMA_OPERANDS(box),
        "r"(from), "r"(window)
        : "memory");
}

/* Waits until all but the latest `pending` groups have read their shared memory. */
PUMICE_INLINE void tma_store_wait(int pending)
{
    __asm__ volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}
