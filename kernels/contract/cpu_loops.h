/* Elementwise products, sums and copies of tensors on the CPU, worked out in the type `real`, which
 * the including file defines. The vectors run along the first axis of the results, or else of the
 * terms. */
#include "kernels/contract/args.h"
#include "kernels/gemm/cpu/turn.h"

enum { RUN_VECTORS = 2048 / VECTOR_BYTES, LONGEST_RUN = RUN_VECTORS * WIDTH, ROWS_AT_ONCE = 4 };

/* The distance of prefetches. The processor's own stop at the end of each page. */
enum { VALUES_AHEAD = 2048 / sizeof(real) };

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

SIMD_INLINE int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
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
        int64_t count = least(place.run, LONGEST_RUN), at = 0;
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
    return args->terms.count == 1 && args->beta == 0 && args->results.end > 0 &&
           args->axes[0].steps[OF_C] == 1 && is_real(args->types[OF_C]) && has_real_operands(args);
}

/* Some rows of an operand, with its steps along and between them. */
struct matrix {
    const real *first;
    int64_t along, down;
};

SIMD_INLINE struct matrix part_of(struct matrix whole, int64_t top, int64_t left)
{
    whole.first += top * whole.down + left * whole.along;
    return whole;
}

SIMD_INLINE vector load_strided(const real *row, int64_t step, int64_t at, int some)
{
    if (step == 1) {
        prefetch(row, at + VALUES_AHEAD);
        return load_vector(row + at, some);
    }
    vector values = *row - (vector){0};
    if (step == 0)
        return values;
    SIMD_UNROLL
    for (int i = 0; i < WIDTH; i++)
        values[i] = row[(at + (!some || i < some ? i : 0)) * step];
    return values;
}

/* C = alpha A B, element by element. */
struct elementwise {
    struct matrix a, b;
    real *c, alpha;
    int64_t ldc, rows, columns;
};

/* The steps are A's and B's along a row, and may be constants. */
SIMD_INLINE void multiply_rows_by(struct elementwise p, int64_t a_step, int64_t b_step)
{
    int some = (int)(p.columns % WIDTH);
    int64_t whole = p.columns - some;
    for (int64_t i = 0; i < p.rows; i++) {
        const real *a = p.a.first + i * p.a.down, *b = p.b.first + i * p.b.down;
        real *c = p.c + i * p.ldc;
        for (int64_t at = 0; at < whole; at += WIDTH) {
            prefetch(c, at + VALUES_AHEAD);
            store_vector(c + at, 0,
                         load_strided(a, a_step, at, 0) * load_strided(b, b_step, at, 0) * p.alpha);
        }
        if (!some)
            continue;
        prefetch(c, whole + VALUES_AHEAD);
        store_vector(c + whole, some,
                     load_strided(a, a_step, whole, some) * load_strided(b, b_step, whole, some) *
                         p.alpha);
    }
}

static void multiply_rows(const struct elementwise *p)
{
    if (p->a.along == 1 && p->b.along == 1)
        multiply_rows_by(*p, 1, 1);
    else if (p->a.along == 1 && p->b.along == 0)
        multiply_rows_by(*p, 1, 0);
    else if (p->a.along == 0 && p->b.along == 1)
        multiply_rows_by(*p, 0, 1);
    else
        multiply_rows_by(*p, p->a.along, p->b.along);
}

/* An operand whose neighbouring elements lie in different rows is transposed a tile at a time. */
enum { TURNED_ROWS = LINE_VALUES, TURNED_COLUMNS = 256 };

SIMD_INLINE bool is_transposed(struct matrix matrix)
{
    return matrix.down == 1 && matrix.along > 1;
}

static void turn_tile(struct matrix *matrix, int64_t rows, int64_t columns, vector *room)
{
    enum { LAST_ROW_BELOW = 2 * TURNED_ROWS - 1 }; /* that of the next tile down */
    for (int64_t left = 0; left < columns; left += WIDTH) {
        SIMD_UNROLL
        for (int i = 0; i < WIDTH; i++)
            prefetch(matrix->first, (left + i) * matrix->along + LAST_ROW_BELOW);
        turn_lines((real *)room + left, TURNED_COLUMNS, part_of(*matrix, 0, left).first,
                   matrix->along, columns - left, rows);
    }
    *matrix = (struct matrix){(real *)room, 1, TURNED_COLUMNS};
}

