/* Bringing an operand from global memory to the LDS, a slice at a time, through registers.
 *
 * A slice has 128 bytes of k from each line of the tile. The matrix cores want consecutive k in a
 * lane, so it is K-major whatever the operand is. Each line would fill the 32 banks in the same
 * way, so the numbers of its chunks of 16 bytes are XORed with bits of the line's own:
 *
 *     line 0   | 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 |
 *     line 1   | 1 | 0 | 3 | 2 | 5 | 4 | 7 | 6 |
 *     line 8   | 2 | 3 | 0 | 1 | 6 | 7 | 4 | 5 |     The pattern repeats every 32 lines.
 *
 * Threads load chunks. One of a K-major operand goes to the LDS whole. One of an MN-major operand
 * has a value for each of several lines, and goes there as a piece for each. Halves and bytes are
 * too small to be pieces, so a thread loads four neighbours along k, and transposes them in
 * registers. */
#pragma once

#include "kernels/gemm/amd_matrix/args.h"
#include "kernels/gemm/tile.h"

enum {
    DEPTH = LINE_BYTES / ELEMENT_BYTES,
    LINE_CHUNKS = LINE_BYTES / 16,
    PIECE_VALUES = ELEMENT_BYTES < 4 ? 4 : 1,
    PERIOD = 32, /* of the swizzle, in lines */
    MOST_LOADS = 4,
};

#include "kernels/gemm/amd_reader.h"

typedef element piece __attribute__((ext_vector_type(PIECE_VALUES)));

/* What the bytes of a line are XORed with. That of a ^ b is the XOR of theirs, so a thread reaches
 * all its lines from a few addresses in registers and the offsets in its instructions. */
PUMICE_INLINE uint32_t swizzle(uint32_t line)
{
    return (line ^ (line >> 2 & 6)) % LINE_CHUNKS * 16;
}

PUMICE_INLINE uint32_t in_slice(uint32_t line, uint32_t byte)
{
    return (line * LINE_BYTES + byte) ^ swizzle(line);
}

/* The lines' worth of chunks that the threads load at once. */
PUMICE_INLINE uint32_t pass_lines(const struct reader *reader)
{
    return reader->threads / LINE_CHUNKS;
}

/* Up to eight neighbouring threads read neighbouring chunks, and the threads that the LDS serves
 * together store to all of its banks. */
PUMICE_INLINE struct spot find_spot(const struct reader *reader, bool k_major, uint32_t thread,
                                    uint32_t load)
{
    enum { LINE_PIECES = DEPTH / PIECE_VALUES, NEIGHBOURS = ELEMENT_BYTES == 1 ? 2 : 4 };
    thread -= reader->first_thread;
    if (k_major)
        return (struct spot){thread / LINE_CHUNKS + load * pass_lines(reader),
                             thread % LINE_CHUNKS * CHUNK_VALUES};
    uint32_t row = load % PIECE_VALUES;
    return (struct spot){(thread / NEIGHBOURS / LINE_PIECES * NEIGHBOURS + thread % NEIGHBOURS) *
                                 CHUNK_VALUES +
                             (load - row) * pass_lines(reader),
                         thread / NEIGHBOURS % LINE_PIECES * PIECE_VALUES + row};
}

/* For a slice of `height` lines. One that has no work for all threads takes the first or the last.
 */
PUMICE_INLINE struct reader reader_into(slice to, uint32_t height, bool by_last_threads)
{
    uint32_t chunks = height * LINE_CHUNKS;
    uint32_t threads = __builtin_elementwise_min(chunks / PIECE_VALUES, PUMICE_BLOCK_THREADS + 0U);
    return (struct reader){to, height, chunks / threads, threads,
                           by_last_threads ? PUMICE_BLOCK_THREADS - threads : 0};
}

