/* Elementwise products, sums and copies of tensors on the CPU, worked out in the type `real`, which
 * the including file defines. The vectors run along the first axis of the results, or else of the
 * terms. */
#include "kernels/contract/args.h"
#include "kernels/gemm/cpu/vectors.h"

enum { RUN_VECTORS = 2048 / VECTOR_BYTES, LONGEST_RUN = RUN_VECTORS * WIDTH, ROWS_AT_ONCE = 4 };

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

/* ---- Reals that are used where they lie ----
 *
 * A short row takes less time than finding it by divisions and staging it. So these loops step from
 * one row to the next. */

static bool has_real_operands(const sweep_args *args)
{
    return is_real(args->types[OF_A]) && (!args->data[OF_B] || is_real(args->types[OF_B]));
}

/* Without B, whose steps are then 0, that is a 1. */
SIMD_INLINE struct factors factors_at(const sweep_args *args, struct place place)
{
    static const real one = 1;
    return (struct factors){(const real *)args->data[OF_A] + place.offsets[OF_A],
                            args->data[OF_B] ? (const real *)args->data[OF_B] + place.offsets[OF_B]
                                             : &one};
}

SIMD_INLINE struct factors stepped(struct factors factors, const int64_t *steps, int64_t by)
{
    return (struct factors){factors.a + by * steps[OF_A], factors.b + by * steps[OF_B]};
}

/* How many runs like the one at `number` follow one another along the range's second axis. */
SIMD_INLINE uint32_t rows_from(const sweep_args *args, struct axis_range range, uint32_t run,
                               uint32_t number, uint32_t end)
{
    const struct swept_axis *axes = &args->axes[range.first];
    if (range.end - range.first < 2 || run != axes[0].size)
        return 1;
    uint32_t left = end - number;
    coordinate_on(&axes[0], &number);
    uint32_t rows = axes[1].size - coordinate_on(&axes[1], &number);
    return rows * run <= left ? rows : left / run;
}