static void multiply_turned_rows(const struct elementwise *whole)
{
    vector rooms[2][TURNED_ROWS * TURNED_COLUMNS / WIDTH];
    for (int64_t top = 0; top < whole->rows; top += TURNED_ROWS)
        for (int64_t left = 0; left < whole->columns; left += TURNED_COLUMNS) {
            struct elementwise tile = {part_of(whole->a, top, left),
                                       part_of(whole->b, top, left),
                                       whole->c + top * whole->ldc + left,
                                       whole->alpha,
                                       whole->ldc,
                                       least(whole->rows - top, TURNED_ROWS),
                                       least(whole->columns - left, TURNED_COLUMNS)};
            if (is_transposed(tile.a))
                turn_tile(&tile.a, tile.rows, tile.columns, rooms[OF_A]);
            if (is_transposed(tile.b))
                turn_tile(&tile.b, tile.rows, tile.columns, rooms[OF_B]);
            multiply_rows(&tile);
        }
}

static void multiply_plainly(const sweep_args *args, uint32_t number, uint32_t end)
{
    while (number < end) {
        struct place place = locate(args, args->results, (struct place){0}, number, end);
        uint32_t rows = rows_from(args, args->results, place.run, number, end);
        const int64_t *along = args->axes[0].steps, *down = args->axes[1].steps;
        struct factors first = factors_at(args, place);
        struct elementwise product = {{first.a, along[OF_A], down[OF_A]},
                                      {first.b, along[OF_B], down[OF_B]},
                                      (real *)args->data[OF_C] + place.offsets[OF_C],
                                      (real)args->alpha,
                                      down[OF_C],
                                      rows,
                                      place.run};
        if (rows >= PIECE && (is_transposed(product.a) || is_transposed(product.b)))
            multiply_turned_rows(&product);
        else
            multiply_rows(&product);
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
    return steps[OF_A] == 1 && (steps[OF_B] == 0 || steps[OF_B] == 1 || !terms->steps[OF_B]);
}

/* Lanes past `some` are zero, even beside an infinite factor. */
SIMD_INLINE vector plain_products(struct factors row, bool b_varies, int64_t at, int some)
{
    vector all = *row.b - (vector){0};
    vector b = b_varies ? load_vector(row.b + at, some) : load_vector((const real *)&all, some);
    return load_vector(row.a + at, some) * b;
}

/* What A's elements are multiplied by, along a row of terms. */
enum factor { NO_FACTOR, ONE_FACTOR, ROW_OF_FACTORS };

SIMD_INLINE vector terms_at(struct factors row, enum factor factor, int64_t at, int some)
{
    prefetch(row.a, at + VALUES_AHEAD);
    if (factor == ROW_OF_FACTORS)
        prefetch(row.b, at + VALUES_AHEAD);
    return factor == NO_FACTOR ? load_vector(row.a + at, some)
                               : plain_products(row, factor == ROW_OF_FACTORS, at, some);
}

SIMD_INLINE vector run_total(struct factors row, enum factor factor, int64_t at, int64_t end)
{
    vector even = {0}, odd = {0};
    for (; at + WIDTH + WIDTH <= end; at += WIDTH + WIDTH) {
        even += terms_at(row, factor, at, 0);
        odd += terms_at(row, factor, at + WIDTH, 0);
    }
    if (at + WIDTH <= end)
        even += terms_at(row, factor, at, 0), at += WIDTH;
    if (at < end)
        odd += terms_at(row, factor, at, (int)(end - at));
    return even + odd;
}

/* `factor` is a constant. As in sum_along, a long row is summed a run at a time. */
SIMD_INLINE void add_along_by(const sweep_args *args, enum factor factor, struct place place,
                              int64_t rows, real *sums, int64_t count)
{
    struct factors first = factors_at(args, place);
    if (rows == 1 && place.run <= LONGEST_RUN) {
        const int64_t steps[] = {args->axes[0].steps[OF_A], args->axes[0].steps[OF_B]};
        for (int64_t i = 0; i < count; i++)
            sums[i] += sum_of(run_total(stepped(first, steps, i), factor, 0, place.run));
        return;
    }
    const int64_t *down = args->axes[args->terms.first + (rows > 1)].steps;
    for (int64_t i = 0; i < count; i++) {
        struct factors own = stepped(first, args->axes[0].steps, i);
        vector total = {0};
        for (int64_t row = 0; row < rows; row++)
            for (int64_t at = 0; at < place.run; at += LONGEST_RUN)
                total += run_total(stepped(own, down, row), factor, at,
                                   least(place.run, at + LONGEST_RUN));
        sums[i] += sum_of(total);
    }
}

/* Adds to each of a run of sums the terms in `rows` rows. */
static void add_along(const sweep_args *args, struct place place, int64_t rows, real *sums,
                      int64_t count)
{
    if (!args->data[OF_B])
        add_along_by(args, NO_FACTOR, place, rows, sums, count);
    else if (!args->axes[args->terms.first].steps[OF_B])
        add_along_by(args, ONE_FACTOR, place, rows, sums, count);
    else
        add_along_by(args, ROW_OF_FACTORS, place, rows, sums, count);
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
