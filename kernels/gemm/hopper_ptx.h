/* Hopper's instructions for barriers, tensor copies and warpgroup products, as functions. Shared
 * memory is named by 32-bit addresses. The PTX ISA manual describes each under the name used. */
#pragma once

#include "kernels/gemm/tile.h"

/* ---- Clusters ---- */

PUMICE_INLINE uint32_t cluster_rank(void)
{
    return (uint32_t)__nvvm_read_ptx_sreg_cluster_ctarank();
}

PUMICE_INLINE uint32_t cluster_size(void)
{
    return (uint32_t)__nvvm_read_ptx_sreg_cluster_nctarank();
}

PUMICE_INLINE void cluster_barrier(void)
{
    __asm__ volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

PUMICE_INLINE void warp_barrier(void)
{
    __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
}

/* ---- Barriers in shared memory ---- */

PUMICE_INLINE void barrier_init(uint32_t barrier, uint32_t arrivals)
{
    __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                     : "memory");
}

/* Arrives, and makes the phase wait for `bytes` of tensor copies as well. */
PUMICE_INLINE void barrier_expect(uint32_t barrier, uint32_t bytes)
{
    __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                     "r"(bytes)
                     : "memory");
}

/* Arrives at the barrier's twin in block `rank` of the cluster. */
PUMICE_INLINE void barrier_arrive_at(uint32_t barrier, uint32_t rank)
{
    __asm__ volatile("{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
                     "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(barrier),
                     "r"(rank)
                     : "memory");
}

PUMICE_INLINE void barrier_wait(uint32_t barrier, uint32_t parity)
{
    __asm__ volatile("{ .reg .pred done; again: "
                     "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                     "@!done bra again; }" ::"r"(barrier),
                     "r"(parity)
                     : "memory");
}

/* ---- Tensor copies. x counts a matrix's columns, and y its rows. ---- */

PUMICE_INLINE void box_load(uint32_t to, uint64_t map, int x, int y, uint32_t barrier)
{
    __asm__ volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
                     "l"(map), "r"(x), "r"(y), "r"(barrier)
                     : "memory");
}

/* Loads the box into both blocks of a cluster of two. */
PUMICE_INLINE void box_load_both(uint32_t to, uint64_t map, int x, int y, uint32_t barrier)
{
    __asm__ volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
                     "l"(map), "r"(x), "r"(y), "r"(barrier), "h"((uint16_t)3)
                     : "memory");
}

PUMICE_INLINE void box_store(uint64_t map, int x, int y, uint32_t from)
{
    __asm__ volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                     "cp.async.bulk.commit_group;" ::"l"(map),
                     "r"(x), "r"(y), "r"(from)
                     : "memory");
}

/* Waits until all but the thread's latest `pending` stores have read their shared memory. */
#define BOX_STORES_WAIT(pending) \
    __asm__ volatile("cp.async.bulk.wait_group.read " #pending ";" ::: "memory")

/* Stores four 8 x 8 matrices of halves. Lane l gives the address of row l % 8 of matrix l / 8. */
PUMICE_INLINE void matrices_store(uint32_t row, pumice_u32x4 words)
{
    __asm__ volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                     "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                     : "memory");
}

/* ---- Warpgroup products ---- */

/* Describes an operand that is laid out as 64 x 64 boxes with the 128-byte swizzle: 8 rows are
 * 1,024 bytes, and the next 64 lines 8,192 bytes on. */
PUMICE_INLINE uint64_t operand_descriptor(uint32_t address)
{
    const uint64_t next_lines = 8192 / 16, next_rows = 1024 / 16, swizzle_128 = 1;
    return (address & 0x3ffff) / 16 | next_lines << 16 | next_rows << 32 | swizzle_128 << 62;
}

#define PRODUCTS_BEGIN() __asm__ volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define PRODUCTS_COMMIT() __asm__ volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define PRODUCTS_WAIT(pending) \
    __asm__ volatile("wgmma.wait_group.sync.aligned " #pending ";" ::: "memory")

/* clang-format off */
#define REGISTERS_0 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_32 \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_64 \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define REGISTERS_96 \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4((i) + 4), SUMS_4((i) + 8), SUMS_4((i) + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16((i) + 16)

#if TILE_N == 256
#define PRODUCT_SHAPE "m64n256k16"
#define PRODUCT_REGISTERS REGISTERS_0 ", " REGISTERS_32 ", " REGISTERS_64 ", " REGISTERS_96
#define PRODUCT_SUMS SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96)
#elif TILE_N == 128
#define PRODUCT_SHAPE "m64n128k16"
#define PRODUCT_REGISTERS REGISTERS_0 ", " REGISTERS_32
#define PRODUCT_SUMS SUMS_32(0), SUMS_32(32)
#else
#define PRODUCT_SHAPE "m64n64k16"
#define PRODUCT_REGISTERS REGISTERS_0
#define PRODUCT_SUMS SUMS_32(0)
#endif

#define PRODUCT_OF(types)                                                                  \
    __asm__ volatile("{ .reg .pred add; setp.ne.b32 add, %[add], 0;"                       \
                     "wgmma.mma_async.sync.aligned." PRODUCT_SHAPE ".f32." types           \
                     " {" PRODUCT_REGISTERS "}, %[a], %[b], add, 1, 1, %[ta], %[tb]; }"    \
                     : PRODUCT_SUMS                                                        \
                     : [a] "l"(a), [b] "l"(b), [add] "r"((int)add),                        \
                       [ta] "n"(!A_K_CONTIGUOUS), [tb] "n"(!B_K_CONTIGUOUS))
/* clang-format on */

/* Starts sums = A B, or sums += A B, for 64 rows, TILE_N columns and 16 k. */
PUMICE_INLINE void product(float sums[TILE_N / 2], uint64_t a, uint64_t b, bool add)
{
    if (TYPE == PUMICE_F16)
        PRODUCT_OF("f16.f16");
    else
        PRODUCT_OF("bf16.bf16");
}

/* Keeps the compiler from reading the sums before this point, where the products have ended. */
PUMICE_INLINE void sums_ready(float sums[TILE_N / 2])
{
    __asm__ volatile("" : PRODUCT_SUMS);
}
