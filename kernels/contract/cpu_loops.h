/* Elementwise products, sums and copies of tensors on the CPU, worked out in the type `real`, which
 * the including file defines. The vectors run along the first axis of the results, or else of the
 * terms. */
#include "kernels/contract/args.h"
#include "kernels/gemm/cpu/vectors.h"

enum { RUN_VECTORS = 4096 / VECTOR_BYTES, LONGEST_RUN = RUN_VECTORS * WIDTH };

/* A place in each tensor, and how many places follow it along the range's first axis. */
struct place {
    int64_t offsets[TENSORS];
    uint32_t run;
};

SIMD_INLINE struct place locate(const sweep_args *args, struct axis_range range, struct place place,
                                uint32_t number, uint32_t end)
{
    place.run = end - number;
    for (int i = range.first; i < range.end; i++) {
        const struct swept_axis *axis = &args->axes[i];
        uint32_t coordinate = coordinate_on(axis, &number);
        if (i == range.first && axis->size - coordinate < place.run)
            place.run = axis->size - coordinate;
        for (int tensor = 0; tensor < TENSORS; tensor++)
            place.offsets[tensor] += coordinate * axis->steps[tensor];
    }
    return place;
}

/* A tensor's elements along an axis. */
struct run {
    void *data;
    pumice_type type;
    int64_t first, step;
};

SIMD_INLINE struct run run_of(const sweep_args *args, enum tensor tensor, struct place place,
                              int axis)
{
    return (struct run){args->data[tensor], args->types[tensor], place.offsets[tensor],
                        args->axes[axis].steps[tensor]};
}

static __attribute__((noinline)) vector gather(const struct run *run, int64_t at, int some)
{
    vector values = {0};
    for (int i = 0; i < (some ? some : WIDTH); i++)
        values[i] = widened_at(run->data, run->type, run->first + (at + i) * run->step);
    return values;
}

SIMD_INLINE vector load_run(const struct run *run, int64_t at, int some)
{
    if (run->step == 1 && (sizeof(real) == sizeof(double) || run->type == PUMICE_F32))
        return load_vector((const real *)run->data + run->first + at, some);
    if (run->step == 1 && !some)
        return run->type == PUMICE_F16 ? load_widened(run->data, PUMICE_F16, run->first + at, 0)
                                       : load_widened(run->data, PUMICE_BF16, run->first + at, 0);
    if (run->step == 0 && !some)
        return widened_at(run->data, run->type, run->first) - (vector){0};
    return gather(run, at, some);
}

SIMD_INLINE vector products_at(const struct run *a, const struct run *b, int64_t at, int some)
{
    return b->data ? load_run(a, at, some) * load_run(b, at, some) : load_run(a, at, some);
}

SIMD_INLINE void finish(const sweep_args *args, const struct run *c, int64_t at, int some,
                        vector values)
{
    values *= (real)args->alpha;
    if (args->beta != 0)
        values += load_run(c, at, some) * (real)args->beta;
    int count = some ? some : WIDTH;
    if (sizeof(real) == sizeof(double) || c->type == PUMICE_F32) {
        real *to = (real *)c->data + c->first + at * c->step;
        if (c->step == 1)
            store_vector(to, some, values);
        for (int i = 0; i < count && c->step != 1; i++)
            to[i * c->step] = values[i];
        return;
    }
    uint16_t halves[LANES], *to = (uint16_t *)c->data + c->first + at * c->step;
    bool whole = c->step == 1 && !some;
    if (c->type == PUMICE_F16)
        store_floats(whole ? to : halves, PUMICE_F16, (floats)values);
    else
        store_floats(whole ? to : halves, PUMICE_BF16, (floats)values);
    for (int i = 0; i < count && !whole; i++)
        to[i * c->step] = halves[i];
}

SIMD_INLINE int some_of(int64_t left)
{
    return left < WIDTH ? (int)left : 0;
}

struct terms {
    uint32_t first, end;
};

/* A run of results, whose sums wait in the first-level cache while each term is added to all. */
static void sum_across(const sweep_args *args, struct place result, struct terms terms)
{
    vector sums[RUN_VECTORS];
    int axis = args->results.first;
    struct run c = run_of(args, OF_C, result, axis);
    for (uint32_t term = terms.first; term < terms.end; term++) {
        struct place place = locate(args, args->terms, result, term, terms.end);
        struct run a = run_of(args, OF_A, place, axis), b = run_of(args, OF_B, place, axis);
        for (int64_t at = 0; at < result.run; at += WIDTH) {
            int some = some_of(result.run - at);
            vector values = products_at(&a, &b, at, some);
            if (term > terms.first)
                values += sums[at / WIDTH];
            if (term + 1 < terms.end)
                sums[at / WIDTH] = values;
            else
                finish(args, &c, at, some, values);
        }
    }
}

/* One result. Its sum is taken a run at a time, which keeps the rounding errors of a long one
 * small. */
static void sum_along(const sweep_args *args, struct place result, struct terms terms)
{
    int axis = args->terms.first;
    vector total = {0};
    for (uint32_t term = terms.first; term < terms.end;) {
        struct place place = locate(args, args->terms, result, term, terms.end);
        struct run a = run_of(args, OF_A, place, axis), b = run_of(args, OF_B, place, axis);
        int64_t count = place.run < LONGEST_RUN ? place.run : LONGEST_RUN, at = 0;
        vector even = {0}, odd = {0};
        for (; at + WIDTH + WIDTH <= count; at += WIDTH + WIDTH) {
            even += products_at(&a, &b, at, 0);
            odd += products_at(&a, &b, at + WIDTH, 0);
        }
        for (; at < count; at += WIDTH)
            even += products_at(&a, &b, at, some_of(count - at));
        total += even + odd;
        term += (uint32_t)count;
    }
    struct run c = run_of(args, OF_C, result, args->results.first);
    finish(args, &c, 0, 1, (vector){sum_of(total)});
}

static void sweep(const sweep_args *args, int64_t task)
{
    uint32_t split = (uint32_t)(task / args->blocks), share = task_results(args);
    struct terms terms = {split * args->split_terms, args->terms.count};
    if (terms.end - terms.first > args->split_terms)
        terms.end = terms.first + args->split_terms;
    struct place origin = {{[OF_C] = (int64_t)split * args->results.count}};
    uint32_t number = (uint32_t)(task % args->blocks) * share;
    uint32_t end = number + share < args->results.count ? number + share : args->results.count;
    while (number < end) {
        struct place result = locate(args, args->results, origin, number, end);
        result.run = args->along_terms ? 1 : result.run < LONGEST_RUN ? result.run : LONGEST_RUN;
        (args->along_terms ? sum_along : sum_across)(args, result, terms);
        number += result.run;
    }
}
