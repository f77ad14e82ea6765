/* How kernel.c copies a slice of an operand to a stage, where it lies as it does in
 * global memory. Rows and columns are those of the matrix as it is stored. */
#pragma once

#include "kernels/gemm/mma/fragments.h"
#include "kernels/nvidia/cp_async.h"

enum {
    DEPTH = MMA_DEPTH(ELEMENT_BYTES),
    CHUNK = 16 / ELEMENT_BYTES,          /* the elements that a thread copies at once */
    PASS = PUMICE_BLOCK_THREADS * CHUNK, /* and those that the block does */
    PASS_LINES = PASS / DEPTH,
    MOST_PASSES = (TILE_M > TILE_N ? TILE_M : TILE_N) / PASS_LINES,
};

/* The bytes between an operand's rows in a stage. */
PUMICE_INLINE int pitch_of(bool k_major, int lines)
{
    return ((k_major ? DEPTH : lines) + MMA_PAD(ELEMENT_BYTES, k_major)) * ELEMENT_BYTES;
}

/* How far a pass lies from the one before. It takes whole rows where the threads divide into them.
 */
PUMICE_INLINE int pass_rows(bool k_major, int lines)
{
    return k_major ? PASS_LINES : PASS % lines ? 0 : PASS / lines;
}

PUMICE_INLINE int pass_columns(bool k_major, int lines)
{
    return pass_rows(k_major, lines) ? 0 : PASS_LINES;
}

PUMICE_INLINE int pass_room(bool k_major, int lines)
{
    return pass_rows(k_major, lines) * pitch_of(k_major, lines) +
           pass_columns(k_major, lines) * ELEMENT_BYTES;
}

/* A thread's part: one chunk in each of several passes over a slice. */
struct copier {
    bool k_major, aligned, padded;
    bool partial;              /* a chunk lies across the last line */
    const char *from;          /* its first chunk of the next slice */
    int64_t pass_step, k_step; /* in bytes */
    int to;
    int lines_left,
        first_k; /* from that chunk to the last line, and from the slice's start to it */
    int live;    /* the passes whose chunk is in a line that exists */
    pumice_u32x4 held[MOST_PASSES]; /* on Turing, chunks on their way */
};

/* How many elements of a pass's chunk exist, in a slice that is `depth` deep. */
PUMICE_INLINE int present(const struct copier *copier, int lines, int pass, int depth)
{
    bool k_major = copier->k_major;
    int k_left = depth - copier->first_k, rows = k_major ? copier->lines_left : k_left;
    int columns = (k_major ? k_left : copier->lines_left) - pass * pass_columns(k_major, lines);
    int count = columns < 0 ? 0 : columns > CHUNK ? CHUNK : columns;
    return pass * pass_rows(k_major, lines) < rows ? count : 0;
}

PUMICE_INLINE struct copier copier_for(struct gemm_operand operand, bool k_major, int lines,
                                       int64_t first_line, int64_t all_lines)
{
    int at = pumice_thread() * CHUNK, width = PASS % lines ? PASS_LINES : lines;
    int row = k_major ? at / DEPTH : at / width;
    int column = k_major ? at % DEPTH : at % width;
    int lines_here = remaining(all_lines, first_line, lines);
    int64_t stride = operand.stride * ELEMENT_BYTES;
    struct copier copier = {
        .k_major = k_major,
        .aligned = ((uintptr_t)operand.data | (uintptr_t)stride) % 16 == 0,
        .from = (const char *)operand.data + first_line * (k_major ? stride : ELEMENT_BYTES) +
                row * stride + column * ELEMENT_BYTES,
        .pass_step =
            pass_rows(k_major, lines) * stride + pass_columns(k_major, lines) * ELEMENT_BYTES,
        .k_step = DEPTH * (k_major ? ELEMENT_BYTES : stride),
        .to = row * pitch_of(k_major, lines) + column * ELEMENT_BYTES,
        .lines_left = lines_here - (k_major ? row : column),
        .first_k = k_major ? column : row,
    };
    copier.partial = !k_major && lines_here % CHUNK != 0;
    PUMICE_UNROLL
    for (int pass = 0; pass < lines / PASS_LINES; pass++)
        copier.live += present(&copier, lines, pass, DEPTH) > 0;
    return copier;
}

/* A whole slice of an aligned operand. Lines past the last may hold anything, since their results
 * are never stored. */
PUMICE_INLINE void start_whole_slice(struct copier *copier, bool k_major, int lines, shared stage,
                                     bool at_all)
{
    const char *from = copier->from;
    int live = at_all ? copier->live : 0;
    PUMICE_UNROLL
    for (int pass = 0; pass < lines / PASS_LINES; pass++, from += copier->pass_step) {
        bool wanted = pass < live;
        if (!TURING)
            cp_async_if(wanted, stage + copier->to + pass * pass_room(k_major, lines), from);
        else if (wanted)
            copier->held[pass] = pumice_load_bits(from, 16);
    }
}

PUMICE_INLINE pumice_u32x4 load_halves_apart(const void *from, int count)
{
    pumice_u32x4 bits = 0;
    PUMICE_UNROLL
    for (int i = 0; i < CHUNK; i++)
        if (i < count)
            bits[i / 2] |= (uint32_t)((const PUMICE_IN_GLOBAL element *)from)[i] << i % 2 * 16;
    return bits;
}

/* Any slice, with zeros for what lies outside the matrix. Unless the operand is padded, a partial
 * chunk may pass the end of its allocation, so it goes element by element, as unaligned ones do. No
 * cp.async is as narrow as a half, so halves then go through registers. */
PUMICE_INLINE void start_any_slice(struct copier *copier, int lines, shared stage, int depth)
{
    shared to = stage + copier->to;
    const char *from = copier->from;
    PUMICE_NO_UNROLL
    for (int pass = 0; pass < lines / PASS_LINES; pass++) {
        int count = present(copier, lines, pass, depth);
        if (!TURING && copier->aligned && (copier->padded || count % CHUNK == 0)) {
            cp_async(to, from, 16, count * ELEMENT_BYTES);
        } else if (ELEMENT_BYTES == 2) {
            *(PUMICE_IN_SHARED pumice_u32x4 *)to = load_halves_apart(from, count);
        } else {
            PUMICE_UNROLL
            for (int i = 0; i < CHUNK; i++)
                cp_async(to + i * ELEMENT_BYTES, from + i * ELEMENT_BYTES, ELEMENT_BYTES,
                         i < count ? ELEMENT_BYTES : 0);
        }
        from += copier->pass_step;
        to += pass_room(copier->k_major, lines);
    }
}

PUMICE_INLINE void deposit_slice(const struct copier *copier, int lines, shared stage)
{
    shared to = stage + copier->to;
    PUMICE_UNROLL
    for (int pass = 0; pass < lines / PASS_LINES; pass++)
        *(PUMICE_IN_SHARED pumice_u32x4 *)(to + pass * pass_room(copier->k_major, lines)) =
            copier->held[pass];
}