/* What PIECE_VALUES chunks of an MN-major operand hold of their `line`th line. */
PUMICE_INLINE piece piece_of(const pumice_u32x4 *chunks, uint32_t line)
{
    piece values;
    if (ELEMENT_BYTES == 1) { /* two lines share the first two of these instructions */
        uint32_t bytes = line & 2 ? 0x07030602 : 0x05010400, word = line / 4;
        uint32_t low = __builtin_amdgcn_perm(chunks[1][word], chunks[0][word], bytes);
        uint32_t high = __builtin_amdgcn_perm(chunks[3][word], chunks[2][word], bytes);
        pumice_u32x2 words = __builtin_amdgcn_perm(high, low, line % 2 ? 0x07060302 : 0x05040100);
        __builtin_memcpy(&values, &words, ELEMENT_BYTES == 1 ? sizeof values : 0);
        return values;
    }
    if (ELEMENT_BYTES == 2) { /* one instruction for each word, which picks its bytes from two */
        uint32_t bytes = line % 2 ? 0x07060302 : 0x05040100, word = line / 2;
        pumice_u32x2 words = {__builtin_amdgcn_perm(chunks[1][word], chunks[0][word], bytes),
                              __builtin_amdgcn_perm(chunks[3][word], chunks[2][word], bytes)};
        __builtin_memcpy(&values, &words, sizeof values);
        return values;
    }
    PUMICE_UNROLL
    for (int k = 0; k < PIECE_VALUES; k++)
        values[k] = __builtin_bit_cast(chunk, chunks[k])[line];
    return values;
}

/* Turns the fetched chunks into halves, if they are 8-bit codes. */
PUMICE_INLINE void widen_chunks(struct reader *reader, bool to_bf16)
{
    enum { PAIRS = 4 * MOST_LOADS };
    if (WIDENS)
        __builtin_memcpy(reader->chunks, reader->halves, sizeof reader->chunks);
    if (!needs_widening(reader->type) || !takes_part(reader))
        return;
    uint32_t pairs[PAIRS];
    FOR_EACH (i, PAIRS)
        pairs[i] = spread_codes(reader->chunks[i / 4][i % 4 / 2], i % 2);
    codes_to_f16(reader->type, pairs, PAIRS);
    if (to_bf16) {
        FOR_EACH (i, PAIRS)
            pairs[i] = f16_to_bf16(pairs[i]);
    }
    __builtin_memcpy(reader->chunks, pairs, sizeof pairs);
}

/* Where the thread's stores go in a slice, but for their offsets. */
struct targets {
    uint32_t at[CHUNK_VALUES];
};

/* `k_major` is the reader's, and a constant where that saves a branch. */
PUMICE_INLINE struct targets find_targets(const struct reader *reader, bool k_major,
                                          uint32_t thread)
{
    struct spot spot = find_spot(reader, k_major, thread, 0);
    uint32_t first = in_slice(spot.line, spot.k * ELEMENT_BYTES);
    struct targets targets;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < CHUNK_VALUES; i++)
        targets.at[i] = opaque(first ^ swizzle(k_major ? i * pass_lines(reader) : i));
    return targets;
}

/* Stores the fetched chunks: the `share`th of that many equal `shares` of them. */
PUMICE_INLINE void deposit(const struct reader *reader, bool k_major, const struct targets *targets,
                           uint32_t share, uint32_t shares)
{
    enum { MOST_PIECES = MOST_LOADS * CHUNK_VALUES / PIECE_VALUES };
    if (!takes_part(reader))
        return;
    if (k_major) {
        PUMICE_UNROLL
        for (uint32_t i = 0; i < MOST_LOADS; i++) {
            slice to = reader->slice + targets->at[i % CHUNK_VALUES];
            if (i < reader->loads && i * shares / MOST_LOADS == share)
                *(PUMICE_IN_SHARED pumice_u32x4 *)(to + i * pass_lines(reader) * LINE_BYTES) =
                    reader->chunks[i];
        }
        return;
    }
    PUMICE_UNROLL
    for (uint32_t i = 0; i < MOST_PIECES; i++) {
        uint32_t load = i / CHUNK_VALUES * PIECE_VALUES, line = i % CHUNK_VALUES;
        slice to = reader->slice + targets->at[line];
        if (load < reader->loads && i * shares / MOST_PIECES == share)
            *(PUMICE_IN_SHARED piece *)(to + (load * pass_lines(reader) + line) * LINE_BYTES) =
                piece_of(&reader->chunks[load], line);
    }
}
