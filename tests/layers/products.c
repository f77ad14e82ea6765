/* Every routine, type and manner of call, on small whole numbers, which show any mistake. */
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

static size_t bytes_of(enum type type)
{
    return type == F64 ? 8 : type == F32 ? 4 : 2;
}

static void encode(void *to, enum type type, double value)
{
    float single = (float)value;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    uint32_t magnitude = isnan(value) ? 0x7e00 : ((bits & 0x7fffffff) >> 13) - (112 << 10);
    uint16_t half = (uint16_t)(type == BF16 ? bits >> 16
                               : value == 0 ? 0
                                            : (bits >> 16 & 0x8000) | magnitude);
    memcpy(to,
           type == F64   ? (void *)&value
           : type == F32 ? (void *)&single
                         : &half,
           bytes_of(type));
}

static double decode(const void *from, enum type type)
{
    uint16_t half = *(const uint16_t *)from;
    uint32_t bits = (uint32_t)half << 16;
    float single;
    if (type == F16 && (half & 0x7fff))
        bits = (bits & 0x80000000) | ((half & 0x7fffU) + (112 << 10)) << 13;
    memcpy(&single, &bits, sizeof single);
    return type == F64 ? *(const double *)from : type == F32 ? *(const float *)from : single;
}

/* A batch of matrices with gaps between their columns and between themselves. */
struct array {
    double values[ROOM];
    int64_t ld, first, step;
    void *memory, *list;
};

static double *at(struct array *array, int member, int row, int column, bool transposed)
{
    return &array->values[array->first + member * array->step +
                          (transposed ? row * array->ld + column : column * array->ld + row)];
}

static void fill(struct array *array, int64_t ld, bool backwards)
{
    static unsigned state;
    int64_t step = ld * M + 3;
    *array = (struct array){.ld = ld, backwards ? (COUNT - 1) * step : 0, backwards ? -step : step};
    for (int i = 0; i < ROOM; i++) {
        state = (state * 75 + 74) % 65537;
        array->values[i] = (int)(state % 5) - 2;
    }
}

static struct operand upload(struct array *array, enum type type, enum form form)
{
    static double raw[ROOM];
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

static void multiply_on_host(const struct call *call, const struct manner *manner, struct array *a,
                             struct array *b, struct array *c, struct array *d)
{
    for (int member = 0; member < call->count; member++)
        for (int i = 0; i < M * N; i++) {
            double sum = 0, old = manner->beta != 0 ? *at(c, member, i % M, i / M, false) : 0;
            for (int k = 0; k < manner->k; k++)
                sum += *at(a, member, i % M, k, call->transpose_a) *
                       *at(b, member, k, i / M, call->transpose_b);
            *at(d, member, i % M, i / M, false) = manner->alpha * sum + manner->beta * old;
        }
}

static void check(struct call call, const struct manner *manner)
{
    static struct array arrays[4];
    struct array *a = arrays, *b = a + 1, *c = a + 2, *d = a + (manner->apart ? 3 : 2);
    for (int i = 0; i < 4; i++)
        fill(&arrays[i], M + 1 + i, manner->backwards);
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

    double scalars[2] = {0};
    encode(&scalars[0], call.scalar_type, manner->alpha);
    encode(&scalars[1], call.scalar_type, manner->beta);
    double *on_device = vendor_upload(scalars, sizeof scalars);
    call.alpha = call.scalars_on_device ? on_device : scalars;
    call.beta = (const double *)call.alpha + 1;
    EXPECT(vendor_multiply(&call), 0);

    static double raw[ROOM];
    size_t bytes = bytes_of(call.c_type);
    vendor_download(raw, d->memory, ROOM * bytes);
    multiply_on_host(&call, manner, a, b, c, d);
    for (size_t i = 0; i < ROOM; i++) { /* RDNA3's sums of whole numbers are not quite whole */
        double got = decode((char *)raw + i * bytes, call.c_type);
        EXPECT(fabs(got - d->values[i]) < 1e-3 ? d->values[i] : got, d->values[i]);
    }
    vendor_free(on_device);
    for (struct array *array = arrays; array <= d; array++) {
        vendor_free(array->memory);
        vendor_free(array->list);
    }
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
        {F64, F64, F64, true},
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

int main(int argc, char **argv)
{
    vendor_start();
    if (argc > 1)
        vendor_check(argv[1]);
    else
        check_products();
    vendor_stop();
    return 0;
}
