/* Cases for complex products. An array holds parts, two to an element, and so may be aligned only
 * as a part is. The items of a call lie one below the other in the same arrays. With beta 0, C
 * starts as NaN; with alpha 0, so do A and B. */
#include <complex.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "conformance/trial.h"
#include "ops/gemm/gemm.h"
#include "runtime/device.h"

enum { MOST_ITEMS = 5 };
enum role { A, B, C, BIAS, ROLES };
enum kind { SINGLE, STRIDED, INDIRECT, GROUPED };

struct product {
    pumice_gemm_params params; /* with groups, its sizes are the first's and the largest */
    char kernel[64];
    enum kind kind;
    int count;
    double complex alpha, beta;
    bool has_bias, has_device_scalars;
    bool shared[ROLES]; /* by all the items */

    struct array *arrays[ROLES];
    int64_t rows[ROLES], strides[ROLES]; /* of an item; the second in elements */
};

/* Each group is smaller than the one before. */
static pumice_gemm_group shape_of(const struct product *product, int item)
{
    const pumice_gemm_params *p = &product->params;
    int64_t divisor = product->kind == GROUPED ? item + 1 : 1;
    return (pumice_gemm_group){sizeof(pumice_gemm_group), p->m / divisor, p->n / divisor,
                               p->k / divisor};
}

static int64_t step_of(const struct product *product, enum role role)
{
    return product->shared[role] ? 0 : product->rows[role] * product->strides[role];
}

static bool is_turned(const pumice_gemm_params *p, enum role role)
{
    bool transposed = role == A ? p->transpose_a : role == B && p->transpose_b;
    return role != BIAS && transposed != (p->layout == PUMICE_COLUMN_MAJOR);
}

/* Counts elements from the array's first. */
static int64_t place_of(const struct product *product, enum role role, int item, int64_t row,
                        int64_t column)
{
    int64_t stride = product->strides[role];
    return item * step_of(product, role) +
           (is_turned(&product->params, role) ? column * stride + row : row * stride + column);
}

static double complex given(const struct product *product, enum role role, int item, int64_t row,
                            int64_t column)
{
    int64_t at = 2 * place_of(product, role, item, row, column);
    double re = array_given(product->arrays[role], 0, at),
           im = array_given(product->arrays[role], 0, at + 1);
    bool conjugated =
        role == A ? product->params.conjugate_a : role == B && product->params.conjugate_b;
    return re + I * (conjugated ? -im : im);
}

/* ---- Arrays ---- */

/* It is one row of parts. The gaps between its elements keep their poison. */
static pumice_status add_array(struct trial *trial, struct product *product, enum role role)
{
    const pumice_gemm_params *p = &product->params;
    int64_t height = role == BIAS ? 1 : role == B ? p->k : p->m, width = role == A ? p->k : p->n;
    int64_t columns = is_turned(p, role) ? height : width,
            items = product->shared[role] ? 1 : product->count;
    product->rows[role] = is_turned(p, role) ? width : height;
    product->strides[role] =
        trial->aligned ? round_up(columns, 2) : columns + random_between(&trial->random, 0, 3);
    int64_t rows = columns ? items * product->rows[role] : 0;
    int64_t elements = rows ? (rows - 1) * product->strides[role] + columns : 0;
    TRY(TRIAL_ARRAY(trial, &product->arrays[role], (const char *[]){"A", "B", "C", "bias"}[role],
                    part_type(p->type), 1, 2 * elements, .is_output = role == C));
    bool is_read = role == BIAS || (role == C ? product->beta : product->alpha) != 0;
    for (int64_t row = 0; row < rows && is_read; row++)
        for (int64_t part = 0; part < 2 * columns; part++)
            element_set(product->arrays[role]->host, part_type(p->type),
                        2 * row * product->strides[role] + part, random_real(&trial->random));
    return PUMICE_OK;
}

static pumice_status add_list(struct trial *trial, const struct product *product, enum role role,
                              void **list)
{
    struct array *array;
    TRY(TRIAL_ARRAY(trial, &array, "a list", PUMICE_I64, 1, product->count));
    for (int item = 0; item < product->count; item++)
        ((int64_t *)array->host)[item] =
            (intptr_t)product->arrays[role]->device +
            item * step_of(product, role) * pumice_type_bytes(product->params.type);
    *list = array->device;
    return PUMICE_OK;
}

