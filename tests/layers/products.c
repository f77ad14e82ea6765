/* Every routine, type and manner of call, on small whole numbers, which show any mistake. */
#include <complex.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "caller.h"

enum { M = 19, N = 13, K = 9, COUNT = 3, ROOM = 2048 };

static char doing[128];

void expect(double got, double wanted, const char *file, int line)
{
    if (got == wanted)
        return;
    fprintf(stderr, "%s:%d: got %g, not %g %s\n", file, line, got, wanted, doing);
    exit(1);
}

static bool is_complex(enum type type)
{
    return type == C32 || type == C64;
}

static size_t bytes_of(enum type type)
{
    static const size_t bytes[] = {[F16] = 2, [BF16] = 2, [F32] = 4, [F64] = 8,
                                   [C32] = 8, [C64] = 16, [I8] = 1,  [I32] = 4};
    return bytes[type];
}

union element {
    uint16_t half;
    uint32_t bits;
    float floats[2];
    double doubles[2];
    int8_t i8;
    int32_t i32;
};

/* An integer stands for a NaN by a value that no product has. */
static void encode(void *to, enum type type, double complex number)
{
    double value = creal(number);
    union element element = {.floats = {(float)value, (float)cimag(number)}};
    uint32_t bits = element.bits;
    uint32_t magnitude = isnan(value) ? 0x7e00 : ((bits & 0x7fffffff) >> 13) - (112 << 10);
    if (type == F64 || type == C64)
        element = (union element){.doubles = {value, cimag(number)}};
    else if (type == F16)
        element.half = (uint16_t)(value == 0 ? 0 : (bits >> 16 & 0x8000) | magnitude);
    else if (type == BF16)
        element.half = (uint16_t)(bits >> 16);
    else if (type == I8)
        element.i8 = (int8_t)value;
    else if (type == I32)
        element.i32 = isnan(value) ? 12345 : (int32_t)value;
    memcpy(to, &element, bytes_of(type));
}

static double complex decode(const void *from, enum type type)
{
    union element element = {.doubles = {0}};
    memcpy(&element, from, bytes_of(type));
    uint32_t half = element.half;
    if (type == F64 || type == C64)
        return element.doubles[0] + I * element.doubles[1];
    if (type == I32)
        return element.i32;
    if (type == F16 && (half & 0x7fff))
        element.bits = (half & 0x8000) << 16 | ((half & 0x7fff) + (112 << 10)) << 13;
    else if (type == F16 || type == BF16)
        element.bits = half << 16;
    return element.floats[0] + I * element.floats[1];
}

/* A batch of matrices with gaps between their columns and between themselves. */
struct array {
    double complex values[ROOM];
    int64_t ld, first, step;
    void *memory, *list;
};

static double complex *at(struct array *array, int member, int row, int column, bool transposed)
{
    return &array->values[array->first + member * array->step +
                          (transposed ? row * array->ld + column : column * array->ld + row)];
}

static void fill(struct array *array, enum type type, int64_t ld, bool backwards)
{
    static unsigned state;
    int64_t step = ld * M + 3;
    *array = (struct array){.ld = ld, backwards ? (COUNT - 1) * step : 0, backwards ? -step : step};
    for (int i = 0; i < ROOM; i++) {
        state = (state * 75 + 74) % 65537;
        double re = state % 5, im = state / 5 % 3;
        array->values[i] = re - 2 + I * (is_complex(type) ? im - 1 : 0);
    }
}

static struct operand upload(struct array *array, enum type type, enum form form)
{
    static double complex raw[ROOM];
    int64_t bytes = (int64_t)bytes_of(type);
    for (int i = 0; i < ROOM; i++)
        encode((char *)raw + i * bytes, type, array->values[i]);
    array->memory = vendor_upload(raw, (size_t)(ROOM * bytes));
    void *members[COUNT];
    for (int i = 0; i < COUNT; i++)
        members[i] = (char *)array->memory + (array->first + i * array->step) * bytes;
    array->list = vendor_upload((void *)members, sizeof members);
    return (struct operand){form == LISTS ? array->list : members[0], array->ld, array->step};
}

static const struct manner {
    const char *name;
    double alpha, beta;
    int k;
    bool apart, backwards, needs_rocblas;
} manners[] = {
    {"in place", 2, 3, K},
    {"beta 0, over NaNs", 1, 0, K},
    {"alpha 0", 0, 2, K},
    {"k 0", 1, 2, 0},
    {"backwards", 1, 1, K, .backwards = true, .needs_rocblas = true},
    {"into D", 2, -1, K, .apart = true, .needs_rocblas = true},
    {"into D, with no C", 2, 0, K, .apart = true, .needs_rocblas = true},
};

