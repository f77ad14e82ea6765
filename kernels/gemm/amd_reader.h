/* Fetching an operand of a tile on AMD's chips, a slice at a time, into registers.
 *
 * A thread loads chunks of 16 bytes. It works out their offsets once, and for each slice a scalar
 * base advances, so fetch_whole() has no vector arithmetic and tests no bounds. The slices that it
 * cannot serve go to fetch_partial(), outside the kernel's steady loop.
 *
 * Where 8-bit codes are to be widened to halves, a chunk has as many values as one of halves, and
 * so fills only its first two words.
 *
 * The includer defines DEPTH, the k of a slice; MOST_LOADS, a thread's chunks of one; and
 * find_spot(). */
#pragma once

#include "kernels/amd/wave.h"
#include "kernels/gemm/widen.h"

enum { CHUNK_VALUES = 16 / ELEMENT_BYTES };

typedef element chunk __attribute__((ext_vector_type(CHUNK_VALUES)));
typedef PUMICE_IN_SHARED char *slice;

struct reader {
    /* Constants, which the kernel gives. */
    slice slice;
    uint32_t height, loads;         /* the slice's lines, and a thread's chunks of it */
    uint32_t threads, first_thread; /* that take part, as whole waves */

    pumice_type type;
    bool k_major;
    uint32_t lines; /* of the slice's, that the operand has */
    int64_t stride;
    const PUMICE_IN_GLOBAL char *next; /* the next slice's first element */
    uint32_t offsets[MOST_LOADS];      /* from there, in bytes */
    pumice_u32x4 chunks[MOST_LOADS];
    pumice_u32x2 halves[MOST_LOADS][2]; /* of the chunks, until they are widened */
};

struct spot {
    uint32_t line, k;
};

/* Where a thread's `load`th chunk starts in the slice. */
PUMICE_INLINE struct spot find_spot(const struct reader *reader, bool k_major, uint32_t thread,
                                    uint32_t load);

PUMICE_INLINE bool takes_part(const struct reader *reader)
{
    return reader->threads == PUMICE_BLOCK_THREADS ||
           first_of_wave() - reader->first_thread < reader->threads;
}

/* Starts at line `first` of the operand's `lines`. A chunk past the last line is replaced by the
 * last chunk, which spoils only sums that are never stored. */
PUMICE_INLINE void start_reading(struct reader *reader, struct gemm_operand operand, int64_t first,
                                 int64_t lines)
{
    reader->type = WIDENS ? (pumice_type)as_scalar(operand.type) : TYPE;
    int shift = byte_shift(reader->type);
    const char *start = (const char *)operand.data + (operand_offset(operand, first, 0) << shift);
    bool k_major = reader->k_major = is_k_major(operand);
    reader->lines = lines - first < reader->height ? (uint32_t)(lines - first) : reader->height;
    reader->stride = (int64_t)as_scalar((uint64_t)operand.stride);
    reader->next = (const PUMICE_IN_GLOBAL char *)as_scalar((uintptr_t)start);
    uint32_t last = k_major ? reader->lines - 1 : (reader->lines - 1) / CHUNK_VALUES * CHUNK_VALUES;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < MOST_LOADS; i++) {
        struct spot spot = find_spot(reader, k_major, (uint32_t)pumice_thread(), i);
        uint32_t line = spot.line < last ? spot.line : last;
        uint32_t row = k_major ? line : spot.k, column = k_major ? spot.k : line;
        reader->offsets[i] = (row * (uint32_t)reader->stride + column) << shift;
    }
}

/* A load of 16 bytes needs only the alignment of 4. */
PUMICE_INLINE bool is_aligned(const struct reader *reader)
{
    return ((uintptr_t)reader->next | (uintptr_t)reader->stride << byte_shift(reader->type)) % 4 ==
           0;
}

PUMICE_INLINE pumice_u32x4 load_chunk(const PUMICE_IN_GLOBAL char *from)
{
    typedef pumice_u32x4 words __attribute__((aligned(4)));
    return *(const PUMICE_IN_GLOBAL words *)from;
}

PUMICE_INLINE pumice_u32x2 load_half_chunk(const PUMICE_IN_GLOBAL char *from)
{
    typedef pumice_u32x2 words __attribute__((aligned(4)));
    return *(const PUMICE_IN_GLOBAL words *)from;
}

/* How much of k fetch_whole() can serve. An MN-major chunk that passes the last line runs on into
 * the following k, which must exist. */
PUMICE_INLINE int64_t whole_depth(const struct reader *reader, int64_t k)
{
    int64_t rows = reader->k_major ? reader->lines : DEPTH;
    if (!is_aligned(reader) || reader->stride > INT32_MAX ||
        rows * reader->stride * ELEMENT_BYTES > INT32_MAX)
        return 0;
    return !reader->k_major && reader->lines % CHUNK_VALUES ? k - CHUNK_VALUES : k;
}

PUMICE_INLINE void advance(struct reader *reader)
{
    reader->next += (reader->k_major ? 1 : reader->stride) * DEPTH << byte_shift(reader->type);
}

/* Starts the loads of the next slice. A kernel that widens loads a chunk of halves in two pieces:
 * were it to choose between loads of two widths, it would wait for them in order to merge them. */
