/* Elementwise products, sums and copies of tensors on the CPU, worked out in the type `real`, which
 * the including file defines. The vectors run along the first axis of the results, or else of the
 * terms. */
#include "kernels/contract/args.h"
#include "kernels/gemm/cpu/vectors.h"

enum { RUN_VECTORS = 2048 / VECTOR_BYTES, LONGEST_RUN = RUN_VECTORS * WIDTH };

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

SIMD_INLINE int some_of(int64_t left)
{
    return left < WIDTH ? (int)left : 0;
}

/* ---- Runs of a tensor's elements, along an axis ---- */

struct run {
    char *first;
    pumice_type type;
    int64_t step, count;
};

SIMD_INLINE struct run run_of(const sweep_args *args, enum tensor tensor, struct place place,
                              int axis, int64_t count)
{
    pumice_type type = args->types[tensor];
    int64_t bytes = sizeof(real) == sizeof(double) ? (int64_t)sizeof(double) : float_bytes(type);
    return (struct run){(char *)args->data[tensor] + place.offsets[tensor] * bytes, type,
                        args->axes[axis].steps[tensor], count};
}

SIMD_INLINE bool is_real(pumice_type type)
{
    return sizeof(real) == sizeof(double) || type == PUMICE_F32;
}

SIMD_INLINE void gather_of(struct run run, pumice_type type, vector *room)
{
    int64_t at = 0;
    if (run.step == 0) {
        vector all = widened_at(run.first, type, 0) - (vector){0};
        for (; at < run.count; at += WIDTH)
            *room++ = all;
        return;
    }
    for (; run.step == 1 && at + WIDTH <= run.count; at += WIDTH)
        room[at / WIDTH] = load_widened(run.first, type, at, 0);
    for (; at < run.count; at++)
        ((real *)room)[at] = widened_at(run.first, type, at * run.step);
}

static void gather(const struct run *run, vector *room)
{
    if (sizeof(real) == sizeof(double))
        gather_of(*run, PUMICE_F64, room);
    else
        DISPATCH_FLOAT_TYPE(run->type, type, gather_of(*run, type, room));
}

/* The run as neighbouring reals: where it lies if it is that already, and else in `room`. */
SIMD_INLINE real *reals_of(struct run run, vector *room)
{
    if (run.step == 1 && is_real(run.type))
        return (real *)run.first;
    gather(&run, room);
    return (real *)room;
}

SIMD_INLINE void scatter_halves(struct run run, pumice_type type, const vector *values)
{
    for (int64_t at = 0; at < run.count; at += WIDTH) {
        uint16_t halves[LANES], *to = (uint16_t *)run.first + at * run.step;
        bool whole = run.step == 1 && at + WIDTH <= run.count;
        store_floats(whole ? to : halves, type, (floats)values[at / WIDTH]);
        for (int i = 0; !whole && i < WIDTH && at + i < run.count; i++)
            to[i * run.step] = halves[i];
    }
}

static void scatter(const struct run *run, const vector *values)
{
    if (is_real(run->type))
        for (int64_t at = 0; at < run->count; at++)
            ((real *)run->first)[at * run->step] = ((const real *)values)[at];
    else if (run->type == PUMICE_F16)
        scatter_halves(*run, PUMICE_F16, values);
    else
        scatter_halves(*run, PUMICE_BF16, values);
}

/* ---- Arithmetic ---- */

/* Room for a run of each tensor, in the first-level cache. */
struct rooms {
    vector a[RUN_VECTORS], b[RUN_VECTORS], sums[RUN_VECTORS], old[RUN_VECTORS];
};

struct factors {
    const real *a, *b; /* `b` may be NULL */
};

SIMD_INLINE struct factors factors_of(const sweep_args *args, struct place place, int axis,
                                      int64_t count, struct rooms *rooms)
{
    return (struct factors){
        reals_of(run_of(args, OF_A, place, axis, count), rooms->a),
        args->data[OF_B] ? reals_of(run_of(args, OF_B, place, axis, count), rooms->b) : NULL};
}

SIMD_INLINE vector products_at(struct factors factors, int64_t at, int some)
{
    vector a = load_vector(factors.a + at, some);
    return factors.b ? a * load_vector(factors.b + at, some) : a;
}

/* C = alpha (the factors' products) + beta C. */
SIMD_INLINE void finish(const sweep_args *args, struct run c, struct factors factors,
                        struct rooms *rooms)
{
    real alpha = (real)args->alpha, beta = (real)args->beta;
    bool in_place = c.step == 1 && is_real(c.type);
    real *to = in_place ? (real *)c.first : (real *)rooms->sums;
    int64_t at = 0;
    for (; beta == 0 && at + WIDTH <= c.count; at += WIDTH)
        store_vector(to + at, 0, products_at(factors, at, 0) * alpha);
    const real *old = beta != 0 ? reals_of(c, rooms->old) : NULL;
    for (; at < c.count; at += WIDTH) {
        int some = some_of(c.count - at);
        vector values = products_at(factors, at, some) * alpha;
        store_vector(to + at, some, old ? values + load_vector(old + at, some) * beta : values);
    }
    if (!in_place)
        scatter(&c, rooms->sums);
}

struct terms {
    uint32_t first, end;
};

