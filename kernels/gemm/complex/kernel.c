/* The steps of a complex product whose parts are of type TYPE: the copies before the real product,
 * the epilogue after it, and a direct kernel for products that would not repay those.
 *
 * The direct kernel reads its operands through the cache, with no tiles in shared memory. Threads
 * that share a sum add their parts in a fixed order, so a result repeats. */
#include "kernels/gemm/complex/args.h"
#include "kernels/nvidia/pdl.h"

typedef TYPE_STORAGE(TYPE) real;

#include "kernels/gemm/complex/steps.h"

_Static_assert(PUMICE_BLOCK_THREADS == COMPLEX_THREADS, "the host divides a block's work");

PUMICE_KERNEL(complex_copy, complex_copy_args, args)
{
    uint32_t element = (uint32_t)pumice_global_thread();
    uint32_t line = element / args->columns, layer = line / args->rows;
    pdl_begin();
    if (layer < args->layers)
        copy_element(args, TYPE, args->form, row_to_copy(args, TYPE, layer, line % args->rows),
                     copy_of_row(args, TYPE, line), element % args->columns);
}

PUMICE_KERNEL(complex_finish, complex_finish_args, args)
{
    const complex_work *work = &args->work;
    uint32_t element = (uint32_t)pumice_global_thread(), m = (uint32_t)work->m;
    uint32_t line = element / (uint32_t)work->n, column = element % (uint32_t)work->n;
    uint32_t item = line / m, row = line % m;
    pdl_begin();
    if (item >= work->count)
        return;
    struct complex_epilogue epilogue = epilogue_for(work, TYPE, item);
    finish_element(work, TYPE, &epilogue, row, column, sum_at(args, TYPE, item, row, column));
}

enum { MOST_TOGETHER = TYPE == PUMICE_F32 ? 8 : 4 };

struct strip {
    uint32_t item, top, column;
};

typedef const PUMICE_IN_GLOBAL char *address;
typedef real pair __attribute__((ext_vector_type(2)));

PUMICE_INLINE struct number load(address from, const bool aligned)
{
    const PUMICE_IN_GLOBAL real *parts = (const PUMICE_IN_GLOBAL real *)from;
    pair both = aligned ? *(const PUMICE_IN_GLOBAL pair *)from : (pair){parts[0], parts[1]};
    return (struct number){both.x, both.y};
}

/* A thread's way along k, in bytes. */
struct reader {
    address a[DIRECT_ROWS], b;
    int64_t a_step, b_step;
    int64_t terms;
};

/* It takes every 2^bits th term, from the `first`. Rows past the end of A repeat its last. */
PUMICE_INLINE struct reader reader_for(const complex_work *work, struct strip strip, const int rows,
                                       int64_t first, uint32_t bits)
{
    const int64_t bytes = sizeof(pair);
    address a = (address)matrix_of(&work->a, TYPE, work->indirect, strip.item);
    address b = (address)matrix_of(&work->b, TYPE, work->indirect, strip.item);
    struct reader reader = {
        .b = b + (strip.column * line_step(&work->b) + first * k_step(&work->b)) * bytes,
        .a_step = k_step(&work->a) * bytes << bits,
        .b_step = k_step(&work->b) * bytes << bits,
        .terms = ((work->k - 1 - first) >> bits) + 1};
    PUMICE_UNROLL
    for (int i = 0; i < rows; i++) {
        int64_t row = strip.top + i < work->m ? strip.top + i : work->m - 1;
        reader.a[i] = a + (row * line_step(&work->a) + first * k_step(&work->a)) * bytes;
    }
    return reader;
}

