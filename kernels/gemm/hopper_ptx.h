/* Hopper's instructions for barriers, tensor copies and warpgroup products, as functions. Shared
 * memory is named by 32-bit addresses. The PTX ISA manual describes each under the name used. */
#pragma once

#define IN_F64 0

#include "kernels/gemm/warp.h"

/* True in one thread of the warp. Unlike a test of the lane, it tells the assembler that there is
 * only one; otherwise each tensor copy becomes a loop over threads, and the copies fall behind. */
PUMICE_INLINE bool is_elected(void)
{
    uint32_t elected;
    __asm__ volatile("{ .reg .pred me; elect.sync _|me, 0xffffffff; selp.u32 %0, 1, 0, me; }"
                     : "=r"(elected));
    return elected;
}

/* ---- Clusters ---- */

PUMICE_INLINE uint32_t cluster_rank(void)
{
    return (uint32_t)__nvvm_read_ptx_sreg_cluster_ctarank();
}

/* Orders nothing but the barriers in shared memory, and is the quicker for it. */
PUMICE_INLINE void cluster_meet(void)
{
    __asm__ volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

PUMICE_INLINE void cluster_barrier(void)
{
    __asm__ volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/* The address of the same place in block `rank` of the cluster. */
PUMICE_INLINE uint32_t cluster_twin(uint32_t address, uint32_t rank)
{
    uint32_t twin;
    __asm__("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(address), "r"(rank));
    return twin;
}

PUMICE_INLINE void cluster_store(uint32_t twin, const float four[4])
{
    __asm__ volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(twin), "f"(four[0]),
                     "f"(four[1]), "f"(four[2]), "f"(four[3])
                     : "memory");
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

PUMICE_INLINE void barrier_arrive(uint32_t twin)
{
    __asm__ volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin) : "memory");
}

PUMICE_INLINE void barrier_wait(uint32_t barrier, uint32_t parity)
{
    __asm__ volatile("{ .reg .pred done; again: "
                     "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                     "@!done bra again; }" ::"r"(barrier),
                     "r"(parity)
                     : "memory");
}

/* ---- Tensor copies ---- */

struct box {
    uint64_t map;
    int column, row, layer;
};

#define BOX_OPERANDS(box) "l"((box).map), "r"((box).column), "r"((box).row), "r"((box).layer)

#define BOX_LOAD(manner, extras)                                                             \
    __asm__ volatile(                                                                        \
        "{ .reg .b64 soon; createpolicy.fractional.L2::evict_first.b64 soon;"                \
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" manner \
        " [%0], [%1, {%2, %3, %4}], [%5]" extras "; }" ::"r"(to),                            \
        BOX_OPERANDS(box), "r"(barrier)                                                      \
        : "memory")

/* Loads the box into this block or into `both` of a stack. If it is only `passing`, it is the first
 * thing that the second-level cache gives up. */
PUMICE_INLINE void box_load(uint32_t to, struct box box, uint32_t barrier, bool both, bool passing)
{
    if (both && passing)
        BOX_LOAD(".multicast::cluster.L2::cache_hint", ", 3, soon");
    else if (both)
        BOX_LOAD(".multicast::cluster", ", 3");
    else if (passing)
        BOX_LOAD(".L2::cache_hint", ", soon");
    else
        BOX_LOAD("", "");
}

/* Brings the box into the second-level cache. */
PUMICE_INLINE void box_prefetch(struct box box)
{
    __asm__ volatile(
        "cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::BOX_OPERANDS(box));
}

PUMICE_INLINE void box_store(struct box box, uint32_t from)
{
    __asm__ volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
        "cp.async.bulk.commit_group;" ::BOX_OPERANDS(box),
        "r"(from)
        : "memory");
}

/* A tensor copy needs its map's own address, where C would give that of a copy of the arguments. */
PUMICE_INLINE uint64_t map_address(size_t offset)
{
    uint64_t arguments;
    __asm__("mov.u64 %0, gemm_hopper_param_0; cvta.param.u64 %0, %0;" : "=l"(arguments));
    return arguments + offset;
}

#define MAP(member) map_address(offsetof(hopper_args, member))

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

/* A store of 2 or 4 bytes under a predicate, where C would give a branch. */
PUMICE_INLINE void store_if(bool wanted, void *to, int bytes, uint32_t bits)
{
    __asm__ volatile(
        "{ .reg .pred go; setp.ne.b32 go, %0, 0; @go st.global.b%3 [%1], %2; }" ::"r"((int)wanted),
        "l"(to), "r"(bits), "n"(8 * bytes)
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
/* The instruction names each of the sums, TILE_N / 2 of them. */
#define NAMES_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_64 NAMES_32 \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_96 NAMES_64 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_128 NAMES_96 \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_160 NAMES_128 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define NAMES_192 NAMES_160 \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_224 NAMES_192 \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define NAMES_256 NAMES_224 \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define FOUR_SUMS(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SUMS_FROM(i) FOUR_SUMS(i), FOUR_SUMS((i) + 4), FOUR_SUMS((i) + 8), FOUR_SUMS((i) + 12)
#define SUMS_32 SUMS_FROM(0)
#define SUMS_64 SUMS_32, SUMS_FROM(16)
#define SUMS_96 SUMS_64, SUMS_FROM(32)
#define SUMS_128 SUMS_96, SUMS_FROM(48)
#define SUMS_160 SUMS_128, SUMS_FROM(64)
#define SUMS_192 SUMS_160, SUMS_FROM(80)
#define SUMS_224 SUMS_192, SUMS_FROM(96)
#define SUMS_256 SUMS_224, SUMS_FROM(112)

#define JOINED(a, b) a##b
#define FOR_WIDTH(prefix, width) JOINED(prefix, width)
#define PRODUCT_SUMS FOR_WIDTH(SUMS_, TILE_N)

#define PRODUCT_OF(types)                                                                       \
    __asm__ volatile("{ .reg .pred add; setp.ne.b32 add, %[add], 0;"                            \
                     "wgmma.mma_async.sync.aligned.m64n%[n]k16.f32." types                      \
                     " {" FOR_WIDTH(NAMES_, TILE_N) "}, %[a], %[b], add, 1, 1, %[ta], %[tb]; }" \
                     : PRODUCT_SUMS                                                             \
                     : [a] "l"(a), [b] "l"(b), [add] "r"((int)add), [n] "n"(TILE_N),            \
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
