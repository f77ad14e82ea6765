/* How kernel.c copies a slice of an operand to a stage, where it lies as it does in
 * global memory. Rows and columns are those of the matrix as it is stored. */
#pragma once

#include "kernels/gemm/mma/shape.h"
#include "kernels/nvidia/cp_async.h"
#include "kernels/wave.h"

enum {
    CHUNK = 16 / BYTES,                  /* the elements that a thread copies at once */
    PASS = PUMICE_BLOCK_THREADS * CHUNK, /* and those that the block does */
    PASS_LINES = PASS / DEPTH,
    MOST_PASSES = (A_LINES > B_LINES ? A_LINES : B_LINES) / PASS_LINES,
};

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

/* Where a pass puts its chunk, if the first puts it at `first`. */
PUMICE_INLINE uint32_t place_of_pass(bool k_major, int lines, uint32_t first, int pass)
{
    uint32_t step = place(k_major, lines, pass * pass_rows(k_major, lines),
                          pass * pass_columns(k_major, lines) * BYTES);
    uint32_t swizzled = WIDE ? step % 128 : 0;
    return (first ^ swizzled) + (step - swizzled);
}

/* A thread's part: one chunk in each of several passes over a slice. */
struct copier {
    bool k_major, aligned, padded;
    bool partial;              /* a chunk lies across the last line */
    const char *from;          /* its first chunk of the next slice */
    int64_t pass_step, k_step; /* in bytes */
    uint32_t to;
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
                                       int64_t first_line, int lines_here)
{
    int at = pumice_thread() * CHUNK, width = PASS % lines ? PASS_LINES : lines;
    int row = k_major ? at / DEPTH : at / width;
    int column = k_major ? at % DEPTH : at % width;
    int64_t stride = operand.stride * BYTES;
    struct copier copier = {
        .k_major = k_major,
        .aligned = ((uintptr_t)operand.data | (uintptr_t)stride) % 16 == 0,
        .from = (const char *)operand.data + first_line * (k_major ? stride : BYTES) +
                row * stride + column * BYTES,
        .pass_step = pass_rows(k_major, lines) * stride + pass_columns(k_major, lines) * BYTES,
        .k_step = DEPTH * (k_major ? BYTES : stride),
        .to = place(k_major, lines, row, column * BYTES),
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
    int live =
        (int)opaque_word(at_all ? (uint32_t)copier->live : 0); /* or each pass keeps a predicate */
    PUMICE_UNROLL
    for (int pass = 0; pass < lines / PASS_LINES; pass++, from += copier->pass_step) {
        bool wanted = pass < live;
        if (!TURING)
            cp_async_if(wanted, stage + place_of_pass(k_major, lines, copier->to, pass), from);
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
    const char *from = copier->from;
    PUMICE_NO_UNROLL
    for (int pass = 0; pass < lines / PASS_LINES; pass++) {
        shared to = stage + place_of_pass(copier->k_major, lines, copier->to, pass);
        int count = present(copier, lines, pass, depth);
        if (!TURING && copier->aligned && (copier->padded || count % CHUNK == 0)) {
            cp_async(to, from, 16, count * BYTES);
        } else if (BYTES == 2) {
            *(PUMICE_IN_SHARED pumice_u32x4 *)to = load_halves_apart(from, count);
        } else {
            PUMICE_UNROLL
            for (int at = 0; at < 16; at += ELEMENT_BYTES)
                cp_async(to + at, from + at, ELEMENT_BYTES, at < count * BYTES ? ELEMENT_BYTES : 0);
        }
        from += copier->pass_step;
    }
}

PUMICE_INLINE void deposit_slice(const struct copier *copier, int lines, shared stage)
{
    PUMICE_UNROLL
    for (int pass = 0; pass < lines / PASS_LINES; pass++)
        *(PUMICE_IN_SHARED pumice_u32x4 *)(stage + place_of_pass(copier->k_major, lines, copier->to,
                                                                 pass)) = copier->held[pass];
}
