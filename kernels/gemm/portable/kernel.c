/* GEMM on any GPU, without matrix cores, for operands of type TYPE.
 *
 * A block of 256 threads owns a square tile of C, 64 or 128 a side. Each thread owns a 4 x 4 square
 * in each of its 64 x 64 parts. Slices of A and B pass through buffers of shared memory (LDS),
 * and the next is fetched while this one is multiplied:
 *
 *     cells[buffer][A or B]     SIDE lines       4 unused
 *                            +------------------+--+
 *              DEPTH cells   | k 0              |  |   A thread reads a quad of lines from each
 *              along k       | k 1 ...          |  |   part of a row, for A and for B.
 *                            +------------------+--+
 *
 * A cell is one value, in the accumulators' type. Where the chip has a dot product of f16 pairs
 * into f32, it is such a pair along k, which doubles the rate. For int8 it is always four values.
 *
 * One more module takes every other product with an operand of 8 bits, and widens its operands as
 * it deposits them (widen.h). */
#include "kernels/gemm/widen.h"

#if defined(__GFX9__)
#include "kernels/amd/wave.h"
#endif

#ifdef PUMICE_TARGET_DOT
enum { CELL_VALUES = TYPE == PUMICE_I8 ? 4 : TYPE == PUMICE_F16 && !WIDENS ? 2 : 1 };
#else
enum { CELL_VALUES = TYPE == PUMICE_I8 ? 4 : 1 };
#endif

enum {
    SIDE = TILE_M,
    PARTS = SIDE / 64, /* along a side; also the quads of cells that a thread fetches per operand */
    DEPTH = 16,        /* so that a part of a slice has one quad for each thread */
    PITCH = SIDE + 4,  /* spreads a column of cells over the banks */
    SLICE_K = DEPTH * CELL_VALUES,
};

/* On Vega and CDNA a block is one wave for each SIMD. A second block, to work while the first
 * waits, is worth more than a second buffer, and fits only if each takes half of the 64 KiB. */
#if defined(__GFX9__)
enum { BUFFERS = sizeof(real[2][2][DEPTH][PITCH]) < 32 * 1024 ? 2 : 1 };
#else
enum { BUFFERS = 2 };
#endif

_Static_assert(TILE_M == TILE_N && SIDE % 64 == 0, "the tile is a square of 64 x 64 parts");
_Static_assert(PUMICE_BLOCK_THREADS * 16 == 64 * 64, "a thread owns 4 x 4 of a part");
_Static_assert(sizeof(real[2][2][DEPTH][PITCH]) < 48 * 1024,
               "every GPU has this much shared memory");

typedef PUMICE_IN_SHARED real (*slice)[PITCH];

/* A thread's share of a slice, on its way from global memory. */
struct fetched {
    any_quad quads[PARTS][CELL_VALUES];
};

/* Where the thread's `part`th quad of cells lies in a slice. It runs along whichever of the two
 * directions is contiguous in memory. */
struct spot {
    int line, depth;
};

PUMICE_INLINE struct spot find_spot(bool k_major, int part)
{
#if defined(__GFX9__) /* two waves have 128 registers each, and none for what this could keep */
    unsigned index = pinned_thread() + (unsigned)(part * PUMICE_BLOCK_THREADS);
#else
    unsigned index = (unsigned)(pumice_thread() + part * PUMICE_BLOCK_THREADS);
#endif
    if (k_major)
        return (struct spot){(int)(index / (DEPTH / 4)), (int)(index % (DEPTH / 4) * 4)};
    return (struct spot){(int)(index % (SIDE / 4) * 4), (int)(index / (SIDE / 4))};
}

/* Where the thread's quads lie in an operand. That is all it takes inside an aligned matrix, and at
 * an edge the rest is looked up in the parked job. */
struct reader {
    bool k_major, whole;
    pumice_type type;
    const char *next; /* its first quad of the next slice */
    uint32_t stride;
};

PUMICE_INLINE struct reader reader_for(struct gemm_operand operand, bool k_major, int64_t line,
                                       int64_t lines)
{
    struct spot spot = find_spot(k_major, 0);
    int64_t at_line = line + spot.line, at_k = (int64_t)spot.depth * CELL_VALUES;
    int64_t at = k_major ? at_line * operand.stride + at_k : at_k * operand.stride + at_line;
    struct matrix matrix = as_stored(operand, lines, 0);
    return (struct reader){k_major,
                           has_aligned_quads(operand.type, &matrix) && line + SIDE <= lines &&
                               operand.stride < 1 << 24,
                           operand.type,
                           (const char *)operand.data + (at << byte_shift(operand.type)),
                           (uint32_t)operand.stride};
}

PUMICE_INLINE const char *further(const struct reader *reader, uint32_t elements)
{
    return reader->next + ((size_t)elements << byte_shift(reader->type));
}