PUMICE_INLINE void fetch_whole(struct reader *reader)
{
    if (takes_part(reader)) {
        PUMICE_UNROLL
        for (uint32_t i = 0; i < MOST_LOADS; i++) {
            if (i >= reader->loads)
                continue;
            reader->offsets[i] = pinned(reader->offsets[i]); /* or it is widened beforehand */
            if (WIDENS)
                reader->halves[i][0] = load_half_chunk(reader->next + reader->offsets[i]);
            else
                reader->chunks[i] = load_chunk(reader->next + reader->offsets[i]);
        }
        if (WIDENS && !needs_widening(reader->type)) {
            FOR_EACH (i, MOST_LOADS)
                reader->halves[i][1] =
                    load_half_chunk(reader->next + pinned(reader->offsets[i]) + 8);
        }
    }
    advance(reader);
}

/* The first `count` values of a chunk, and then zeros. */
PUMICE_INLINE pumice_u32x4 load_values(const PUMICE_IN_GLOBAL char *from, int count)
{
    chunk values;
    PUMICE_UNROLL
    for (int i = 0; i < CHUNK_VALUES; i++) {
        element value = ((const PUMICE_IN_GLOBAL element *)from)[i < count ? i : 0];
        values[i] = i < count ? value : 0;
    }
    return __builtin_bit_cast(pumice_u32x4, values);
}

/* The first `count` bytes of a chunk, and then zeros. Unrolled, this would be most of a kernel. */
PUMICE_INLINE pumice_u32x4 load_bytes(const PUMICE_IN_GLOBAL char *from, int count)
{
    pumice_u32x4 words = 0;
    PUMICE_NO_UNROLL
    for (int at = (count - 1) & -4; at >= 0; at -= 4) {
        uint32_t word = 0;
        FOR_EACH (i, 4)
            word |= (uint32_t)(uint8_t)from[at + i < count ? at + i : at] << 8 * i;
        word &= ~0U >> 8 * (count - at < 4 ? 4 - (count - at) : 0);
        words = (pumice_u32x4){word, words.x, words.y, words.z};
    }
    return words;
}

/* The same for any alignment and stride, and a slice that has only `depth` of its k. */
PUMICE_INLINE void fetch_partial(struct reader *reader, int depth)
{
    uint32_t thread = pinned_thread();
    bool k_major = reader->k_major;
    int shift = byte_shift(reader->type);
    int rows = k_major ? (int)reader->lines : depth, columns = k_major ? depth : (int)reader->lines;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < MOST_LOADS; i++) {
        struct spot spot = find_spot(reader, k_major, thread, i);
        uint32_t row = k_major ? spot.line : spot.k, column = k_major ? spot.k : spot.line;
        const PUMICE_IN_GLOBAL char *from =
            reader->next + ((row * reader->stride + column) << shift);
        int count = columns - (int)column;
        reader->chunks[i] = 0;
        if (i >= reader->loads || !takes_part(reader) || (int)row >= rows || count <= 0)
            continue;
        if (count >= 16 >> shift && is_aligned(reader))
            reader->chunks[i] = load_chunk(from);
        else if (EIGHT_BIT)
            reader->chunks[i] =
                load_bytes(from, (count < CHUNK_VALUES ? count : CHUNK_VALUES) << shift);
        else
            reader->chunks[i] = load_values(from, count);
    }
    if (WIDENS)
        __builtin_memcpy(reader->halves, reader->chunks, sizeof reader->halves);
    advance(reader);
}

/* ---- Both operands ---- */

/* A product's k, and how much of that is for fetch_whole(). */
struct depths {
    int64_t all, whole;
};

PUMICE_INLINE struct depths depths_of(const struct reader *a, const struct reader *b, int64_t k)
{
    int64_t whole = __builtin_elementwise_min(whole_depth(a, k), whole_depth(b, k));
    return (struct depths){(int64_t)as_scalar((uint64_t)k), (int64_t)as_scalar((uint64_t)whole)};
}

/* Fetch the slices that start at `k`: the first if they are whole, and the second if they exist and
 * are not. */
PUMICE_INLINE void fetch_if_whole(struct reader *a, struct reader *b, struct depths depths,
                                  int64_t k)
{
    if (k + DEPTH <= depths.whole) {
        fetch_whole(a);
        fetch_whole(b);
    }
}

PUMICE_INLINE void fetch_if_partial(struct reader *a, struct reader *b, struct depths depths,
                                    int64_t k)
{
    if (k + DEPTH > depths.whole && k < depths.all) {
        int rest = depths.all - k < DEPTH ? (int)(depths.all - k) : DEPTH;
        fetch_partial(a, rest);
        fetch_partial(b, rest);
    }
}

PUMICE_INLINE void fetch_any(struct reader *a, struct reader *b, struct depths depths, int64_t k)
{
    if (k + DEPTH <= depths.whole)
        fetch_if_whole(a, b, depths, k);
    else
        fetch_if_partial(a, b, depths, k);
}

/* The turns that a steady loop can take once the slices at `k` are fetched: one for each whole
 * slice after them. It needs the slices before them in the LDS. */
PUMICE_INLINE int steady_turns(struct depths depths, int64_t k)
{
    int64_t turns = (depths.whole - k) / DEPTH - 1;
    return k == 0 || turns < 0 ? 0 : turns < INT32_MAX ? (int)turns : INT32_MAX;
}
