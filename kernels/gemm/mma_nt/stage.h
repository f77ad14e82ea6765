/* A stage of kernel.c: where a slice of each operand lies in shared memory, and how it gets there.
 * A stage is named by its offset in `stages`.
 *
 *     |     stage 0      |     stage 1      | ... STAGES in all
 *     | weights | tokens | weights | tokens |
 *
 * Lines are not padded. Their 16-byte chunks are swizzled instead, by XORing a key from the line's
 * number into the address, so that the lines which a warp reads together are on different banks. */
#pragma once

#include "kernels/gemm/mma_nt/shape.h"
#include "kernels/nvidia/cp_async.h"
#include "kernels/wave.h"

typedef PUMICE_IN_SHARED char *shared;

#if defined(__NVPTX__)
extern PUMICE_IN_SHARED __attribute__((aligned(128))) char stages[];
#else
PUMICE_SHARED __attribute__((aligned(128))) char stages[SHARED_BYTES];
#endif

enum side { WEIGHTS, TOKENS };
enum { CHUNK = 16, SWIZZLED_BITS = 0x70, MOST_PASSES = 16 };

PUMICE_INLINE int lines_of(enum side side)
{
    return side == WEIGHTS ? TILE_N : TILE_M;
}

PUMICE_INLINE int value_bytes(enum side side)
{
    return side == WEIGHTS ? WEIGHT_BYTES : TOKEN_BYTES;
}

PUMICE_INLINE int line_bytes(enum side side)
{
    return DEPTH * value_bytes(side);
}

PUMICE_INLINE int stage_after(int stage)
{
    return stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
}

PUMICE_INLINE int stage_before(int stage)
{
    return (stage ? stage : STAGES * STAGE_BYTES) - STAGE_BYTES;
}

/* Where a line's byte lies among its operand's. ldmatrix reads every fourth line of weights. Tokens
 * are read eight neighbouring lines by one chunk, or four by two. */
PUMICE_INLINE uint32_t place(enum side side, uint32_t line, uint32_t byte)
{
    uint32_t key = side == WEIGHTS ? line / 4 % 8 : line % 4 * 2 + line / 4 % 2;
    if (side == TOKENS && line_bytes(side) < 128)
        key = line / 2 % 4;
    return (line * line_bytes(side) + byte) ^ key * CHUNK;
}

/* The address that lies some lines and bytes on from `first`, a place(). They are constants that
 * share no bit with its own line and byte, so this costs one XOR at most. */
PUMICE_INLINE shared further(int stage, enum side side, uint32_t first, int lines, int bytes)
{
    uint32_t step = place(side, lines, bytes);
    return stages + ((stage + first) ^ (step & SWIZZLED_BITS)) +
           ((step & ~SWIZZLED_BITS) + (side == TOKENS ? TOKENS_AT : 0));
}

/* The block copies a slice in passes, of one chunk for each thread. */
PUMICE_INLINE int pass_lines(enum side side)
{
    return PUMICE_BLOCK_THREADS * CHUNK / line_bytes(side);
}

PUMICE_INLINE int passes(enum side side)
{
    return (lines_of(side) + pass_lines(side) - 1) / pass_lines(side);
}

/* A thread's part in copying an operand. */
struct copier {
    const char *from; /* its chunk in the first pass over the next slice */
    int64_t pass_step;
    uint32_t to;
    int lines_left;                 /* from that chunk's line to the last of the tile */
    pumice_u32x4 held[MOST_PASSES]; /* on Turing, chunks on their way */
};

PUMICE_INLINE uint32_t copied_line(enum side side)
{
    return (uint32_t)pumice_thread() * CHUNK / line_bytes(side);
}

PUMICE_INLINE uint32_t copied_byte(enum side side)
{
    return thread_now() * CHUNK % line_bytes(side);
}

PUMICE_INLINE struct copier copier_for(enum side side, struct gemm_operand operand,
                                       int64_t first_line, int lines)
{
    int64_t stride = operand.stride * value_bytes(side);
    return (struct copier){
        .from = (const char *)operand.data + (first_line + copied_line(side)) * stride +
                copied_byte(side),
        .pass_step = pass_lines(side) * stride,
        .to = place(side, copied_line(side), copied_byte(side)),
        .lines_left = lines - (int)copied_line(side),
    };
}

PUMICE_INLINE bool is_aligned(struct gemm_operand operand, int bytes)
{
    return ((uintptr_t)operand.data | (uintptr_t)(operand.stride * bytes)) % CHUNK == 0;
}

/* A whole slice of an aligned operand. It has no branch, so that its instructions can go between
 * the products. Lines past the last may hold anything, since their results are never stored. */
PUMICE_INLINE void start_whole_slice(struct copier *copier, enum side side, int stage, bool at_all)
{
    int lines_left = (int)opaque_word(at_all ? (uint32_t)copier->lines_left : 0);
    const char *from = copier->from;
    PUMICE_UNROLL
    for (int pass = 0; pass < passes(side); pass++) {
        int line = pass * pass_lines(side);
        if (!TURING)
            cp_async_if(line < lines_left, further(stage, side, copier->to, line, 0), from);
        else if (line < lines_left)
            copier->held[pass] = pumice_load_bits(from, CHUNK);
        from = pumice_opaque(from) + copier->pass_step; /* or each pass would keep a pointer */
    }
}

/* Turing has no cp.async, so its chunks wait in registers until the stage is needed. */
PUMICE_INLINE void deposit_slice(const struct copier *copier, enum side side, int stage)
{
    PUMICE_UNROLL
    for (int pass = 0; pass < passes(side); pass++)
        if (pass * pass_lines(side) < copier->lines_left)
            *(PUMICE_IN_SHARED pumice_u32x4 *)further(
                stage, side, copier->to, pass * pass_lines(side), 0) = copier->held[pass];
}

/* Any slice, with zeros past the `depth` k that exist. A partial chunk may pass the end of its
 * allocation, so unless it ends by `readable_end` it goes element by element, as unaligned ones do.
 */
PUMICE_INLINE void start_any_slice(const struct copier *copier, enum side side, int stage,
                                   int depth, bool aligned, uintptr_t readable_end)
{
    int present = (depth < DEPTH ? depth : DEPTH) * value_bytes(side) - (int)copied_byte(side);
    const char *from = copier->from;
    PUMICE_NO_UNROLL
    for (int line = 0; line < copier->lines_left; line += pass_lines(side)) {
        shared to = further(stage, side, copier->to, line, 0);
        if (!TURING && aligned && present >= CHUNK) {
            cp_async_if(true, to, from);
        } else if (!TURING && !EIGHT_BIT && aligned && present > 0 &&
                   (uintptr_t)from + CHUNK <= readable_end) {
            cp_async(to, from, CHUNK, present);
        } else {
            *(PUMICE_IN_SHARED pumice_u32x4 *)to = 0;
            _Pragma("clang loop unroll(disable) vectorize(disable)") for (int at = 0;
                                                                          at < present &&
                                                                          at < CHUNK;
                                                                          at += value_bytes(side))
            {
                uint32_t bits = pumice_load_bits(from + at, value_bytes(side)).x;
                if (value_bytes(side) == 1)
                    to[at] = (char)bits;
                else
                    *(PUMICE_IN_SHARED uint16_t *)(to + at) = (uint16_t)bits;
            }
        }
        from += copier->pass_step;
    }
}
