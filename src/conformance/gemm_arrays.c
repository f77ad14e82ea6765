/* The arrays of a GEMM case, and the parameters that describe them. */
#include <math.h>

#include "conformance/gemm.h"

/* Integers take their whole range. A few values of fp8 are so small as to be subnormal or zero. */
static void randomise(struct trial *trial, struct array *array)
{
    struct random *random = &trial->random;
    if (is_plain_float(array->type)) {
        array_randomise(trial, array);
        return;
    }
    for (int64_t row = 0; row < array->rows; row++)
        for (int64_t column = 0; column < array->columns; column++) {
            int power = !is_fp8(array->type)       ? type_info(array->type).digits
                        : random_one_in(random, 8) ? -4
                                                   : 3;
            double value = ldexp(random_real(random), power);
            if (is_fp8(array->type) && fabs(value) < 0x1p-14) /* as a half it might be flushed */
                value = 0;
            element_set(array->host, array->type, row * array->stride + column, value);
        }
}

static bool is_divided(const struct product *product, enum role role)
{
    static const enum role whole[] = {
        [PUMICE_RAGGED_M] = B, [PUMICE_RAGGED_N] = A, [PUMICE_RAGGED_K] = C};
    return product->kind == DIVIDED && role != BIAS && role != whole[product->batch.ragged];
}

/* A batch may share one A, B or bias. */
static pumice_status draw_array(struct trial *trial, struct product *product, enum role role)
{
    static const char *const names[] = {"A", "B", "C", "the bias"};
    const pumice_gemm_params *p = &product->params;
    bool shared = is_divided(product, role) ||
                  (product->kind != GROUPED && role != C && random_one_in(&trial->random, 4));
    struct array request = {names[role], type_of(p, role),
                            .strided = !random_one_in(&trial->random, 3), .is_output = role == C};
    for (int i = 0; i < product->count; i++) {
        struct item *item = &product->items[i];
        int64_t rows = role == BIAS ? 1 : role == B ? item->k : item->m;
        int64_t columns = role == A ? item->k : item->n;
        item->first_row[role] = shared ? 0 : request.rows;
        request.rows = item->first_row[role] + (is_flipped(p, role) ? columns : rows);
        request.columns = MAX(request.columns, is_flipped(p, role) ? rows : columns);
    }
    TRY(trial_array(trial, &product->arrays[role], request));
    if (role == BIAS || (role == C ? product->beta : product->alpha) != 0)
        randomise(trial, product->arrays[role]);
    return PUMICE_OK;
}

/* The factors lie line by line or depth by depth, with gaps or without. A batch may share them. */
static pumice_status draw_scale(struct trial *trial, struct product *product, enum role role)
{
    struct random *random = &trial->random;
    pumice_gemm_scale *scale = &product->scales[role];
    const struct item *item = product->items;
    int64_t lines = scale->lines ? divide_up(role == A ? item->m : item->n, scale->lines) : 1;
    int64_t depths = scale->depth ? divide_up(MAX(item->k, 1), scale->depth) : 1;
    bool by_lines = random_one_in(random, 2), strided = random_one_in(random, 2);
    int64_t rows = by_lines ? lines : depths,
            copies = random_one_in(random, 3) ? 1 : product->count;
    TRY(TRIAL_ARRAY(trial, &product->scale_arrays[role], role == A ? "A's scale" : "B's scale",
                    PUMICE_F32, copies * rows, by_lines ? depths : lines, strided));
    struct array *array = product->scale_arrays[role];
    if (product->alpha != 0)
        array_randomise(trial, array);
    scale->data = array->device;
    scale->step = copies > 1 ? rows * array->stride : 0;
    if (strided || !by_lines) {
        scale->line_stride = by_lines ? array->stride : 1;
        scale->depth_stride = by_lines ? 1 : array->stride;
    }
    return PUMICE_OK;
}

static int64_t offset_of(const struct product *product, int item, enum role role)
{
    const struct array *array = product->arrays[role];
    return array && item < product->count ? product->items[item].first_row[role] * array->stride
                                          : 0;
}

static void describe_groups(struct product *product)
{
    for (int i = 0; i < product->count; i++) {
        const struct item *item = &product->items[i];
        product->groups[i] = (pumice_gemm_group){sizeof(pumice_gemm_group),
                                                 item->m,
                                                 item->n,
                                                 item->k,
                                                 product->arrays[A]->stride,
                                                 product->arrays[B]->stride,
                                                 product->arrays[C]->stride,
                                                 offset_of(product, i, A),
                                                 offset_of(product, i, B),
                                                 offset_of(product, i, C),
                                                 offset_of(product, i, BIAS)};
    }
    product->params.groups = product->groups;
    product->params.group_count = product->count;
}

