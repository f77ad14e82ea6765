/* What a GEMM case must give, in float64 and from the public header's words alone. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "conformance/gemm.h"

static double factor_of(const struct product *product, int64_t item, enum role role, int64_t line,
                        int64_t k)
{
    const struct array *array = product->scale_arrays[role];
    const pumice_gemm_scale *scale = &product->scales[role];
    if (!array)
        return 1;
    bool has_no_gaps = !scale->line_stride && !scale->depth_stride;
    int64_t at = item * scale->step;
    if (scale->lines)
        at += line / scale->lines * (has_no_gaps ? array->columns : scale->line_stride);
    if (scale->depth)
        at += k / scale->depth * (has_no_gaps ? 1 : scale->depth_stride);
    return element_get(array->host, PUMICE_F32, at);
}

/* An item's operand as lines of k doubles, with their factors, in memory to free(). */
static double *lines_of(const struct product *product, const struct item *item, enum role role)
{
    const struct array *array = product->arrays[role];
    bool stored_as_lines = is_flipped(&product->params, role) == (role == B);
    int64_t count = role == A ? item->m : item->n, first = item->first_row[role];
    double *lines = calloc((size_t)(count * item->k + 1), sizeof *lines);
    for (int64_t i = 0; i < count && lines; i++)
        for (int64_t j = 0; j < item->k; j++) {
            int64_t line = i + (role == A ? item->top : item->left), k = j + item->first_k;
            double value = stored_as_lines ? array_given(array, first + line, k)
                                           : array_given(array, first + k, line);
            lines[i * item->k + j] =
                value * factor_of(product, item - product->items, role, line, k);
        }
    return lines;
}

struct sum {
    double value, magnitude; /* of the terms, and of their absolute values */
};

static double unit_of(const pumice_gemm_params *p)
{
    return ldexp(1, 1 - type_info(p->type == PUMICE_F64 ? PUMICE_F64 : PUMICE_F32).digits);
}

/* The classic bound for k roundings, doubled, as tensor cores round toward zero. Sums of integers
 * have none, and their slack is for this file's own arithmetic. */
static double slack_of_sum(const struct product *product, int64_t k, struct sum sum)
{
    const pumice_gemm_params *p = &product->params;
    double unit = unit_of(p), scaling = p->a_scale || p->b_scale ? 4 : 0;
    if (p->type == PUMICE_I8 && p->b_type == PUMICE_I8 && !product->scales[A].depth &&
        !product->scales[B].depth)
        return (4 + scaling) * unit * fabs(sum.value) + (double)k * 0x1p-51 * sum.magnitude;
    /* Hopper's tensor cores keep only about 14 bits within each 128 k of fp8. */
    bool cuts_sums =
        is_fp8(p->type) && is_fp8(p->b_type) && strstr(p->kernel, "hopper") == p->kernel;
    bool cuts_operands = p->type == PUMICE_F32 && p->precision == PUMICE_ALLOW_TF32;
    return (((double)k + 4 + scaling) * unit + (cuts_sums || cuts_operands ? 0x1p-10 : 0)) *
           sum.magnitude;
}

static uint32_t wrapped(double integer)
{
    return (uint32_t)(int64_t)integer;
}

/* `row` and `column` count from the start of the item's C, which with ends is the whole. */
static pumice_status check_element(const struct product *product, const struct item *item,
                                   struct sum sum, int64_t row, int64_t column)
{
    const pumice_gemm_params *p = &product->params;
    const struct array *c = product->arrays[C];
    int64_t major = item->first_row[C] + (p->layout ? column : row);
    int64_t minor = p->layout ? row : column;
    double old = product->beta != 0 ? array_given(c, major, minor) : 0;
    double bias = p->bias ? array_given(product->arrays[BIAS], item->first_row[BIAS], column) : 0;
    double x = product->alpha * sum.value + product->beta * old + bias, unit = unit_of(p);
    double slack = fabs(product->alpha) * slack_of_sum(product, item->k, sum) +
                   4 * unit * (fabs(product->beta * old) + fabs(bias));
    if (p->c_type == PUMICE_I32) {
        x = (int32_t)(wrapped(product->alpha) * wrapped(sum.value) +
                      wrapped(product->beta) * wrapped(old) + wrapped(bias));
        slack = 0;
    }
    if (p->activation == PUMICE_GELU) /* whose slope is at most 1.13 */
        return array_expect(c, major, minor,
                            x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))),
                            1.2 * slack + 8 * unit * fabs(x));
    return array_expect(c, major, minor, p->activation == PUMICE_RELU ? fmax(x, 0) : x, slack);
}

static struct sum sum_of(const double *a, const double *b, int64_t k)
{
    struct sum sum = {0};
    for (int64_t i = 0; i < k; i++) {
        sum.value += a[i] * b[i];
        sum.magnitude += fabs(a[i] * b[i]);
    }
    return sum;
}

static pumice_status check_item(const struct product *product, const struct item *item)
{
    double *a = lines_of(product, item, A), *b = lines_of(product, item, B);
    pumice_status status = a && b ? PUMICE_OK : OUT_OF_HOST_MEMORY();
    int64_t k = product->alpha != 0 ? item->k : 0;
    for (int64_t i = 0; i < item->m * item->n && status == PUMICE_OK; i++) {
        int64_t row = i / item->n, column = i % item->n;
        status = check_element(product, item, sum_of(a + row * k, b + column * k, k),
                               item->top + row, item->left + column);
    }
    free(a);
    free(b);
    return status;
}

/* A group narrower than the widest leaves the ends of its rows alone. */
static pumice_status check_margin(const struct product *product, const struct item *item)
{
    const struct array *c = product->arrays[C];
    bool by_columns = product->params.layout == PUMICE_COLUMN_MAJOR;
    int64_t rows = by_columns ? item->n : item->m, columns = by_columns ? item->m : item->n;
    int64_t bytes = pumice_type_bytes(c->type);
    for (int64_t row = item->first_row[C]; row < item->first_row[C] + rows; row++) {
        int64_t at = (row * c->stride + columns) * bytes;
        if (memcmp((char *)c->host + at, (char *)c->result + at,
                   (size_t)((c->columns - columns) * bytes)) != 0)
            return MISMATCH("row %" PRId64 " of C was changed past its group's end", row);
    }
    return PUMICE_OK;
}

pumice_status check_gemm_results(const struct product *product)
{
    for (int i = 0; i < product->count; i++) {
        TRY(check_item(product, &product->items[i]));
        if (product->kind == GROUPED)
            TRY(check_margin(product, &product->items[i]));
    }
    return PUMICE_OK;
}