static pumice_status add_scalar(struct trial *trial, pumice_type type, double complex value,
                                const void **on_device)
{
    struct array *array;
    TRY(TRIAL_ARRAY(trial, &array, "a scalar", part_type(type), 1, 2));
    element_set(array->host, array->type, 0, creal(value));
    element_set(array->host, array->type, 1, cimag(value));
    *on_device = array->device;
    return PUMICE_OK;
}

/* ---- One case ---- */

static pumice_status multiply(struct trial *trial, const struct product *product)
{
    pumice_gemm_params p = product->params;
    void *data[ROLES] = {0};
    for (enum role role = A; role < (product->has_bias ? ROLES : BIAS); role++) {
        data[role] = product->arrays[role]->device;
        if (product->kind == INDIRECT && role != BIAS)
            TRY(add_list(trial, product, role, &data[role]));
    }
    p.a = data[A], p.b = data[B], p.c = data[C], p.bias = data[BIAS];
    p.lda = product->strides[A], p.ldb = product->strides[B], p.ldc = product->strides[C];

    double alpha = product->has_device_scalars ? 3 : creal(product->alpha);
    p.alpha = &alpha, p.alpha_imaginary = product->has_device_scalars ? 3 : cimag(product->alpha);
    if (product->has_device_scalars) {
        TRY(add_scalar(trial, p.type, product->alpha, &p.device_alpha));
        TRY(add_scalar(trial, p.type, product->beta, &p.device_beta));
    } else {
        p.beta = creal(product->beta), p.beta_imaginary = cimag(product->beta);
    }

    pumice_gemm_batch batch = {sizeof batch, product->count, .bias_step = step_of(product, BIAS),
                               .indirect = product->kind == INDIRECT};
    pumice_gemm_group groups[MOST_ITEMS];
    if (product->kind == STRIDED)
        batch.a_step = step_of(product, A), batch.b_step = step_of(product, B),
        batch.c_step = step_of(product, C);
    if (product->kind == GROUPED) {
        for (int item = 0; item < product->count; item++) {
            pumice_gemm_group *group = &groups[item];
            *group = shape_of(product, item);
            group->lda = p.lda, group->ldb = p.ldb, group->ldc = p.ldc;
            group->a_offset = item * step_of(product, A),
            group->b_offset = item * step_of(product, B);
            group->c_offset = item * step_of(product, C);
            group->bias_offset = item * step_of(product, BIAS);
        }
        p.m = p.n = p.k = p.lda = p.ldb = p.ldc = 0;
        p.groups = groups, p.group_count = product->count;
    } else if (product->kind != SINGLE) {
        p.batch = &batch;
    }
    TRY(trial_upload(trial));
    TRY(pumice_gemm(trial->queue, &p));
    return trial_download(trial);
}

static double magnitude_of(double complex value)
{
    return fabs(creal(value)) + fabs(cimag(value));
}

/* The element then becomes what it was, so that the gaps can be checked by comparing. */
static pumice_status check_element(const struct product *product, int item, int64_t row,
                                   int64_t column, int64_t depth)
{
    double complex sum = 0;
    double magnitude = 0;
    for (int64_t k = 0; k < depth && product->alpha != 0; k++) {
        double complex a = given(product, A, item, row, k), b = given(product, B, item, k, column);
        sum += a * b, magnitude += magnitude_of(a) * magnitude_of(b);
    }
    double complex old = product->beta != 0 ? given(product, C, item, row, column) : 0;
    double complex bias = product->has_bias ? given(product, BIAS, item, 0, column) : 0;
    double complex expected = product->alpha * sum + product->beta * old + bias;
    magnitude = magnitude_of(product->alpha) * magnitude +
                magnitude_of(product->beta) * magnitude_of(old) + magnitude_of(bias);

    const struct array *c = product->arrays[C];
    double slack = (double)(MIN(depth, 32) + 4) * ldexp(magnitude, 1 - type_info(c->type).digits);
    int64_t at = 2 * place_of(product, C, item, row, column), bytes = pumice_type_bytes(c->type);
    TRY(array_expect(c, 0, at, creal(expected), slack));
    TRY(array_expect(c, 0, at + 1, cimag(expected), slack));
    memcpy((char *)c->result + at * bytes, (char *)c->host + at * bytes, (size_t)(2 * bytes));
    return PUMICE_OK;
}

