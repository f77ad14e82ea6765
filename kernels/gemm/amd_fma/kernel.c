/* GEMM in f32 on RDNA3 and RDNA4, whose matrix cores do not take it. Their full rate needs FMAs
 * that issue in pairs, as v_dual_fmac_f32, and so that read different banks of registers.
 *
 * A block owns a tile of C, and a thread up to 2 x 4 squares of 4 x 4 sums. For each k it reads a
 * quad of A and a quad of B for a square, which it keeps by diagonals:
 *
 *     square[d][c] += a[c ^ d] * b[c]
 *
 * Neighbours in a diagonal take neighbouring registers of a, of b and of the sums, so they pair.
 *
 * The LDS holds a slice of each operand, k by k. Threads store to it a value at a time, at
 * addresses that they keep in registers, so one steady loop serves every layout. To spread those
 * stores over the banks, every fourth k starts 8 values late, and each 32 lines are in the order
 *
 *     0 4 8 ... 28   1 5 9 ... 29   2 6 10 ... 30   3 7 11 ... 31 */
#include "kernels/gemm/amd_fma/args.h"
#include "kernels/gemm/store.h"

enum {
    DEPTH = FMA_DEPTH,
    SET_CHUNKS = 32 * DEPTH / 4, /* in a set of 32 lines */
    SET_LOADS = SET_CHUNKS / PUMICE_BLOCK_THREADS,
    MOST_LOADS = TILE_N / 32 * SET_LOADS,
    THREAD_ROWS = 8 * FMA_WAVES_DOWN(TILE_M),
    THREAD_COLUMNS = 8,
    DOWN = TILE_M / THREAD_ROWS / 4, /* a thread's squares */
    ACROSS = TILE_N / THREAD_COLUMNS / 4,
};

#include "kernels/gemm/amd_reader.h"

_Static_assert(TYPE == PUMICE_F32, "a chunk is a quad");
_Static_assert(PUMICE_BLOCK_THREADS == THREAD_ROWS * THREAD_COLUMNS, "the threads cover the tile");
_Static_assert(TILE_M % 32 == 0 && TILE_N % 32 == 0 && TILE_M <= TILE_N, "B's slice is the larger");

#define SLICE_BYTES(lines) (sizeof(real) * DEPTH * ((lines) + 2))

struct product {
    struct reader a, b;
    real squares[DOWN][ACROSS][4][4];
};

/* ---- The slices ---- */

PUMICE_INLINE uint32_t place_of(uint32_t line)
{
    return line / 32 * 32 + line % 4 * 8 + line / 4 % 8;
}

PUMICE_INLINE uint32_t line_at(uint32_t place)
{
    return place / 32 * 32 + place % 8 * 4 + place / 8 % 4;
}

/* In bytes. */
PUMICE_INLINE uint32_t in_slice(const struct reader *reader, uint32_t k, uint32_t place)
{
    return sizeof(real) * (k * reader->height + k / 4 * 8 + place);
}

/* A wave loads one row of each of the 8 x 4 squares in a set of lines. */
PUMICE_INLINE struct spot find_spot(const struct reader *reader, bool k_major, uint32_t thread,
                                    uint32_t load)
{
    (void)reader;
    uint32_t index = thread + load * PUMICE_BLOCK_THREADS;
    uint32_t first = index / SET_CHUNKS * 32, row = index / 32 % 4;
    if (k_major)
        return (struct spot){first + index / 4 % 8 * 4 + row, index % 4 * 4};
    return (struct spot){first + index % 8 * 4, index / 8 % 4 * 4 + row};
}

/* Where the values of the thread's chunks go, in the first set of lines. */
struct targets {
    uint32_t at[SET_LOADS][4];
};

PUMICE_INLINE struct targets find_targets(const struct reader *reader)
{
    struct targets targets;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < SET_LOADS * 4; i++) {
        struct spot spot = find_spot(reader, reader->k_major, (uint32_t)pumice_thread(), i / 4);
        *(reader->k_major ? &spot.k : &spot.line) += i % 4;
        targets.at[i / 4][i % 4] = opaque(in_slice(reader, spot.k, place_of(spot.line)));
    }
    return targets;
}

PUMICE_INLINE void deposit(const struct reader *reader, const struct targets *targets)
{
    PUMICE_UNROLL
    for (uint32_t i = 0; i < MOST_LOADS * 4; i++) {
        uint32_t load = i / 4;
        slice to = reader->slice + targets->at[load % SET_LOADS][i % 4];
        if (load < reader->loads)
            ((PUMICE_IN_SHARED uint32_t *)to)[load / SET_LOADS * 32] = reader->chunks[load][i % 4];
    }
}

/* ---- Multiplying ---- */

/* The place in A's slice, and in B's, of the thread's `square`th quad. */
PUMICE_INLINE uint32_t row_place(uint32_t square)
{
    uint32_t thread = (uint32_t)pumice_thread();
    return 4 * (square * THREAD_ROWS + thread / 64 * 8 + thread / 4 % 8);
}

PUMICE_INLINE uint32_t column_place(uint32_t square)
{
    uint32_t thread = (uint32_t)pumice_thread();
    return 4 * (square * THREAD_COLUMNS + thread / 32 % 2 * 4 + thread % 4);
}

struct quads {
    real4 a[DOWN], b[ACROSS];
};

PUMICE_INLINE struct quads read_quads(const struct product *p, uint32_t k)
{
    struct quads quads;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < DOWN; i++)
        quads.a[i] = *(PUMICE_IN_SHARED real4 *)(p->a.slice + in_slice(&p->a, k, row_place(i)));
    PUMICE_UNROLL
    for (uint32_t j = 0; j < ACROSS; j++)
        quads.b[j] = *(PUMICE_IN_SHARED real4 *)(p->b.slice + in_slice(&p->b, k, column_place(j)));
    return quads;
}