/* Complex routines get scalars with both parts. */
static double complex scalar_for(const struct call *call, double value)
{
    return is_complex(call->type) ? value * (1 - 2 * I) : value;
}

static double complex finished(const struct call *call, const struct manner *manner,
                               double complex sum, double complex old)
{
    return scalar_for(call, manner->alpha) * sum +
           (manner->beta != 0 ? scalar_for(call, manner->beta) * old : 0);
}

/* An element of op(A). */
static double complex of_a(const struct call *call, struct array *a, int member, int row, int k)
{
    double complex value = *at(a, member, row, k, call->transpose_a);
    return call->transpose_a && call->wide ? conj(value) : value;
}

static void multiply_on_host(const struct call *call, const struct manner *manner, struct array *a,
                             struct array *b, struct array *c, struct array *d)
{
    for (int member = 0; member < call->count; member++)
        for (int i = 0; i < M * N; i++) {
            double complex sum = 0;
            for (int k = 0; k < manner->k; k++) {
                double complex of_b = *at(b, member, k, i / M, call->transpose_b);
                sum += of_a(call, a, member, i % M, k) * (call->transpose_b ? conj(of_b) : of_b);
            }
            *at(d, member, i % M, i / M, false) =
                finished(call, manner, sum, *at(c, member, i % M, i / M, false));
        }
}

static void multiply(struct call call, const struct manner *manner)
{
    _Alignas(16) double complex scalars[2] = {0};
    encode(&scalars[0], call.scalar_type, scalar_for(&call, manner->alpha));
    encode(&scalars[1], call.scalar_type, scalar_for(&call, manner->beta));
    double complex *on_device = vendor_upload(scalars, sizeof scalars);
    call.alpha = call.scalars_on_device ? on_device : scalars;
    call.beta = (const double complex *)call.alpha + 1;
    EXPECT(vendor_multiply(&call), 0);
    vendor_free(on_device); /* which waits for the device */
}

static void expect_values(const struct array *array, enum type type)
{
    static double complex raw[ROOM];
    size_t bytes = bytes_of(type);
    vendor_download(raw, array->memory, ROOM * bytes);
    for (size_t i = 0; i < ROOM; i++) { /* RDNA3's sums of whole numbers are not quite whole */
        double complex got = decode((char *)raw + i * bytes, type), wanted = array->values[i];
        if (fabs(creal(got - wanted)) + fabs(cimag(got - wanted)) < 1e-3)
            continue;
        EXPECT(creal(got), creal(wanted));
        EXPECT(cimag(got), cimag(wanted));
    }
}

static void free_arrays(struct array *arrays, int count)
{
    for (int i = 0; i < count; i++) {
        vendor_free(arrays[i].memory);
        vendor_free(arrays[i].list);
    }
}

static void check(struct call call, const struct manner *manner)
{
    static struct array arrays[4];
    struct array *a = arrays, *b = a + 1, *c = a + 2, *d = a + (manner->apart ? 3 : 2);
    for (int i = 0; i < 4; i++)
        fill(&arrays[i], call.type, M + 1 + i, manner->backwards);
    call.m = M, call.n = N, call.k = manner->k, call.count = call.form == PLAIN ? 1 : COUNT;
    for (int i = 0; i < call.count * M * N && manner->beta == 0; i++)
        *at(d, i / (M * N), i % M, i / M % N, false) = NAN;
    call.a = upload(a, call.type, call.form);
    call.b = upload(b, call.type, call.form);
    call.c = upload(c, call.c_type, call.form);
    call.d = manner->apart ? upload(d, call.c_type, call.form) : call.c;
    if (vendor_is_rocblas && (manner->alpha == 0 || !manner->k))
        call.a.data = call.b.data = NULL;
    if (manner->apart && manner->beta == 0)
        call.c.data = NULL;

    multiply(call, manner);
    multiply_on_host(&call, manner, a, b, c, d);
    expect_values(d, call.c_type);
    free_arrays(arrays, manner->apart ? 4 : 3);
}