static pumice_status run_case(struct trial *trial, struct product *product)
{
    const pumice_gemm_params *p = &product->params;
    static const char *const kinds[] = {"single", "strided", "indirect", "grouped"};
    DESCRIBE(trial, "%" PRId64 "x%" PRId64 "x%" PRId64 ", %s, %s%c%s%c%s, %s, %d items", p->m, p->n,
             p->k, type_name(p->type), p->layout == PUMICE_COLUMN_MAJOR ? "by columns, " : "",
             "NT"[p->transpose_a], p->conjugate_a ? "*" : "", "NT"[p->transpose_b],
             p->conjugate_b ? "*" : "", kinds[product->kind], product->count);
    for (enum role role = A; role < (product->has_bias ? ROLES : BIAS); role++)
        TRY(add_array(trial, product, role));
    TRY(multiply(trial, product));
    for (int item = 0; item < product->count; item++) {
        pumice_gemm_group shape = shape_of(product, item);
        for (int64_t at = 0; at < shape.m * shape.n; at++)
            TRY(check_element(product, item, at / shape.n, at % shape.n, shape.k));
    }
    const struct array *c = product->arrays[C];
    if (memcmp(c->result, c->host, (size_t)(c->columns * pumice_type_bytes(c->type))) != 0)
        return MISMATCH("a gap between the rows of C was changed");
    return PUMICE_OK;
}

/* ---- Drawing ---- */

/* Most small products are done directly by default. So they are also forced onto a real kernel, and
 * onto those that read complex operands in place, where there are such. */
const char *complex_kernel(const pumice_device *device, int index)
{
    static const char *const names[] = {"default", "as-real", "in-place"};
    int count = COUNT_OF(names) - !dmma_takes_complex(device, PUMICE_F64, NULL);
    return index < count ? names[index] : NULL;
}

/* One of those that read the type in place, or NULL. */
static const char *draw_kernel(struct trial *trial, pumice_type type)
{
    const pumice_device *device = pumice_queue_device(trial->queue);
    const char *drawn = NULL, *name;
    for (int i = 0, found = 0; (name = pumice_gemm_kernel(device, i)); i++)
        if (dmma_takes_complex(device, part_type(type), name) &&
            random_one_in(&trial->random, ++found))
            drawn = name;
    return drawn;
}

static void use_kernel(struct product *product, const char *name, int splits)
{
    snprintf(product->kernel, sizeof product->kernel, "%s/%d", name, splits);
    product->params.kernel = product->kernel;
}

static void start_product(struct trial *trial, struct product *product, pumice_type type)
{
    *product = (struct product){{sizeof product->params, .type = type}, .count = 1, .alpha = 1};
    const char *name = strcmp(trial->kernel, "in-place") == 0 ? draw_kernel(trial, type) : NULL;
    if (name)
        use_kernel(product, name, (int)random_between(&trial->random, 1, 2));
    if (strcmp(trial->kernel, "as-real") == 0)
        product->params.kernel =
            device_runs_kernels(pumice_queue_device(trial->queue)) ? "portable-64x64" : "generic";
}

static double complex draw_scalar(struct random *random, double usual)
{
    const double complex scalars[] = {usual, usual, usual, 0, -0.75, 1.5 * I, 0.5 - 1.25 * I};
    return scalars[random_between(random, 0, COUNT_OF(scalars) - 1)];
}

pumice_status trial_complex(struct trial *trial)
{
    struct random *random = &trial->random;
    struct product product;
    start_product(trial, &product, trial_type(trial, is_complex));
    pumice_gemm_params *p = &product.params;
    product.kind =
        random_one_in(random, 3) ? SINGLE : (enum kind)random_between(random, SINGLE, GROUPED);
    product.count = product.kind == SINGLE ? 1 : (int)random_between(random, 1, MOST_ITEMS);
    int64_t longest = MAX(trial->longest / (2 + product.count), 2);
    p->m = trial_size(trial, 0, longest), p->n = trial_size(trial, 0, longest);
    p->k = trial_size(trial, 0, longest);
    p->layout = random_one_in(random, 2) ? PUMICE_ROW_MAJOR : PUMICE_COLUMN_MAJOR;
    p->transpose_a = random_one_in(random, 2), p->transpose_b = random_one_in(random, 2);
    p->conjugate_a = random_one_in(random, 2), p->conjugate_b = random_one_in(random, 2);
    p->flags = !p->kernel && random_one_in(random, 4) ? PUMICE_BATCH_INVARIANT : 0;
    product.alpha = draw_scalar(random, 1), product.beta = draw_scalar(random, 0);
    product.has_bias = random_one_in(random, 3);
    product.has_device_scalars = random_one_in(random, 6);
    for (enum role role = A; role < ROLES; role++)
        product.shared[role] = role != C && random_one_in(random, 4);
    return run_case(trial, &product);
}

