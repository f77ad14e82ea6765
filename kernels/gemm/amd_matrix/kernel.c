/* GEMM on AMD's matrix cores, MFMA on CDNA and WMMA on RDNA3 and RDNA4, for operands of type TYPE.
 *
 * A block owns a tile of C, and each wave a rectangle of it, as blocks of 16 x 16 sums. While the
 * waves multiply the slices of A and B that are in the LDS, the next two are on their way to
 * registers (slices.h). Vector instructions take issue slots from the matrix cores, so the steady
 * loop works out no addresses and tests no bounds: a scalar base advances, and the slices at the
 * end of k are left to an outer loop.
 *
 * Two modules serve all the products with an operand of 8 bits, and learn the types at run time.
 * One has the chip's instructions for int8 and fp8. The other widens codes to halves on their way
 * to the LDS, for the formats that the chip lacks and for 8-bit weights beside halves.
 *
 * Every tile and layout adds the terms of a sum in the same order. */
#include "kernels/gemm/amd_matrix/scales.h"
#include "kernels/gemm/amd_matrix/store.h"

/* A thread's part in the product. */
struct product {
    struct reader a, b;
    int form;    /* of its matrix instruction */
    bool scaled; /* along k, so that it has totals */
    block_sums sums[DOWN][ACROSS], totals[DOWN][ACROSS];
    struct factors factors;
};

/* ---- Multiplying ---- */

struct fragments {
    struct fragment a[DOWN], b[ACROSS];
};

enum { LANE_CHUNKS = STEPS * FRAGMENT_CHUNKS };

/* Where a lane reads its first line of a slice, for each of the line's chunks that it needs. */
struct sources {
    uint32_t at[LANE_CHUNKS];
};

PUMICE_INLINE struct sources find_sources(uint32_t first_line, uint32_t thread)
{
    uint32_t first = in_slice(first_line + thread % 16, thread / 16 % SHARING_GROUPS * 16);
    struct sources sources;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < LANE_CHUNKS; i++)
        sources.at[i] = opaque(first ^ 16 * SHARING_GROUPS * i);
    return sources;
}

/* Sixteen lines further on, the swizzle has swapped the halves of a line. */
PUMICE_INLINE struct fragment read_fragment(slice lines, const struct sources *sources,
                                            uint32_t block, uint32_t step)
{
    uint32_t first = step * FRAGMENT_CHUNKS, swap = block % 2 * LANE_CHUNKS / 2;
    struct fragment fragment;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < FRAGMENT_CHUNKS; i++)
        fragment.chunks[i] =
            *(PUMICE_IN_SHARED pumice_u32x4 *)(lines + sources->at[(first + i) ^ swap] +
                                               16 * block * LINE_BYTES);
    return fragment;
}

/* Reads what the wave's rows of blocks from `first` to `end` need. The first brings B's too. */
PUMICE_INLINE void read_rows(const struct product *p, const struct sources sources[2],
                             uint32_t step, uint32_t first, uint32_t end,
                             struct fragments *fragments)
{
    PUMICE_UNROLL
    for (uint32_t j = 0; j < ACROSS; j++)
        if (first == 0 && end > 0)
            fragments->b[j] = read_fragment(p->b.slice, &sources[1], j, step);
    PUMICE_UNROLL
    for (uint32_t i = 0; i < DOWN; i++)
        if (i >= first && i < end)
            fragments->a[i] = read_fragment(p->a.slice, &sources[0], i, step);
}

/* A step's matrix instructions are numbered row by row. This issues those from `first` to `end`. */
PUMICE_INLINE void issue(struct product *p, int form, const struct fragments *fragments, int first,
                         int end)
{
    PUMICE_UNROLL
    for (int n = first; n < end; n++) {
        int i = n / ROW_PRODUCTS, part = n / ACROSS % PARTS, j = n % ACROSS;
        p->sums[i][j] =
            multiply_part(form, &fragments->a[i], &fragments->b[j], part, p->sums[i][j]);
    }
}

/* ---- The steady loop ----
 * The LDS has room for one slice, and the matrix cores should not idle while it is refilled. So a
 * large tile reads the last step's fragments early, and keeps three runs of that step's products
 * to cover its waits:
 *
 *     FIRST_RUN            REFILL_RUN                LAST_RUN                   STEP_PRODUCTS
 *     | those reads arrive | the LDS is refilled     | the next slice's arrive  |
 *                       barrier                   barrier
 *
 * RDNA3's fragments are twice the size, and it can hold fewer. */

enum {
    ROOM_FOR_ROWS = FRAGMENT_CHUNKS == 1 ? DOWN * 3 / 4 : 1,
    HELD_ROWS = IS_LARGE ? ROOM_FOR_ROWS : 0, /* of blocks, left for after the first barrier */
    LATE_ROWS = HELD_ROWS > 1,                /* and after the second */
    REFILL_RUN = (DOWN - HELD_ROWS) * ROW_PRODUCTS,
    FIRST_RUN = REFILL_RUN - IS_LARGE * ROW_PRODUCTS,
    LAST_RUN = (DOWN - LATE_ROWS) * ROW_PRODUCTS,
    SHARES = IS_LARGE ? 4 : 1, /* of an operand's stores */
    TURNS = SHARES + 1,        /* for an operand: those, and its loads */
};

