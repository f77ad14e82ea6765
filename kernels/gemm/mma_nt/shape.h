/* How kernel.c divides its tile and its shared memory. It all follows from the manifest's line. */
#pragma once

#include "kernels/gemm/accumulators.h"
#include "kernels/gemm/mma_nt/args.h"

/* The type that the tensor cores are given, unless it is int8. */
#define HALF (TYPE == PUMICE_BF16 ? PUMICE_BF16 : PUMICE_F16)

#if defined(__NVPTX__)
enum { TURING = PUMICE_TARGET_SM < 80 };
#else
enum { TURING = false };
#endif

#define OPERANDS (!EIGHT_BIT ? TWO_HALVES : MIXED ? HALF_AND_BYTE : INTEGER ? TWO_INT8 : TWO_FP8)
#define POWER_OF_TWO_UP_TO(limit) (1 << (31 - __builtin_clz(limit)))

enum {
    TOKEN_BYTES = TYPE_BYTES(TYPE),
    WEIGHT_BYTES = TYPE_BYTES(B_TYPE),
    MIXED = TOKEN_BYTES != WEIGHT_BYTES,
    INTEGER = TYPE == PUMICE_I8,

    /* A slice is as deep as lets three stages fit. Turing has two, which only its larger tiles
       fill. */
    SHARED_BYTES = MMA_NT_SHARED_BYTES(OPERANDS, TILE_M, TURING),
    BYTES_PER_K = TILE_M * TOKEN_BYTES + TILE_N * WEIGHT_BYTES,
    DEPTH = POWER_OF_TWO_UP_TO(SHARED_BYTES / (TURING && TILE_M > 16 ? 2 : 3) / BYTES_PER_K),
    TOKENS_AT = DEPTH * TILE_N * WEIGHT_BYTES,
    STAGE_BYTES = DEPTH * BYTES_PER_K,
    STAGES = TURING ? 2 : SHARED_BYTES / STAGE_BYTES,

    /* A warp takes few weights, so that each is widened for many tokens. Where a tile has too few
     * such parts for its warps, they also share out the k of each slice. */
    WARPS = PUMICE_BLOCK_THREADS / 32,
    WARP_M = TILE_M < 64 ? TILE_M : 64,
    WARP_N = TILE_M / WARP_M * TILE_N / 32 > WARPS ? 64 : 32,
    WARPS_DOWN = TILE_M / WARP_M,
    WARPS_ACROSS = TILE_N / WARP_N,
    WARPS_DEEP = WARPS / WARPS_DOWN / WARPS_ACROSS,
    WARP_DEPTH = DEPTH / WARPS_DEEP,
    STEP_DEPTH = 32 / WEIGHT_BYTES,
    STEPS = WARP_DEPTH / STEP_DEPTH,
};

_Static_assert(TOKEN_BYTES <= 2 && WEIGHT_BYTES <= TOKEN_BYTES, "the weights are the narrower");
_Static_assert(WARPS_DEEP >= 1 && STEPS >= 1 && WARP_M % 8 == 0, "a warp has whole fragments");