/* The CPU that stands in for a GPU cuts these into pieces, along each size and through the batch.
 */
static pumice_status sweep_pieces(struct trial *trial)
{
    static const int64_t shapes[][4] = {{80, 75, 70, 1}, {66, 68, 90, 1}, {40, 36, 38, 5}};
    for (int i = 0; i < 4 * COUNT_OF(shapes); i++) {
        struct product product;
        start_product(trial, &product, PUMICE_C64);
        pumice_gemm_params *p = &product.params;
        const int64_t *shape = shapes[i / 4];
        p->m = shape[0], p->n = shape[1], p->k = shape[2], product.count = (int)shape[3];
        p->layout = i & 1 ? PUMICE_COLUMN_MAJOR : PUMICE_ROW_MAJOR;
        p->transpose_a = i & 2;
        product.kind = i % 3 ? STRIDED : INDIRECT;
        product.alpha = I, product.beta = 2, product.has_bias = true;
        TRY(trial_end_case(trial, run_case(trial, &product)));
    }
    return PUMICE_OK;
}

/* Each kernel that reads in place, in every layout: deep enough to go round its stages, and tall
 * enough for a chip of one compute unit to give a block several tiles. */
static pumice_status sweep_kernel(struct trial *trial, pumice_type type, const char *name)
{
    struct chip *chip = pumice_queue_device(trial->queue)->chip;
    for (int i = 0; i < 5; i++) {
        struct product product;
        start_product(trial, &product, type);
        use_kernel(&product, name, 1);
        pumice_gemm_params *p = &product.params;
        p->m = i < 4 ? 22 : 170, p->n = i < 4 ? 18 : 6, p->k = i < 4 ? 85 : 5;
        p->transpose_a = i & 1, p->transpose_b = i & 2;
        p->conjugate_a = i % 3 == 0, p->conjugate_b = i < 2;
        int units = chip->compute_units;
        chip->compute_units = 1;
        pumice_status status = run_case(trial, &product);
        chip->compute_units = units;
        TRY(trial_end_case(trial, status));
    }
    return PUMICE_OK;
}

static pumice_status sweep_in_place(struct trial *trial)
{
    const pumice_device *device = pumice_queue_device(trial->queue);
    const char *name;
    for (int i = 0; (name = pumice_gemm_kernel(device, i)); i++)
        FOR_EACH_TYPE (type)
            if (is_complex(type) && dmma_takes_complex(device, part_type(type), name))
                TRY(sweep_kernel(trial, type, name));
    return PUMICE_OK;
}

/* In every layout: a large A, a large B, and a row of long sums, which threads share. */
pumice_status sweep_complex(struct trial *trial)
{
    static const int64_t shapes[][3] = {{30, 5, 20}, {5, 30, 20}, {1, 3, 70}};
    if (strcmp(trial->kernel, "in-place") == 0)
        return sweep_in_place(trial);
    FOR_EACH_TYPE (type)
        for (int i = 0; i < 4 * COUNT_OF(shapes) && is_complex(type); i++) {
            struct product product;
            start_product(trial, &product, type);
            pumice_gemm_params *p = &product.params;
            const int64_t *shape = shapes[i / 4];
            p->m = shape[0], p->n = shape[1], p->k = shape[2];
            p->transpose_a = i & 1, p->transpose_b = i & 2;
            p->conjugate_a = i % 3 == 0, p->conjugate_b = i % 5 < 2;
            product.alpha = 0.5 + I, product.beta = 2;
            TRY(trial_end_case(trial, run_case(trial, &product)));
        }
    bool cuts = pumice_queue_device(trial->queue)->chip->emulated;
    return cuts && strcmp(trial->kernel, "as-real") == 0 ? sweep_pieces(trial) : PUMICE_OK;
}