/* The products that follow a turn of the refill. */
PUMICE_INLINE void issue_turn(struct product *p, int form, const struct fragments *fragments,
                              int turn)
{
    enum { COUNT = LAST_RUN - REFILL_RUN };
    schedule_fence();
    issue(p, form, fragments, REFILL_RUN + COUNT * turn / (2 * TURNS),
          REFILL_RUN + COUNT * (turn + 1) / (2 * TURNS));
    schedule_fence();
}

PUMICE_INLINE void refill(struct product *p, int form, const struct fragments *fragments, bool of_b,
                          bool k_major, const struct targets *targets)
{
    struct reader *reader = of_b ? &p->b : &p->a;
    PUMICE_UNROLL
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn < SHARES)
            deposit(reader, k_major, targets, (uint32_t)turn, SHARES);
        else
            fetch_whole(reader);
        issue_turn(p, form, fragments, of_b * TURNS + turn);
    }
}

/* Multiplies `count` slices, replaces each by the fetched one, and fetches a whole one after it. */
PUMICE_INLINE void run_steadily(struct product *p, int form, bool a_k_major, bool b_k_major,
                                int count)
{
    if (count <= 0)
        return;
    uint32_t thread = pinned_thread();
    struct sources sources[2] = {find_sources(wave_row(thread), thread),
                                 find_sources(wave_column(thread), thread)};
    struct targets targets[2] = {find_targets(&p->a, a_k_major, thread),
                                 find_targets(&p->b, b_k_major, thread)};
    struct fragments fragments, next;
    read_rows(p, sources, 0, 0, LATE_ROWS, &next);
    PUMICE_NO_UNROLL
    do {
        fragments = next;
        PUMICE_UNROLL
        for (uint32_t step = 0; step < STEPS; step++) {
            read_rows(p, sources, step, step == 0 ? LATE_ROWS : 0, DOWN, &fragments);
            issue(p, form, &fragments, 0, step < STEPS - 1 ? STEP_PRODUCTS : FIRST_RUN);
        }
        schedule_fence();
        issue(p, form, &fragments, FIRST_RUN, REFILL_RUN);
        fenced_barrier();
        refill(p, form, &fragments, false, a_k_major, &targets[0]);
        refill(p, form, &fragments, true, b_k_major, &targets[1]);
        fenced_barrier();
        read_rows(p, sources, 0, 0, LATE_ROWS, &next);
        schedule_fence();
        issue(p, form, &fragments, LAST_RUN, STEP_PRODUCTS);
        count = pinned_scalar(count - 1);
    } while (count > 0);
    /* These were zeros before too, but now they need no registers during the loop. */
    __builtin_memset(p->totals, 0, sizeof p->totals);
    p->factors = (struct factors){0};
}

