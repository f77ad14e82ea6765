/* A linear layer on a few tokens, in halves of type TYPE, on the tensor cores of any NVIDIA GPU. A
 * holds the tokens and B the weights. Both are K-major, and may have any alignment.
 *
 * The time goes in starting, and in reading the weights once. So there is one launch, no copy and
 * no ring of stages: chunks of 16 bytes go from global memory straight to the registers of
 * mma.sync, which may take k in any order. A block owns 8 tokens and 16 lines of weights. Its warps
 * share out k, and add their sums in shared memory.
 *
 * If the weights' stride is unaligned, lines that are eight apart still have the same alignment, so
 * a tile takes such lines. Its k then falls into three parts:
 *
 *     | head | chunks, which are aligned in the weights | tail |
 *
 * A token's chunk is shifted out of the two aligned ones that hold it. The head and the tail keep
 * those loads inside the lines, and one warp reads both of them value by value. */
#include "kernels/gemm/decode/args.h"
#include "kernels/gemm/store.h"
#include "kernels/gemm/unaligned.h"
#include "kernels/nvidia/mma.h"

enum { CHUNK = DECODE_CHUNK, STEP = 4 * CHUNK, STEPS = DECODE_ROUND / STEP };

_Static_assert(TILE_M == 8 && TILE_N == 16,
               "a tile is one instruction's, with the weights as its A");
_Static_assert(PUMICE_BLOCK_THREADS == 32 * DECODE_MOST_WARPS, "which limits the registers");

/* A lane's token, and its two lines of weights. */
struct lines {
    const element *token, *upper, *lower;
};

/* A chunk of each, from the same k. Four lanes take neighbouring chunks, which makes a step. */
struct chunks {
    pumice_u32x4 token, upper, lower;
};

PUMICE_INLINE void multiply(struct chunks step, float sums[4])
{
    pumice_u32x4 first = {step.upper.x, step.lower.x, step.upper.y, step.lower.y};
    pumice_u32x4 second = {step.upper.z, step.lower.z, step.upper.w, step.lower.w};
    mma_f32(TYPE, sums, first, step.token.x, step.token.y);
    mma_f32(TYPE, sums, second, step.token.z, step.token.w);
}

PUMICE_INLINE pumice_u32x4 load_chunk(bool wanted, const element *from)
{
    return wanted ? pumice_load_bits(from, 16) : 0;
}

/* The caches give these up first, and so keep what the program will use again. */
PUMICE_INLINE pumice_u32x4 load_weights(bool wanted, const element *from)
{
#if defined(__NVPTX__)
    uint32_t x = 0, y = 0, z = 0, w = 0;
    __asm__ volatile("{ .reg .pred go; setp.ne.b32 go, %4, 0;"
                     "@go ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%5]; }"
                     : "+r"(x), "+r"(y), "+r"(z), "+r"(w)
                     : "r"((int)wanted), "l"(from));
    return (pumice_u32x4){x, y, z, w};
#else
    return load_chunk(wanted, from);
#endif
}

/* The chunks from `start` up to `end`. `shifts` is a constant. */
PUMICE_INLINE void multiply_chunks(struct lines lines, int32_t start, int32_t end, bool shifts,
                                   float sums[4])
{
    uint32_t skew = shifts ? (uintptr_t)(lines.token + start) % 16 : 0;
    lines.token -= skew / ELEMENT_BYTES;
    PUMICE_NO_UNROLL
    for (; start < end; start += DECODE_ROUND) {
        struct chunks steps[STEPS];
        pumice_u32x4 following[STEPS];
        int32_t first = start + pumice_thread() % 4 * CHUNK;
        struct lines from = {lines.token + first, lines.upper + first, lines.lower + first};
        FOR_EACH (i, STEPS) {
            bool exists = first + i * STEP < end;
            steps[i].upper = load_weights(exists, from.upper + i * STEP);
            steps[i].lower = load_weights(exists, from.lower + i * STEP);
            steps[i].token = load_chunk(exists, from.token + i * STEP);
            following[i] = load_chunk(exists && shifts, from.token + i * STEP + CHUNK);
        }
        FOR_EACH (i, STEPS) {
            steps[i].token = bytes_from(steps[i].token, following[i], skew);
            multiply(steps[i], sums);
        }
    }
}