PUMICE_INLINE struct fetched fetch_inside(const struct reader *reader)
{
    enum { PART_LINES = PUMICE_BLOCK_THREADS / (DEPTH / 4), PART_K = DEPTH * CELL_VALUES / PARTS };
    uint32_t part_step = (reader->k_major ? PART_LINES : PART_K) * reader->stride;
    uint32_t pair_step = reader->k_major ? 4 : reader->stride;
    struct fetched fetched;
    PUMICE_UNROLL
    for (int i = 0; i < PARTS * CELL_VALUES; i++)
        fetched.quads[i / CELL_VALUES][i % CELL_VALUES] =
            load_aligned_quad(reader->type, further(reader, i / CELL_VALUES * part_step +
                                                                i % CELL_VALUES * pair_step));
    return fetched;
}

PUMICE_INLINE struct fetched fetch_at_edge(const struct reader *reader, bool of_a, int64_t k)
{
    bool k_major = reader->k_major;
    PUMICE_IN_SHARED struct job *job = parked_job();
    struct gemm_operand operand = of_a ? job->args.a : job->args.b;
    operand.op = k_major ? OP_K_MAJOR : OP_MN_MAJOR;
    struct matrix matrix = as_stored(operand, of_a ? job->args.m : job->args.n, job->args.k);
    struct fetched fetched;
    PUMICE_UNROLL
    for (int part = 0; part < PARTS; part++) {
        struct spot spot = find_spot(k_major, part);
        int64_t line = (of_a ? job->top : job->left) + spot.line,
                at_k = k + spot.depth * CELL_VALUES;
        PUMICE_UNROLL
        for (int i = 0; i < CELL_VALUES; i++)
            fetched.quads[part][i] = load_quad_of(reader->type, &matrix, k_major ? line : at_k + i,
                                                  k_major ? at_k + 4 * i : line);
    }
    return fetched;
}

/* The slice that starts `left` before the end of k. */
PUMICE_INLINE struct fetched fetch(struct reader *reader, bool of_a, int64_t left)
{
    struct fetched fetched = reader->whole && left >= SLICE_K
                                 ? fetch_inside(reader)
                                 : fetch_at_edge(reader, of_a, parked_job()->args.k - left);
    reader->next = further(reader, reader->k_major ? SLICE_K : SLICE_K * reader->stride);
    return fetched;
}

/* Transposes 4 x 4 bytes, as 2 x 2 pairs and then within those. */
PUMICE_INLINE pumice_u32x4 transposed_bytes(pumice_u32x4 words)
{
    pumice_u32x4 pairs;
    pairs.lo = (words.lo & 0xffff) | words.hi << 16;
    pairs.hi = words.lo >> 16 | (words.hi & 0xffff0000);
    words.even = (pairs.even & 0x00ff00ff) | (pairs.odd << 8 & 0xff00ff00);
    words.odd = (pairs.even >> 8 & 0x00ff00ff) | (pairs.odd & 0xff00ff00);
    return words;
}

/* The quads of an MN-major operand each have one k of four cells, and are transposed. */
PUMICE_INLINE real4 make_cells(const any_quad quads[CELL_VALUES], const struct reader *reader)
{
    typedef uint16_t octet __attribute__((ext_vector_type(8)));
    real4 cells;
    if (CELL_VALUES == 1) {
        widen_quads(reader->type, quads, &cells, 1);
        return cells;
    }
    pumice_u32x4 words;
    __builtin_memcpy(&words, quads, CELL_VALUES == 1 ? 0 : sizeof words);
    pumice_u32x4 turned =
        CELL_VALUES == 2 ? (pumice_u32x4)((octet)words).s04152637 : transposed_bytes(words);
    words = reader->k_major ? words : turned;
    __builtin_memcpy(&cells, &words, sizeof words);
    return cells;
}

PUMICE_INLINE void deposit(slice cells, const struct reader *reader, const struct fetched *fetched)
{
    bool k_major = reader->k_major;
    PUMICE_UNROLL
    for (int part = 0; part < PARTS; part++) {
        struct spot spot = find_spot(k_major, part);
        real4 four = make_cells(fetched->quads[part], reader);
        if (k_major) {
            PUMICE_UNROLL
            for (int i = 0; i < 4; i++)
                cells[spot.depth + i][spot.line] = four[i];
        } else {
            *(PUMICE_IN_SHARED real4 *)&cells[spot.depth][spot.line] = four;
        }
    }
}

/* Adds the products of two words' bytes. */
PUMICE_INLINE uint32_t dot4(uint32_t a, uint32_t b, uint32_t sum)
{
#if defined(__NVPTX__)
    __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#elif defined(__GFX11__) || defined(__GFX12__)
    sum = (uint32_t)__builtin_amdgcn_sudot4(true, (int)a, true, (int)b, (int)sum, false);
#elif defined(PUMICE_TARGET_DOT)
    sum = (uint32_t)__builtin_amdgcn_sdot4((int)a, (int)b, (int)sum, false);
#else
    FOR_EACH (i, 4)
        sum += (uint32_t)((int8_t)(a >> 8 * i) * (int8_t)(b >> 8 * i));
#endif
    return sum;
}