static int check_routine(struct call call)
{
    int checked = 0;
    for (size_t i = 0; i < 2 * sizeof manners / sizeof *manners; i++) {
        const struct manner *manner = &manners[i / 2];
        if ((manner->needs_rocblas && !vendor_is_rocblas) || (manner->apart && !call.extended))
            continue;
        size_t turn = i + call.wide + call.form;
        call.scalars_on_device = i % 2, call.transpose_a = turn & 1, call.transpose_b = turn & 2;
        snprintf(doing, sizeof doing, "(%s; types %d %d %d, ex %d, form %d, wide %d, device %d)",
                 manner->name, call.type, call.c_type, call.scalar_type, call.extended, call.form,
                 call.wide, call.scalars_on_device);
        check(call, manner);
        checked++;
    }
    return checked;
}

static void check_products(void)
{
    static const struct call kinds[] = {
        {F16, F16, F16},         {F32, F32, F32},        {F64, F64, F64},
        {F16, F16, F16, true},   {F16, F16, F32, true},  {F16, F32, F32, true},
        {BF16, BF16, F32, true}, {BF16, F32, F32, true}, {F32, F32, F32, true},
        {F64, F64, F64, true},   {C32, C32, C32},        {C64, C64, C64},
        {C32, C32, C32, true},   {C64, C64, C64, true},  {I8, I32, I32, true},
    };
    int checked = 0;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        for (int variant = 0; variant < 2 * FORMS; variant++) {
            struct call call = kinds[i];
            call.form = (enum form)(variant / 2), call.wide = variant % 2;
            checked += check_routine(call);
        }
    printf("%d products are right\n", checked);
}

/* ---- A matrix times a vector ---- */

/* A vector that runs backwards starts at its last element. */
static double complex *element_of(struct array *vector, int member, int i, int length)
{
    int64_t place = vector->ld > 0 ? i * vector->ld : (i + 1 - length) * vector->ld;
    return &vector->values[vector->first + member * vector->step + place];
}

static void check_gemv(struct call call, const struct manner *manner, int incx, int incy)
{
    static struct array arrays[3];
    struct array *a = arrays, *x = a + 1, *y = a + 2;
    for (int i = 0; i < 3; i++)
        fill(&arrays[i], call.type, M + 1 + i, manner->backwards);
    x->ld = incx, y->ld = incy;
    int rows = call.transpose_a ? N : M, depth = call.transpose_a ? M : N;
    call.m = M, call.n = N, call.count = call.form == PLAIN ? 1 : COUNT;
    for (int i = 0; i < call.count * rows && manner->beta == 0; i++)
        *element_of(y, i / rows, i % rows, rows) = NAN;
    call.a = upload(a, call.type, call.form);
    call.b = upload(x, call.type, call.form);
    call.c = upload(y, call.type, call.form);
    if (manner->alpha == 0)
        call.a.data = call.b.data = NULL;
    multiply(call, manner);

    for (int i = 0; i < call.count * rows; i++) {
        double complex sum = 0, *result = element_of(y, i / rows, i % rows, rows);
        for (int k = 0; k < depth; k++)
            sum += of_a(&call, a, i / rows, i % rows, k) * *element_of(x, i / rows, k, depth);
        *result = finished(&call, manner, sum, *result);
    }
    expect_values(y, call.type);
    free_arrays(arrays, 3);
}

static void check_gemv_routines(void)
{
    static const enum type types[] = {F32, F64, C32, C64};
    static const int increments[][2] = {{1, 1}, {2, 3}, {-1, 1}, {3, -2}};
    int checked = 0;
    for (int routine = 0; routine < 4 * 2 * FORMS; routine++)
        for (int i = 0; i < 4 * 3; i++) {
            enum type type = types[routine % 4];
            const struct manner *manner = &manners[(const int[]){0, 1, 2, 4}[i % 4]];
            const int *pair = increments[(i + i / 4 + routine / 8) % 4];
            struct call call = {type,
                                type,
                                type,
                                .form = (enum form)(routine / 8),
                                .wide = routine / 4 % 2,
                                .transpose_a = (i + i / 4) % 3 != 0,
                                .scalars_on_device = i % 5 < 2,
                                .is_gemv = true};
            snprintf(doing, sizeof doing, "(%s; routine %d, case %d)", manner->name, routine, i);
            check_gemv(call, manner, pair[0], pair[1]);
            checked++;
        }
    printf("%d products are right\n", checked);
}

int main(int argc, char **argv)
{
    vendor_start();
    if (argc > 1 && strcmp(argv[1], "gemv") == 0)
        check_gemv_routines();
    else if (argc > 1)
        vendor_check(argv[1]);
    else
        check_products();
    vendor_stop();
    return 0;
}