static pumice_status list_pointers(struct trial *trial, const struct product *product,
                                   enum role role, const void **list)
{
    struct array *array;
    const struct array *of = product->arrays[role];
    TRY(TRIAL_ARRAY(trial, &array, "pointers", PUMICE_I64, 1, product->count));
    for (int i = 0; i < product->count; i++)
        ((char **)array->host)[i] =
            (char *)of->device + offset_of(product, i, role) * pumice_type_bytes(of->type);
    *list = array->device;
    return PUMICE_OK;
}

/* What lies past the last end becomes one more item, unless that is only terms of sums. */
static pumice_status divide_items(struct trial *trial, struct product *product)
{
    struct array *ends;
    TRY(TRIAL_ARRAY(trial, &ends, "the ends", PUMICE_I32, 1, product->count));
    product->batch.ends = ends->device;
    pumice_ragged axis = product->batch.ragged;
    struct item *rest = &product->items[product->count];
    *rest = rest[-1];
    rest->k = 0;
    int64_t start = 0;
    for (int i = 0; i <= product->count; i++) {
        struct item *item = &product->items[i];
        int64_t end = item == rest ? *ragged_size(product, item) : product->ends[i];
        if (item != rest)
            element_set(ends->host, PUMICE_I32, i, (double)end);
        *ragged_size(product, item) = end - start;
        *(axis == PUMICE_RAGGED_M   ? &item->top
          : axis == PUMICE_RAGGED_N ? &item->left
                                    : &item->first_k) = start;
        start = end;
    }
    product->count += axis != PUMICE_RAGGED_K;
    return PUMICE_OK;
}

static pumice_status describe_batch(struct trial *trial, struct product *product)
{
    pumice_gemm_params *p = &product->params;
    p->m = product->items[0].m, p->n = product->items[0].n, p->k = product->items[0].k;
    p->lda = product->arrays[A]->stride;
    p->ldb = product->arrays[B]->stride;
    p->ldc = product->arrays[C]->stride;
    pumice_gemm_batch *batch = &product->batch;
    *batch =
        (pumice_gemm_batch){sizeof *batch, product->count, .bias_step = offset_of(product, 1, BIAS),
                            .indirect = product->kind == INDIRECT, .ragged = batch->ragged};
    p->batch = product->kind == SINGLE ? NULL : batch;
    if (batch->indirect) {
        TRY(list_pointers(trial, product, A, &p->a));
        TRY(list_pointers(trial, product, B, &p->b));
        return list_pointers(trial, product, C, (const void **)&p->c);
    }
    batch->a_step = offset_of(product, 1, A);
    batch->b_step = offset_of(product, 1, B);
    batch->c_step = offset_of(product, 1, C);
    return product->kind == DIVIDED ? divide_items(trial, product) : PUMICE_OK;
}

/* The host's alpha and beta are then wrong, to show that they are ignored. */
static pumice_status move_scalars(struct trial *trial, struct product *product)
{
    static const double wrong = 0;
    pumice_gemm_params *p = &product->params;
    struct array *array;
    p->scalar_type = p->c_type == PUMICE_I32 ? PUMICE_I32 : trial_type(trial, is_plain_float);
    TRY(TRIAL_ARRAY(trial, &array, "the scalars", p->scalar_type, 1, 2));
    element_set(array->host, p->scalar_type, 0, product->alpha);
    element_set(array->host, p->scalar_type, 1, product->beta);
    p->device_alpha = array->device;
    p->device_beta = (char *)array->device + pumice_type_bytes(p->scalar_type);
    p->alpha = &wrong;
    p->beta = product->beta == 0;
    return PUMICE_OK;
}

pumice_status draw_gemm_arrays(struct trial *trial, struct product *product)
{
    pumice_gemm_params *p = &product->params;
    for (enum role role = A; role <= C; role++)
        TRY(draw_array(trial, product, role));
    for (enum role role = A; role <= B; role++)
        if (product->scales[role].size)
            TRY(draw_scale(trial, product, role));
    if (product->has_bias) {
        TRY(draw_array(trial, product, BIAS));
        p->bias = product->arrays[BIAS]->device;
    }
    p->a = product->arrays[A]->device;
    p->b = product->arrays[B]->device;
    p->c = product->arrays[C]->device;
    if (product->has_device_scalars)
        TRY(move_scalars(trial, product));
    if (product->kind != GROUPED)
        return describe_batch(trial, product);
    describe_groups(product);
    return PUMICE_OK;
}
