#include "compat/layers/product.h"

#include <math.h>
#include <stdlib.h>

#include "compat/layers/streams.h"
#include "compat/layers/util.h"
#include "pumice/detail/status_impl.h"
#include "pumice/detail/type_table.h"

bool types_are_served(const struct config *config)
{
    pumice_type type = config->type, c_type = config->c_type, scalar_type = config->scalar_type;
    if (is_fp8(type))
        return is_fp8(config->b_type) && is_float_or_half(c_type) && scalar_type == PUMICE_F32;
    if (config->b_type != type)
        return false;
    if (type == PUMICE_I8)
        return c_type == scalar_type && (c_type == PUMICE_I32 || c_type == PUMICE_F32);
    if (type == PUMICE_F16 && scalar_type == PUMICE_F16)
        return c_type == type;
    pumice_type accumulator = type_info(type).accumulator;
    return accumulator && scalar_type == accumulator && (c_type == type || c_type == accumulator);
}

bool sizes_are_valid(const struct product *p, const struct config *config, int64_t least_ld)
{
    int64_t a_rows = config->transpose_a ? p->k : p->m;
    int64_t b_rows = config->transpose_b ? p->n : p->k;
    return p->m >= 0 && p->n >= 0 && p->k >= 0 && p->count >= 0 &&
           p->a.ld >= MAX(a_rows, least_ld) && p->b.ld >= MAX(b_rows, least_ld) &&
           MIN(p->c.ld, p->d.ld) >= MAX(p->m, least_ld);
}

/* ---- Scalars ---- */

static struct scalar value_of(const void *scalar, pumice_type type)
{
    const float *floats = scalar;
    const double *doubles = scalar;
    switch (type) {
    case PUMICE_F16:          return (struct scalar){pumice_f16_to_float(*(const uint16_t *)scalar)};
    case PUMICE_F32:          return (struct scalar){floats[0]};
    case PUMICE_F64:          return (struct scalar){doubles[0]};
    case PUMICE_I32:          return (struct scalar){*(const int32_t *)scalar};
    case PUMICE_C32:          return (struct scalar){floats[0], floats[1]};
    case PUMICE_C64:          return (struct scalar){doubles[0], doubles[1]};
    case PUMICE_DEFAULT_TYPE:
    case PUMICE_BF16:
    case PUMICE_I64:
    case PUMICE_U8:
    case PUMICE_I8:
    case FP8_TYPES:           break; /* no product is computed in these */
    }
    return (struct scalar){NAN};
}

pumice_status scalar_read(const struct config *config, const void *scalar, struct scalar *value)
{
    union {
        uint16_t f16;
        int32_t i32;
        float floats[2];
        double doubles[2];
    } copy = {.doubles = {0}};
    if (config->scalars_on_device) {
        struct stream *stream;
        TRY(stream_find(config->device, config->stream, &stream));
        TRY(pumice_copy(stream->queue, &copy, scalar,
                        (uint64_t)pumice_type_bytes(config->scalar_type)));
        scalar = &copy;
    }
    *value = value_of(scalar, config->scalar_type);
    return PUMICE_OK;
}

bool scalar_is(const struct config *config, const void *scalar, double wanted)
{
    struct scalar value;
    return scalar && scalar_read(config, scalar, &value) == PUMICE_OK && value.re == wanted &&
           value.im == 0;
}

/* The scalar of a term that has no matrices is zero. Others stay on the device if they are there,
 * so that nothing waits. */
static struct scalar pass_scalar(const struct config *config, const void *scalar, bool has_matrices,
                                 const void **on_device)
{
    if (has_matrices && !config->scalars_on_device)
        return value_of(scalar, config->scalar_type);
    *on_device = has_matrices ? scalar : NULL;
    return (struct scalar){0};
}

/* ---- Out of place: Pumice adds to its result, so D starts as a copy of C ---- */

static void *member(const struct matrix *matrix, int64_t index, pumice_type type)
{
    return matrix->data ? (char *)matrix->data + index * matrix->step * pumice_type_bytes(type)
                        : NULL;
}

static pumice_status copy_columns(pumice_queue *queue, const struct product *p, pumice_type type,
                                  void *d, const void *c, int64_t columns)
{
    uint64_t bytes = (uint64_t)pumice_type_bytes(type);
    if (c == d)
        return PUMICE_OK;
    return pumice_copy_2d(queue, d, (uint64_t)p->d.ld * bytes, c, (uint64_t)p->c.ld * bytes,
                          (uint64_t)p->m * bytes, (uint64_t)columns);
}