#define RUN_IF_CHOSEN(first, second, ...)                                              \
    if (IS_USED(PUMICE_##first)) {                                                     \
        int form = FORM(PUMICE_##first, PUMICE_##second);                              \
        run_steadily(p, form, true, true, pinned_scalar(form == p->form ? count : 0)); \
    }

/* Of the products with an operand of 8 bits, only linear layers get a steady loop. */
PUMICE_INLINE bool has_steady_loop(const struct product *p)
{
    return !EIGHT_BIT || (IS_LARGE && p->a.k_major && p->b.k_major && !p->scaled);
}

/* The loops stand in a row, and all but one are skipped. As the arms of a choice they would each
 * get a copy of the sums. */
PUMICE_INLINE void run_in_layout(struct product *p, int count)
{
    if (EIGHT_BIT) {
        if (IS_LARGE) {
            INSTRUCTIONS(RUN_IF_CHOSEN)
        }
        return;
    }
    if (!IS_LARGE) {
        run_steadily(p, p->form, p->a.k_major, p->b.k_major, count);
        return;
    }
    PUMICE_UNROLL
    for (int layout = 0; layout < 4; layout++) {
        bool a_k_major = layout / 2, b_k_major = layout % 2;
        bool chosen = a_k_major == p->a.k_major && b_k_major == p->b.k_major;
        run_steadily(p, p->form, a_k_major, b_k_major, pinned_scalar(chosen ? count : 0));
    }
}

/* ---- The slices at the two ends of k, or all if there is no steady loop ---- */

PUMICE_INLINE void multiply_in_form(struct product *p, int form)
{
    if (EIGHT_BIT && form != pinned_scalar(p->form))
        return;
    uint32_t thread = pinned_thread();
    struct sources sources[2] = {find_sources(wave_row(thread), thread),
                                 find_sources(wave_column(thread), thread)};
    PUMICE_UNROLL
    for (uint32_t step = 0; step < STEPS; step++) {
        struct fragments fragments;
        read_rows(p, sources, step, 0, DOWN, &fragments);
        issue(p, form, &fragments, 0, STEP_PRODUCTS);
        schedule_fence();
    }
}

#define MULTIPLY_IF_CHOSEN(first, second, ...) \
    if (IS_USED(PUMICE_##first))               \
        multiply_in_form(p, FORM(PUMICE_##first, PUMICE_##second));

/* Multiplies the slices in the LDS. `ends_block` says that they are the last with these factors. */
PUMICE_INLINE void multiply_slice(struct product *p, bool ends_block)
{
    uint32_t first = first_of_wave();
    if (wave_row(first) >= p->a.lines || wave_column(first) >= p->b.lines)
        return;
    INSTRUCTIONS(MULTIPLY_IF_CHOSEN)
    if (ends_block)
        close_block(p->totals, p->sums, &p->factors,
                    !WIDENS && p->form == FORM(PUMICE_I8, PUMICE_I8));
}

PUMICE_INLINE void deposit_slice(const struct reader *reader)
{
    struct targets targets = find_targets(reader, reader->k_major, pinned_thread());
    deposit(reader, reader->k_major, &targets, 0, 1);
}

PUMICE_INLINE void await_loads(const struct product *p)
{
    FOR_EACH (i, DOWN)
        AWAIT(p->factors.of_rows[i]);
    AWAIT(p->factors.of_column);
    FOR_EACH (i, 2 * MOST_LOADS) {
        const struct reader *reader = i < MOST_LOADS ? &p->a : &p->b;
        if (WIDENS) {
            AWAIT(reader->halves[i % MOST_LOADS][0]);
            AWAIT(reader->halves[i % MOST_LOADS][1]);
        } else {
            AWAIT(reader->chunks[i % MOST_LOADS]);
        }
    }
}

/* Each turn fetches the slice at `k`, and multiplies the one before it. With 8-bit operands this is
 * the main loop, and a partial fetch comes last, so that no product waits for a whole one. */
PUMICE_INLINE void multiply(struct product *p, const struct job *job)
{
    struct depths depths = depths_of(&p->a, &p->b, job->args.k);
    PUMICE_NO_UNROLL
    for (int64_t k = 0;; k += DEPTH) {
        FOR_EACH (i, WIDENS * 2 * MOST_LOADS)
            forget(&p->a.halves[i / 2][i % 2]), forget(&p->b.halves[i / 2][i % 2]);
        bool ends_block = p->scaled && k > 0 && (k % SCALE_BLOCK == 0 || k >= depths.all);
        if (ends_block)
            p->factors = load_factors(job, k - DEPTH);
        if (EIGHT_BIT)
            fetch_if_whole(&p->a, &p->b, depths, k);
        else
            fetch_any(&p->a, &p->b, depths, k);
        int turns = has_steady_loop(p) ? steady_turns(depths, k) : 0;
        run_in_layout(p, turns);
        k += (int64_t)turns * DEPTH;
        if (k > 0)
            multiply_slice(p, ends_block);
        if (EIGHT_BIT) {
            fetch_if_partial(&p->a, &p->b, depths, k);
            await_loads(p);
        }
        widen_chunks(&p->a, p->form == FORM(PUMICE_BF16, PUMICE_BF16));
        widen_chunks(&p->b, p->form == FORM(PUMICE_BF16, PUMICE_BF16));
        lds_barrier();
        if (k >= depths.all)
            return;
        deposit_slice(&p->a);
        deposit_slice(&p->b);
        lds_barrier();
    }
}

/* With its scales and totals, a product has no vector registers to spare for its job. */
PUMICE_INLINE void make_scalar(struct job *job)
{
    uint32_t words[sizeof *job / 4];
    __builtin_memcpy(words, job, sizeof words);
    FOR_EACH (i, (int)sizeof words / 4)
        words[i] = (uint32_t)as_scalar(pinned(words[i]));
    __builtin_memcpy(job, words, sizeof words);
}

PUMICE_KERNEL(gemm, amd_gemm_args, launch)
{
    PUMICE_SHARED __attribute__((aligned(LINE_BYTES))) char lds[LDS_BYTES];
    const gemm_work *work = &launch->work;
    uint32_t blocks = work->tiles * work->splits;
    if (pumice_block() >= blocks)
        return;
    struct job job;
    if (!job_of_block(work,
                      chiplet_order((uint32_t)pumice_block(), blocks, (uint32_t)launch->chiplets),
                      TILE_M, TILE_N, &job))
        return;
    if (EIGHT_BIT)
        make_scalar(&job);
    const gemm_args *args = &job.args;
    struct product product = {reader_into(lds, A_LINES, true),
                              reader_into(lds + A_LINES * LINE_BYTES, TILE_N, false), form_of(args),
                              has_block_scales(args)};
    start_reading(&product.a, args->a, job.top, args->m);
    start_reading(&product.b, args->b, job.left, args->n);
    multiply(&product, &job);
    if (product.scaled)
        __builtin_memcpy(product.sums, product.totals, sizeof product.sums);
    finish(&job, product.sums, lds);
}