PUMICE_INLINE void multiply_quads(struct product *p, const struct quads *quads)
{
    PUMICE_UNROLL
    for (int n = 0; n < DOWN * ACROSS * 16; n++) {
        int i = n / 16 % DOWN, j = n / 16 / DOWN, d = n / 4 % 4, c = n % 4;
        real *sum = &p->squares[i][j][d][c];
        *sum = __builtin_fmaf(quads->a[i][c ^ d], quads->b[j][c], *sum);
    }
}

/* This costs no instruction, and makes the compiler keep each diagonal in consecutive registers. */
PUMICE_INLINE void line_up_sums(const struct product *p)
{
    PUMICE_UNROLL
    for (int n = 0; n < DOWN * ACROSS * 4; n++) {
        const real *sums = p->squares[n / 4 % DOWN][n / 4 / DOWN][n % 4];
        __asm__ volatile("" : : "v"((real4){sums[0], sums[1], sums[2], sums[3]}));
    }
}

/* Multiplies `count` slices, replaces each by the fetched one, and fetches a whole one after it. */
PUMICE_INLINE void run_steadily(struct product *p, const struct targets targets[2], int count)
{
    PUMICE_NO_UNROLL
    for (; count > 0; count = pinned_scalar(count - 1)) {
        struct quads next = read_quads(p, 0);
        PUMICE_UNROLL
        for (uint32_t k = 0; k < DEPTH; k++) {
            struct quads quads = next;
            if (k + 1 < DEPTH)
                next = read_quads(p, k + 1);
            schedule_fence();
            multiply_quads(p, &quads);
        }
        line_up_sums(p);
        fenced_barrier();
        deposit(&p->a, &targets[0]);
        deposit(&p->b, &targets[1]);
        fetch_whole(&p->a);
        fetch_whole(&p->b);
        fenced_barrier();
    }
}

/* Each turn fetches the slice at `k`, and multiplies the one before it. */
PUMICE_INLINE void multiply(struct product *p, int64_t depth)
{
    struct depths depths = depths_of(&p->a, &p->b, depth);
    struct targets targets[2] = {find_targets(&p->a), find_targets(&p->b)};
    PUMICE_NO_UNROLL
    for (int64_t k = 0;; k += DEPTH) {
        fetch_any(&p->a, &p->b, depths, k);
        int turns = steady_turns(depths, k);
        run_steadily(p, targets, turns);
        k += (int64_t)turns * DEPTH;
        PUMICE_NO_UNROLL
        for (uint32_t within = 0; within < DEPTH && k > 0; within++) {
            struct quads quads = read_quads(p, within);
            multiply_quads(p, &quads);
        }
        lds_barrier();
        if (k >= depths.all)
            return;
        deposit(&p->a, &targets[0]);
        deposit(&p->b, &targets[1]);
        lds_barrier();
    }
}

/* ---- The epilogue ----
 * Each thread stages one of its rows at a time in the LDS, where the columns come back in order. */

typedef PUMICE_IN_SHARED real (*stage)[TILE_N + 4];

PUMICE_INLINE void stage_row(PUMICE_IN_SHARED real *row, const real squares[ACROSS][4][4],
                             uint32_t r)
{
    PUMICE_UNROLL
    for (uint32_t i = 0; i < ACROSS * 4; i++) {
        uint32_t j = i / 4, c = i % 4;
        row[line_at(column_place(0)) + line_at(4 * THREAD_COLUMNS * j + c)] = squares[j][r ^ c][c];
    }
}

PUMICE_INLINE void finish(const struct job *job, const struct product *p)
{
    enum { QUADS = TILE_N / 4 };
    stage rows = (stage)p->a.slice;
    PUMICE_NO_UNROLL
    for (uint32_t turn = 0; turn < 4 * DOWN; turn++) {
        PUMICE_UNROLL
        for (uint32_t i = 0; i < 4 * DOWN; i++) { /* registers have no index */
            if (i == turn)
                stage_row(rows[row_place(0) / 4], p->squares[i / 4], i % 4);
            wave_barrier();
        }
        lds_barrier();
        PUMICE_NO_UNROLL
        for (uint32_t i = pinned_thread(); i < THREAD_ROWS * QUADS; i += PUMICE_BLOCK_THREADS) {
            uint32_t row = i / QUADS, column = i % QUADS * 4;
            uint32_t place = 4 * (turn / 4 * THREAD_ROWS + row) + turn % 4;
            finish_quad(&job->args, job->top + line_at(place), job->left + column,
                        *(PUMICE_IN_SHARED real4 *)&rows[row][column]);
        }
        lds_barrier();
    }
}

PUMICE_KERNEL(gemm, gemm_work, work)
{
    PUMICE_SHARED char lds[SLICE_BYTES(TILE_M) + SLICE_BYTES(TILE_N)];
    _Static_assert(THREAD_ROWS * sizeof *(stage)0 <= sizeof lds, "the stage replaces the slices");
    struct job job;
    if (!find_job(work, TILE_M, TILE_N, &job))
        return;
    const gemm_args *args = &job.args;
    struct product product = {
        {lds, TILE_M, TILE_M / 32 * SET_LOADS, PUMICE_BLOCK_THREADS},
        {lds + SLICE_BYTES(TILE_M), TILE_N, MOST_LOADS, PUMICE_BLOCK_THREADS},
    };
    start_reading(&product.a, args->a, job.top, args->m);
    start_reading(&product.b, args->b, job.left, args->n);
    multiply(&product, args->k);
    finish(&job, &product);
}