static bool is_plain_product(const sweep_args *args)
{
    return args->terms.count == 1 && args->beta == 0 && args->results.end > 1 &&
           args->axes[0].steps[OF_C] == 1 && is_real(args->types[OF_C]) && has_real_operands(args);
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

SIMD_INLINE vector strided_products(struct factors row, const int64_t *steps, int64_t at, int some)
{
    return load_strided(row.a, steps[OF_A], at, some) * load_strided(row.b, steps[OF_B], at, some);
}

static void multiply_rows(const sweep_args *args, struct place place, int64_t rows)
{
    const int64_t along[] = {args->axes[0].steps[OF_A], args->axes[0].steps[OF_B]};
    const int64_t *down = args->axes[1].steps;
    struct factors first = factors_at(args, place);
    real *c = (real *)args->data[OF_C] + place.offsets[OF_C], alpha = (real)args->alpha;
    int some = (int)(place.run % WIDTH);
    int64_t whole = (int64_t)place.run - some;
    for (int64_t i = 0; i < rows; i++) {
        struct factors row = stepped(first, down, i);
        real *to = c + i * down[OF_C];
        for (int64_t at = 0; at < whole; at += WIDTH)
            store_vector(to + at, 0, strided_products(row, along, at, 0) * alpha);
        if (some)
            store_vector(to + whole, some, strided_products(row, along, whole, some) * alpha);
    }
}

static void multiply_plainly(const sweep_args *args, uint32_t number, uint32_t end)
{
    while (number < end) {
        struct place place = locate(args, args->results, (struct place){0}, number, end);
        uint32_t rows = rows_from(args, args->results, place.run, number, end);
        multiply_rows(args, place, rows);
        number += rows * place.run;
    }
}

/* Along the vectors' axis, A's elements are neighbours. So are B's, unless they are all one, or
 * can be gathered once for a run of terms. */
static bool is_plain_sum(const sweep_args *args)
{
    if (args->terms.count == 1 || !has_real_operands(args))
        return false;
    const struct swept_axis *terms = &args->axes[args->terms.first];
    const int64_t *steps = args->along_terms ? terms->steps : args->axes[0].steps;
    return steps[OF_A] == 1 && (steps[OF_B] == 0 || steps[OF_B] == 1 || !terms->steps[OF_B]) &&
           (!args->along_terms || terms->size <= LONGEST_RUN);
}

/* Lanes past `some` are zero, even beside an infinite factor. */
SIMD_INLINE vector plain_products(struct factors row, bool b_varies, int64_t at, int some)
{
    vector all = *row.b - (vector){0};
    vector b = b_varies ? load_vector(row.b + at, some) : load_vector((const real *)&all, some);
    return load_vector(row.a + at, some) * b;
}

SIMD_INLINE vector row_total(struct factors row, bool b_varies, int64_t count)
{
    vector even = {0}, odd = {0};
    int64_t at = 0;
    for (; at + WIDTH + WIDTH <= count; at += WIDTH + WIDTH) {
        even += plain_products(row, b_varies, at, 0);
        odd += plain_products(row, b_varies, at + WIDTH, 0);
    }
    if (at + WIDTH <= count)
        even += plain_products(row, b_varies, at, 0), at += WIDTH;
    if (at < count)
        odd += plain_products(row, b_varies, at, (int)(count - at));
    return even + odd;
}

/* Adds to each of a run of sums the terms in `rows` runs. */
static void add_along(const sweep_args *args, struct place place, int64_t rows, real *sums,
                      int64_t count)
{
    const struct swept_axis *terms = &args->axes[args->terms.first];
    struct factors first = factors_at(args, place);
    for (int64_t i = 0; i < count; i++) {
        struct factors own = stepped(first, args->axes[0].steps, i);
        vector total = row_total(own, terms[0].steps[OF_B], place.run);
        for (int64_t row = 1; row < rows; row++)
            total += row_total(stepped(own, terms[1].steps, row), terms[0].steps[OF_B], place.run);
        sums[i] += sum_of(total);
    }
}

/* `rows` is a constant. Several at once spare the sums' loads and stores. */
SIMD_INLINE void add_rows(struct factors first, const int64_t *down, int rows, bool b_varies,
                          vector *sums, int64_t count)
{
    struct factors own[ROWS_AT_ONCE];
    vector factors[ROWS_AT_ONCE];
    SIMD_UNROLL
    for (int i = 0; i < rows; i++) {
        own[i] = stepped(first, down, i);
        factors[i] = *own[i].b - (vector){0};
    }
    int64_t at = 0;
    for (; at + WIDTH <= count; at += WIDTH, sums++) {
        vector sum = *sums;
        SIMD_UNROLL
        for (int i = 0; i < rows; i++)
            sum += load_vector(own[i].a + at, 0) *
                   (b_varies ? load_vector(own[i].b + at, 0) : factors[i]);
        *sums = sum;
    }
    for (int i = 0; i < rows && at < count; i++)
        *sums += plain_products(stepped(first, down, i), b_varies, at, (int)(count - at));
}

/* Adds a run of terms to each of a run of sums. */
static void add_across(const sweep_args *args, struct place place, int64_t count,
                       struct rooms *rooms)
{
    struct factors first = factors_at(args, place);
    bool b_varies = args->axes[0].steps[OF_B];
    if (b_varies)
        first.b = reals_of(run_of(args, OF_B, place, 0, count), rooms->b);
    const int64_t *down = args->axes[args->terms.first].steps;
    int64_t term = 0;
    for (; term + ROWS_AT_ONCE <= place.run; term += ROWS_AT_ONCE)
        add_rows(stepped(first, down, term), down, ROWS_AT_ONCE, b_varies, rooms->sums, count);
    for (; term < place.run; term++)
        add_rows(stepped(first, down, term), down, 1, b_varies, rooms->sums, count);
}

static void sum_plainly(const sweep_args *args, struct place result, struct terms terms,
                        struct rooms *rooms)
{
    memset(rooms->sums, 0, (result.run + WIDTH - 1) / WIDTH * sizeof(vector));
    for (uint32_t term = terms.first, rows = 1; term < terms.end;) {
        struct place place = locate(args, args->terms, result, term, terms.end);
        if (args->along_terms) {
            rows = rows_from(args, args->terms, place.run, term, terms.end);
            add_along(args, place, rows, (real *)rooms->sums, result.run);
        } else {
            add_across(args, place, result.run, rooms);
        }
        term += rows * place.run;
    }
    finish(args, run_of(args, OF_C, result, 0, result.run), (struct factors){(real *)rooms->sums},
           rooms);
}

/* ---- A task ---- */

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
    bool is_plain = is_plain_sum(args);
    struct rooms rooms;
    while (number < end) {
        struct place result = locate(args, args->results, origin, number, end);
        uint32_t most = args->along_terms && !is_plain ? 1 : LONGEST_RUN;
        result.run = result.run < most ? result.run : most;
        if (is_plain)
            sum_plainly(args, result, terms, &rooms);
        else
            (args->along_terms ? sum_along : sum_across)(args, result, terms, &rooms);
        number += result.run;
    }
}