/* A run of results, to all of which each term is added in turn. */
static void sum_across(const sweep_args *args, struct place result, struct terms terms,
                       struct rooms *rooms)
{
    int axis = args->results.first;
    int64_t count = result.run;
    struct factors factors = {(real *)rooms->sums};
    if (args->terms.count == 1) {
        factors = factors_of(args, result, axis, count, rooms);
    } else {
        memset(rooms->sums, 0, (size_t)((count + WIDTH - 1) / WIDTH) * sizeof(vector));
        for (uint32_t term = terms.first; term < terms.end; term++) {
            struct place place = locate(args, args->terms, result, term, terms.end);
            struct factors own = factors_of(args, place, axis, count, rooms);
            vector *sum = rooms->sums;
            int64_t at = 0;
            for (; at + WIDTH <= count; at += WIDTH)
                *sum++ += products_at(own, at, 0);
            if (at < count)
                *sum += products_at(own, at, some_of(count - at));
        }
    }
    finish(args, run_of(args, OF_C, result, axis, count), factors, rooms);
}

/* One result. Its sum is taken a run at a time, which keeps the rounding errors of a long one
 * small. */
static void sum_along(const sweep_args *args, struct place result, struct terms terms,
                      struct rooms *rooms)
{
    vector total = {0};
    for (uint32_t term = terms.first; term < terms.end;) {
        struct place place = locate(args, args->terms, result, term, terms.end);
        int64_t count = place.run < LONGEST_RUN ? place.run : LONGEST_RUN, at = 0;
        struct factors factors = factors_of(args, place, args->terms.first, count, rooms);
        vector even = {0}, odd = {0};
        for (; at + WIDTH + WIDTH <= count; at += WIDTH + WIDTH) {
            even += products_at(factors, at, 0);
            odd += products_at(factors, at + WIDTH, 0);
        }
        for (; at < count; at += WIDTH)
            even += products_at(factors, at, some_of(count - at));
        total += even + odd;
        term += (uint32_t)count;
    }
    real sum = sum_of(total);
    struct run c = run_of(args, OF_C, result, 0, 1);
    c.step = 1;
    finish(args, c, (struct factors){&sum}, rooms);
}

/* ---- Plain products, whose rows may be too short to pay for finding each one ---- */

static bool is_plain_product(const sweep_args *args)
{
    return args->terms.count == 1 && args->beta == 0 && args->results.end > 1 &&
           args->axes[0].steps[OF_C] == 1 && is_real(args->types[OF_A]) &&
           is_real(args->types[OF_C]) && (!args->data[OF_B] || is_real(args->types[OF_B]));
}

SIMD_INLINE vector load_strided(const real *row, int64_t step, int64_t at, int some)
{
    if (step == 1)
        return load_vector(row + at, some);
    vector values = *row - (vector){0};
    if (step == 0)
        return values;
    SIMD_UNROLL
    for (int i = 0; i < WIDTH; i++)
        values[i] = row[(at + (!some || i < some ? i : 0)) * step];
    return values;
}

/* Multiplies `rows` runs that follow one another along the second axis. */
static void multiply_rows(const sweep_args *args, struct place place, int64_t rows)
{
    static const real one = 1;
    const int64_t *along = args->axes[0].steps, *down = args->axes[1].steps;
    const real *a = (const real *)args->data[OF_A] + place.offsets[OF_A];
    const real *b = args->data[OF_B] ? (const real *)args->data[OF_B] + place.offsets[OF_B] : &one;
    real *c = (real *)args->data[OF_C] + place.offsets[OF_C], alpha = (real)args->alpha;
    int64_t a_step = along[OF_A], b_step = along[OF_B], count = place.run;
    int64_t whole = count / WIDTH * WIDTH;
    for (int64_t row = 0; row < rows; row++) {
        const real *x = a + row * down[OF_A], *y = b + row * down[OF_B];
        real *to = c + row * down[OF_C];
        for (int64_t at = 0; at < whole; at += WIDTH)
            store_vector(to + at, 0,
                         load_strided(x, a_step, at, 0) * load_strided(y, b_step, at, 0) * alpha);
        int some = (int)(count - whole);
        if (some)
            store_vector(to + whole, some,
                         load_strided(x, a_step, whole, some) *
                             load_strided(y, b_step, whole, some) * alpha);
    }
}

static void multiply_plainly(const sweep_args *args, uint32_t number, uint32_t end)
{
    while (number < end) {
        struct place place = locate(args, args->results, (struct place){0}, number, end);
        uint32_t rows = 1, rest = number;
        if (place.run == args->axes[0].size) {
            coordinate_on(&args->axes[0], &rest);
            rows = args->axes[1].size - coordinate_on(&args->axes[1], &rest);
            if (rows * place.run > end - number)
                rows = (end - number) / place.run;
        }
        multiply_rows(args, place, rows);
        number += rows * place.run;
    }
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
    if (is_plain_product(args)) {
        multiply_plainly(args, number, end);
        return;
    }
    struct rooms rooms;
    while (number < end) {
        struct place result = locate(args, args->results, origin, number, end);
        result.run = args->along_terms ? 1 : result.run < LONGEST_RUN ? result.run : LONGEST_RUN;
        (args->along_terms ? sum_along : sum_across)(args, result, terms, &rooms);
        number += result.run;
    }
}