PUMICE_INLINE real4 multiply_add(real a, real4 b, real4 accumulators)
{
    if (TYPE == PUMICE_I8) {
        FOR_EACH (c, 4)
            accumulators[c] = pumice_float_from_bits(
                dot4(pumice_float_bits((float)a), pumice_float_bits((float)b[c]),
                     pumice_float_bits((float)accumulators[c])));
        return accumulators;
    }
#ifdef PUMICE_TARGET_DOT
    if (CELL_VALUES == 2) {
        PUMICE_UNROLL
        for (int c = 0; c < 4; c++)
            accumulators[c] = __builtin_amdgcn_fdot2(__builtin_bit_cast(pumice_f16x2, (float)a),
                                                     __builtin_bit_cast(pumice_f16x2, (float)b[c]),
                                                     (float)accumulators[c], false);
        return accumulators;
    }
#endif
    return a * b + accumulators;
}

/* accumulators[r * PARTS + p] is the thread's quad in its rth row and the pth part along the
 * columns. */
PUMICE_INLINE void multiply(slice a, slice b, int row, int column, real4 *accumulators)
{
    enum { UNROLLED = TYPE == PUMICE_I8 ? 2 : DEPTH }; /* without dot products, each is long */
#pragma unroll UNROLLED
    for (int depth = 0; depth < DEPTH; depth++) {
        real4 from_a[PARTS], from_b[PARTS];
        PUMICE_UNROLL
        for (int part = 0; part < PARTS; part++) {
            from_a[part] = *(PUMICE_IN_SHARED real4 *)&a[depth][row + 64 * part];
            from_b[part] = *(PUMICE_IN_SHARED real4 *)&b[depth][column + 64 * part];
        }
        PUMICE_UNROLL
        for (int i = 0; i < 4 * PARTS * PARTS; i++) {
            int r = i / PARTS;
            accumulators[i] =
                multiply_add(from_a[r / 4][r % 4], from_b[i % PARTS], accumulators[i]);
        }
    }
}

/* Scales the sums of the block of k that has `k`, moves them to the totals, and starts afresh. */
PUMICE_INLINE void close_block(real4 *totals, real4 *accumulators, int row, int column, int64_t k)
{
    _Static_assert(!EIGHT_BIT || PARTS == 1, "a larger tile has no room for the totals");
    PUMICE_IN_SHARED struct job *job = parked_job();
    real4 of_a = factors_of_quad(job->args.a.scale, job->top, job->args.m, row, k);
    real4 of_b = factors_of_quad(job->args.b.scale, job->left, job->args.n, column, k);
    FOR_EACH (i, 16) {
        real sum = accumulators[i / 4][i % 4];
        totals[i / 4][i % 4] +=
            (TYPE == PUMICE_I8 ? integer_sum(sum) : sum) * (of_a[i / 4] * of_b[i % 4]);
        accumulators[i / 4][i % 4] = 0;
    }
}

PUMICE_KERNEL(gemm, gemm_work, work)
{
    PUMICE_SHARED __attribute__((aligned(32))) real cells[BUFFERS][2][DEPTH][PITCH];
    struct job job;
    if (!find_job(work, SIDE, SIDE, &job))
        return;
    park_job(&job);
    const gemm_args *args = &job.args;
    /* 32 neighbouring threads cover 16 rows by 32 columns, which shared memory serves at once. */
    unsigned thread = (unsigned)pumice_thread();
    int row = (int)(thread / 8 % 4 + thread / 64 * 4) * 4;
    int column = (int)(thread % 8 + thread / 32 % 2 * 8) * 4;

    struct reader a = reader_for(args->a, is_k_major(work->first.a), job.top, args->m);
    struct reader b = reader_for(args->b, is_k_major(work->first.b), job.left, args->n);
    real4 accumulators[4 * PARTS * PARTS] = {0}, totals[4] = {0};
    enum { OTHER = BUFFERS - 1 };
    int buffer = 0;
    bool started = false;
    PUMICE_NO_UNROLL
    for (int64_t left = args->k;; left -= SLICE_K, buffer ^= OTHER, started = true) {
        pumice_barrier();
        struct fetched next_a = fetch(&a, true, left), next_b = fetch(&b, false, left);
        if (started)
            multiply(cells[buffer ^ OTHER][0], cells[buffer ^ OTHER][1], row, column, accumulators);
        int64_t done = args->k - left;
        if (has_block_scales(args) && started && (left <= 0 || done % SCALE_BLOCK == 0))
            close_block(totals, accumulators, row, column, done - SLICE_K);
        if (left <= 0)
            break;
        if (BUFFERS == 1)
            pumice_barrier();
        deposit(cells[buffer][0], &a, &next_a);
        deposit(cells[buffer][1], &b, &next_b);
    }

    if (has_block_scales(args))
        __builtin_memcpy(accumulators, totals, sizeof totals);
    job = resume_job();
    PUMICE_NO_UNROLL
    for (int i = 0; i < 4 * PARTS * PARTS; i++) {
        int r = i / PARTS;
        finish_quad(args, job.top + (row + r / 4 * 64 + r % 4),
                    job.left + (column + i % PARTS * 64),
                    shift_out(accumulators, 4 * PARTS * PARTS));
    }
}