/* The lists are on the device, so this waits for the stream. */
static pumice_status copy_indirect(pumice_queue *queue, const struct product *p, pumice_type type)
{
    void **c = (void **)calloc((size_t)p->count, 2 * sizeof *c);
    if (!c)
        return OUT_OF_HOST_MEMORY();
    void **d = c + p->count;
    uint64_t list_bytes = (uint64_t)p->count * sizeof *c;
    pumice_status status = pumice_copy(queue, (void *)c, p->c.data, list_bytes);
    if (status == PUMICE_OK)
        status = pumice_copy(queue, (void *)d, p->d.data, list_bytes);
    for (int64_t i = 0; i < p->count && status == PUMICE_OK; i++)
        status = copy_columns(queue, p, type, d[i], c[i], p->n);
    free((void *)c);
    return status;
}

static bool has_even_columns(const struct matrix *matrix, int64_t columns)
{
    return matrix->step % columns == 0 && matrix->step / columns == matrix->ld;
}

static pumice_status copy_c_to_d(pumice_queue *queue, const struct product *p, pumice_type type)
{
    if (p->indirect)
        return copy_indirect(queue, p, type);
    if (has_even_columns(&p->c, p->n) && has_even_columns(&p->d, p->n))
        return copy_columns(queue, p, type, (void *)p->d.data, p->c.data, p->n * p->count);
    for (int64_t i = 0; i < p->count; i++)
        TRY(copy_columns(queue, p, type, member(&p->d, i, type), member(&p->c, i, type), p->n));
    return PUMICE_OK;
}

/* ---- Running ---- */

/* Under graph capture, or with memory full, there may be no scratch to be had. A kernel that is
 * asked for by name does not split k, which is what most scratch is for, but can be far slower. So
 * can the one that multiplies complex matrices with no copies. */
static pumice_status multiply(pumice_queue *queue, pumice_gemm_params params, bool no_fallback)
{
    pumice_status status = pumice_gemm(queue, &params);
    if (!no_fallback || (status != PUMICE_NO_MEMORY && status != PUMICE_INVALID_ARGUMENT))
        return status;
    pumice_plan plan = {sizeof plan};
    TRY(pumice_gemm_plan(queue, &params, &plan));
    params.kernel = is_complex(params.type) ? "complex-direct" : plan.kernel;
    return pumice_gemm(queue, &params);
}

/* The vendors allow steps that Pumice's batches do not: backwards, or between results that are
 * less than a column apart. */
static pumice_status multiply_batch(pumice_queue *queue, const struct product *p,
                                    pumice_gemm_params params, bool no_fallback)
{
    pumice_gemm_batch batch = {sizeof batch, p->count,  p->b.step,
                               p->a.step,    p->d.step, .indirect = p->indirect};
    if (p->indirect || (p->a.step >= 0 && p->b.step >= 0 && p->d.step >= p->m)) {
        params.batch = &batch;
        return multiply(queue, params, no_fallback);
    }
    for (int64_t i = 0; i < p->count; i++) {
        params.a = member(&p->b, i, params.type);
        params.b = member(&p->a, i, params.b_type);
        params.c = member(&p->d, i, params.c_type);
        TRY(multiply(queue, params, no_fallback));
    }
    return PUMICE_OK;
}

/* Pumice is given the transposed product, by rows, which puts the bias along its columns. */
pumice_status product_run(const struct product *p, const struct config *config)
{
    pumice_gemm_params params = {
        .size = sizeof params,
        .m = p->n,
        .n = p->m,
        .k = p->k,
        .type = config->b_type,
        .c_type = config->c_type,
        .transpose_a = config->transpose_b,
        .transpose_b = config->transpose_a,
        .a = p->b.data,
        .b = p->a.data,
        .c = (void *)p->d.data,
        .lda = p->b.ld,
        .ldb = p->a.ld,
        .ldc = p->d.ld,
        .bias = p->bias,
        .activation = p->activation,
        .precision = config->precision,
        .scalar_type = config->scalar_type,
        .a_scale = p->b_scale.data ? &p->b_scale : NULL,
        .b_scale = p->a_scale.data ? &p->a_scale : NULL,
        .b_type = config->type,
        .conjugate_a = config->conjugate_b,
        .conjugate_b = config->conjugate_a,
    };
    struct scalar alpha =
        pass_scalar(config, p->alpha, p->k && p->a.data && p->b.data, &params.device_alpha);
    struct scalar beta = pass_scalar(config, p->beta, p->c.data != NULL, &params.device_beta);
    params.alpha = &alpha.re, params.alpha_imaginary = alpha.im;
    params.beta = beta.re, params.beta_imaginary = beta.im;

    struct stream *stream;
    TRY(stream_find(config->device, config->stream, &stream));
    bool in_place = p->c.data == p->d.data && (p->count == 1 || p->c.step == p->d.step);
    if (!in_place && (beta.re != 0 || beta.im != 0 || params.device_beta))
        TRY(copy_c_to_d(stream->queue, p, config->c_type));
    TRY(multiply_batch(stream->queue, p, params, config->no_fallback));
    stream_trim(stream);
    return PUMICE_OK;
}