PUMICE_INLINE pumice_u32x4 load_values(const element *from, int32_t count)
{
    pumice_u32x4 words = 0;
    FOR_EACH (i, CHUNK)
        words[i / 2] |= (i < count ? pumice_load_bits(from + i, 2).x : 0) << i % 2 * 16;
    return words;
}

/* What lies before `start` and from `end` on, which is at most two chunks each. */
PUMICE_INLINE void multiply_ends(struct lines lines, int32_t start, int32_t end, int32_t k,
                                 float sums[4])
{
    bool in_tail = pumice_thread() & 2;
    int32_t first = (in_tail ? end : 0) + pumice_thread() % 2 * CHUNK;
    int32_t count = (in_tail ? k : start) - first;
    multiply((struct chunks){load_values(lines.token + first, count),
                             load_values(lines.upper + first, count),
                             load_values(lines.lower + first, count)},
             sums);
}

PUMICE_INLINE void multiply_share(const decode_args *launch, struct lines lines, int32_t k,
                                  float sums[4])
{
    int32_t warp = pumice_thread() / 32, margin = launch->shifts ? CHUNK : 0;
    int32_t head = (int32_t)(-(uintptr_t)lines.upper % 16 / ELEMENT_BYTES) + margin;
    int32_t start = head < k ? head : k, room = k - start - margin;
    int32_t end = start + (room > 0 ? room & -CHUNK : 0);
    if (launch->has_ends && warp == (int32_t)launch->warps - 1) {
        multiply_ends(lines, start, end, k, sums);
        return;
    }
    start += warp * launch->warp_depth;
    end = start + launch->warp_depth < end ? start + launch->warp_depth : end;
    if (launch->shifts)
        multiply_chunks(lines, start, end, true, sums);
    else
        multiply_chunks(lines, start, end, false, sums);
}

/* Where the tile hangs over an edge, it repeats its first line. */
PUMICE_INLINE const element *line_at(struct gemm_operand operand, int64_t lines, uint32_t first,
                                     uint32_t further)
{
    uint32_t line = first + further < (uint32_t)lines ? first + further : first;
    return (const element *)operand.data + line * operand.stride;
}

PUMICE_KERNEL(gemm, decode_args, launch)
{
    PUMICE_SHARED float parts[DECODE_MOST_WARPS][TILE_M][TILE_N + 4];
    const gemm_work *work = &launch->work;
    uint32_t down = (uint32_t)pumice_block(), across = take_quotient(&down, launch->tile_rows);
    uint32_t thread = (uint32_t)pumice_thread(), line = thread % 32 / 4, spacing = launch->spacing;
    uint32_t top = down * TILE_M, left = (across & -spacing) * TILE_N + (across & (spacing - 1));
    if (left >= work->first.n)
        return;
    gemm_work single = {work->first, .device_alpha = work->device_alpha,
                        .device_beta = work->device_beta};

    pdl_wait();
    gemm_args args = gemm_item(&single, 0);
    struct lines lines = {line_at(args.a, args.m, top, line),
                          line_at(args.b, args.n, left, line * spacing),
                          line_at(args.b, args.n, left, (line + 8) * spacing)};
    float sums[4] = {0};
    multiply_share(launch, lines, (int32_t)args.k, sums);
    pdl_launch_dependents();
    FOR_EACH (i, 4)
        parts[thread / 32][thread % 4 * 2 + i % 2][line + i / 2 * 8] = sums[i];
    pumice_barrier();

    uint32_t row = top + thread / TILE_N, column = left + thread % TILE_N * spacing;
    if (thread >= TILE_M * TILE_N || row >= args.m || column >= args.n)
        return;
    real sum = 0;
    PUMICE_NO_UNROLL
    for (uint32_t first = 0; first < launch->warps; first += DECODE_WARPS_STEP)
        FOR_EACH (i, DECODE_WARPS_STEP)
            sum += parts[first + i][thread / TILE_N][thread % TILE_N];
    finish_run(&args, row, column, 1, sum);
}