/* The time goes in waiting for loads, so those of `together` terms start before any is used. */
PUMICE_INLINE void add_terms(struct reader *reader, const int rows, const int together,
                             const bool aligned, struct part_sums *sums)
{
    PUMICE_NO_UNROLL
    for (; reader->terms >= together; reader->terms -= together) {
        struct number of_a[MOST_TOGETHER][DIRECT_ROWS], of_b[MOST_TOGETHER];
        PUMICE_UNROLL
        for (int turn = 0; turn < together; turn++, reader->b += reader->b_step) {
            of_b[turn] = load(reader->b, aligned);
            PUMICE_UNROLL
            for (int i = 0; i < rows; reader->a[i++] += reader->a_step)
                of_a[turn][i] = load(reader->a[i], aligned);
        }
        PUMICE_UNROLL
        for (int i = 0; i < together * rows; i++)
            add_product(&sums[i % rows], of_a[i / rows][i % rows], of_b[i / rows]);
    }
}

PUMICE_INLINE void add_products(struct reader reader, const int rows, struct part_sums *sums)
{
    if (((uintptr_t)reader.a[0] | (uintptr_t)reader.b) % sizeof(pair) == 0) {
        if (rows == 1)
            add_terms(&reader, rows, MOST_TOGETHER, true, sums);
        add_terms(&reader, rows, 2, true, sums);
    }
    add_terms(&reader, rows, 1, false, sums);
}

/* Leaves the total in the first sharer. The next one is `apart` threads on. */
PUMICE_INLINE struct number add_shares(PUMICE_IN_SHARED struct number *shares, struct number sum,
                                       uint32_t sharer, uint32_t sharers, uint32_t apart)
{
    for (uint32_t half = sharers / 2; half > 0; half /= 2) {
        if (sharer >= half && sharer < 2 * half)
            shares[pumice_thread()].re = sum.re, shares[pumice_thread()].im = sum.im;
        pumice_barrier();
        if (sharer < half) {
            uint32_t other = (uint32_t)pumice_thread() + half * apart;
            sum.re += shares[other].re, sum.im += shares[other].im;
        }
    }
    return sum;
}

PUMICE_INLINE void multiply_directly(const complex_direct_args *args, const int rows,
                                     PUMICE_IN_SHARED struct number *shares)
{
    const complex_work *work = &args->work;
    uint32_t thread = (uint32_t)pumice_thread(), sharers = 1U << args->sharer_bits;
    uint32_t width = COMPLEX_THREADS >> args->sharer_bits;
    uint32_t sharer =
        args->along_k ? thread & (sharers - 1) : (thread << args->sharer_bits) / COMPLEX_THREADS;
    uint32_t index = (uint32_t)pumice_block() * width +
                     (args->along_k ? thread >> args->sharer_bits : thread & (width - 1));
    uint32_t line = index / (uint32_t)work->n;
    struct strip strip = {line / args->strips_down, line % args->strips_down * rows,
                          index % (uint32_t)work->n};
    bool exists = index < args->strips;

    pdl_begin();
    struct part_sums sums[DIRECT_ROWS] = {0};
    if (exists && work->k)
        add_products(reader_for(work, strip, rows, sharer, args->sharer_bits), rows, sums);
    struct number totals[DIRECT_ROWS];
    PUMICE_UNROLL
    for (int i = 0; i < rows; i++)
        totals[i] = add_shares(shares + (int64_t)i * COMPLEX_THREADS, put_together(work, sums[i]),
                               sharer, sharers, args->along_k ? 1 : width);
    if (!exists || sharer > 0)
        return;
    struct complex_epilogue epilogue = epilogue_for(work, TYPE, strip.item);
    PUMICE_UNROLL
    for (int i = 0; i < rows; i++)
        if (strip.top + i < work->m)
            finish_element(work, TYPE, &epilogue, strip.top + i, strip.column, totals[i]);
}

PUMICE_KERNEL(complex_dots, complex_direct_args, args)
{
    PUMICE_SHARED struct number shares[COMPLEX_THREADS];
    multiply_directly(args, 1, shares);
}

PUMICE_KERNEL(complex_strips, complex_direct_args, args)
{
    PUMICE_SHARED struct number shares[DIRECT_ROWS * COMPLEX_THREADS];
    multiply_directly(args, DIRECT_ROWS, shares);
}
