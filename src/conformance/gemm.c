/* Cases for GEMM. With beta 0, C starts as NaN; with alpha 0, so do A and B. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/number.h"
#include "base/text.h"
#include "conformance/trial.h"

struct product {
    pumice_gemm_params params;
    double alpha;
    struct array *a, *b, *c, *bias;
};

static void draw_parameters(struct trial *trial, struct product *product)
{
    struct random *random = &trial->random;
    pumice_gemm_params *p = &product->params;
    *p = (pumice_gemm_params){.size = sizeof *p, .alpha = &product->alpha, .kernel = trial->kernel};
    p->m = trial_size(trial, 1, trial->longest);
    p->n = trial_size(trial, 1, trial->longest);
    p->k = random_one_in(random, 25) ? 0 : trial_size(trial, 1, trial->longest);
    p->type = (pumice_type)random_between(random, PUMICE_F32, PUMICE_F64);
    p->c_type = is_half(p->type) && random_one_in(random, 4) ? PUMICE_F32 : p->type;
    p->layout = (pumice_layout)random_one_in(random, 2);
    p->transpose_a = random_one_in(random, 2);
    p->transpose_b = random_one_in(random, 2);
    product->alpha = random_one_in(random, 2) ? 1 : (double)random_between(random, -6, 6) / 4;
    p->beta = random_one_in(random, 3) ? (double)random_between(random, -2, 2) / 2 : 0;
    p->activation = (pumice_activation)random_one_in(random, 6);
    text_append(trial->description, sizeof trial->description,
                "%" PRId64 " x %" PRId64 " x %" PRId64
                ", %s into %s, %c%c, %s-major, alpha %g, beta %g",
                p->m, p->n, p->k, type_name(p->type), type_name(p->c_type), "NT"[p->transpose_a],
                "NT"[p->transpose_b], p->layout ? "column" : "row", product->alpha, p->beta);
}

/* `flipped` says that the rows x columns matrix is stored as its transpose. */
static pumice_status draw_matrix(struct trial *trial, struct array_request request, bool flipped,
                                 bool read, struct array **array)
{
    int64_t rows = request.rows;
    if (flipped) {
        request.rows = request.columns;
        request.columns = rows;
    }
    request.strided = !random_one_in(&trial->random, 3);
    TRY(trial_array(trial, request, array));
    if (read)
        array_randomise(trial, *array);
    return PUMICE_OK;
}

static pumice_status draw_arrays(struct trial *trial, struct product *product)
{
    pumice_gemm_params *p = &product->params;
    bool by_columns = p->layout == PUMICE_COLUMN_MAJOR, read = product->alpha != 0;
    TRY(draw_matrix(trial, (struct array_request){"A", p->type, p->m, p->k},
                    by_columns != p->transpose_a, read, &product->a));
    TRY(draw_matrix(trial, (struct array_request){"B", p->type, p->k, p->n},
                    by_columns != p->transpose_b, read, &product->b));
    TRY(draw_matrix(trial, (struct array_request){"C", p->c_type, p->m, p->n, .is_output = true},
                    by_columns, p->beta != 0, &product->c));
    if (random_one_in(&trial->random, 5)) {
        TRY(draw_matrix(trial, (struct array_request){"the bias", p->c_type, 1, p->n}, false, true,
                        &product->bias));
        p->bias = product->bias->device;
    }
    p->a = product->a->device;
    p->b = product->b->device;
    p->c = product->c->device;
    p->lda = product->a->stride;
    p->ldb = product->b->stride;
    p->ldc = product->c->stride;
    return PUMICE_OK;
}

/* An operand as `count` lines of k doubles, in memory to free(). */
static double *lines_of(const struct array *array, bool stored_as_lines, int64_t count, int64_t k)
{
    double *lines = calloc((size_t)(count * k + 1), sizeof *lines);
    for (int64_t line = 0; line < count && lines; line++)
        for (int64_t i = 0; i < k; i++)
            lines[line * k + i] =
                stored_as_lines ? array_given(array, line, i) : array_given(array, i, line);
    return lines;
}

/* The slack is the classic bound for k roundings, doubled, as tensor cores round toward zero. */
static pumice_status check_element(const struct product *product, const double *a, const double *b,
                                   int64_t row, int64_t column)
{
    const pumice_gemm_params *p = &product->params;
    double sum = 0, magnitude = 0;
    for (int64_t i = 0; i < p->k && product->alpha != 0; i++) {
        sum += a[i] * b[i];
        magnitude += fabs(a[i] * b[i]);
    }
    int64_t major = p->layout ? column : row, minor = p->layout ? row : column;
    double old = p->beta != 0 ? p->beta * array_given(product->c, major, minor) : 0;
    double bias = product->bias ? array_given(product->bias, 0, column) : 0;
    double expected = product->alpha * sum + old + bias;
    double slack = (double)(p->k + 4) * (p->type == PUMICE_F64 ? 0x1p-52 : 0x1p-23) *
                   (fabs(product->alpha) * magnitude + fabs(old) + fabs(bias));
    return array_expect(product->c, major, minor,
                        p->activation == PUMICE_RELU ? fmax(expected, 0) : expected, slack);
}

static pumice_status check_result(const struct product *product)
{
    const pumice_gemm_params *p = &product->params;
    bool by_columns = p->layout == PUMICE_COLUMN_MAJOR;
    double *a = lines_of(product->a, by_columns == p->transpose_a, p->m, p->k);
    double *b = lines_of(product->b, by_columns != p->transpose_b, p->n, p->k);
    pumice_status status = a && b ? PUMICE_OK : OUT_OF_HOST_MEMORY();
    for (int64_t i = 0; i < p->m * p->n && status == PUMICE_OK; i++)
        status =
            check_element(product, a + i / p->n * p->k, b + i % p->n * p->k, i / p->n, i % p->n);
    free(a);
    free(b);
    return status;
}

pumice_status trial_gemm(struct trial *trial)
{
    struct product product = {0};
    draw_parameters(trial, &product);
    TRY(draw_arrays(trial, &product));
    pumice_plan plan = {.size = sizeof plan};
    trial->refused = pumice_gemm_plan(trial->queue, &product.params, &plan) == PUMICE_UNSUPPORTED;
    if (trial->refused)
        return PUMICE_OK;
    TRY(trial_upload(trial));
    TRY(pumice_gemm(trial->queue, &product.params));
    TRY(trial_download(trial));
    return check_result(&product);
}
