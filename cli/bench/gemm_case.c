#include "cli/bench/gemm_case.h"

#include <inttypes.h>
#include <math.h>

#include "base/number.h"
#include "base/random.h"
#include "base/util.h"

enum { SAMPLES_CHECKED = 24, SET_ALIGNMENT = 128 /* elements */, FOREIGN_VALUES = 1024 };

static int element_bytes(const struct gemm_case *product, int array)
{
    return pumice_type_bytes(array == 2 ? product->params.c_type : product->params.type);
}

static char *set_start(const struct gemm_case *product, int array, int set)
{
    const pumice_gemm_params *p = &product->params;
    const void *arrays[] = {p->a, p->b, p->c};
    return (char *)arrays[array] +
           (product->lead + set * product->set_steps[array]) * element_bytes(product, array);
}

/* `set_steps` holds the elements of one set. */
static pumice_status make_arrays(struct bench *bench, struct gemm_case *product)
{
    pumice_gemm_params *p = &product->params;
    product->queue = bench->job.queue;
    product->enqueue = pumice_gemm;
    int64_t *steps = product->set_steps, bytes = 0;
    for (int array = 0; array < 3; array++) {
        steps[array] = round_up(steps[array], SET_ALIGNMENT);
        bytes += steps[array] * element_bytes(product, array);
    }
    int sets = product->sets = sets_for(bench, bytes);
    TRY(random_fill_create(bench, p->type, &product->fill));
    TRY(random_fill_array(bench, &product->fill, product->lead + sets * steps[0], (void **)&p->a));
    TRY(random_fill_array(bench, &product->fill, product->lead + sets * steps[1], (void **)&p->b));
    return job_alloc(&bench->job, PUMICE_MEMORY_DEVICE,
                     (product->lead + sets * steps[2]) * element_bytes(product, 2), &p->c);
}

static pumice_status make_lists(struct bench *bench, struct gemm_case *product)
{
    const pumice_gemm_batch *batch = &product->batch;
    const int64_t steps[] = {batch->a_step, batch->b_step, batch->c_step};
    int64_t count = batch->count * 3 * product->sets, bytes = count * (int64_t)sizeof(void *);
    void **lists;
    TRY(job_alloc(&bench->job, PUMICE_MEMORY_PINNED, bytes, (void **)&lists));
    TRY(job_alloc(&bench->job, PUMICE_MEMORY_DEVICE, bytes, (void **)&product->lists));
    for (int64_t i = 0; i < count; i++) {
        int list = (int)(i / batch->count), array = list % 3;
        lists[i] = set_start(product, array, list / 3) +
                   i % batch->count * steps[array] * element_bytes(product, array);
    }
    return pumice_copy(product->queue, (void *)product->lists, (void *)lists, (uint64_t)bytes);
}

/* Sizes that fall from `largest` along a power curve, whose mean is about `mean`. */
static int64_t size_of_group(int64_t largest, int64_t mean, int64_t index, int64_t count)
{
    double power = (double)largest / (double)mean - 1;
    return MAX(1, llround((double)largest * pow(1 - (double)index / (double)count, power)));
}

/* A shape says only how large its groups are at most, and on average. */
static pumice_status invent_groups(struct bench *bench, const struct gemm_shape *shape, int unit,
                                   pumice_gemm_params *p)
{
    pumice_gemm_group *groups, next = {sizeof next};
    TRY(job_alloc(&bench->job, PUMICE_MEMORY_PINNED, shape->count * (int64_t)sizeof next,
                  (void **)&groups));
    for (int64_t i = 0; i < shape->count; i++) {
        next.m = size_of_group(shape->m, shape->mean_m, i, shape->count);
        next.n = size_of_group(shape->n, shape->mean_n, i, shape->count);
        next.k = size_of_group(shape->k, shape->mean_k, i, shape->count);
        next.lda = round_up(p->transpose_a ? next.m : next.k, unit);
        next.ldb = round_up(p->transpose_b ? next.k : next.n, unit);
        next.ldc = round_up(next.n, unit);
        groups[i] = next;
        next.a_offset += (p->transpose_a ? next.k : next.m) * next.lda;
        next.b_offset += (p->transpose_b ? next.n : next.k) * next.ldb;
        next.c_offset += next.m * next.ldc;
    }
    p->m = p->n = p->k = p->lda = p->ldb = p->ldc = 0;
    p->groups = groups, p->group_count = shape->count;
    return PUMICE_OK;
}

pumice_status gemm_case_of_shape(struct bench *bench, const struct gemm_shape *shape,
                                 struct gemm_case *product)
{
    int64_t m = shape->m, n = shape->n, k = shape->k;
    bool dense_is_aligned = shape_aligns_itself(shape);
    int unit = shape->aligned && !dense_is_aligned ? 8 : 1;
    pumice_gemm_params p = {sizeof p,
                            m,
                            n,
                            k,
                            shape->type,
                            shape->wide ? PUMICE_F32 : shape->type,
                            .transpose_a = shape->transpose_a,
                            .transpose_b = shape->transpose_b,
                            .lda = round_up(shape->transpose_a ? m : k, unit),
                            .ldb = round_up(shape->transpose_b ? k : n, unit),
                            .ldc = round_up(n, unit),
                            .precision = shape->tf32 ? PUMICE_ALLOW_TF32 : PUMICE_FULL_PRECISION,
                            .flags = shape->invariant ? PUMICE_BATCH_INVARIANT : 0};
    if (shape->grouped) {
        TRY(invent_groups(bench, shape, shape->aligned ? 8 : 1, &p));
        return gemm_case_of_groups(bench, p, product);
    }
    pumice_gemm_batch batch = {sizeof batch, shape->count, (p.transpose_a ? k : m) * p.lda,
                               (p.transpose_b ? n : k) * p.ldb, m * p.ldc};
    *product =
        (struct gemm_case){.params = p,
                           .batch = batch,
                           .listed = {sizeof batch, batch.count, .indirect = true},
                           .lead = !shape->aligned && dense_is_aligned,
                           .set_steps = {batch.count * batch.a_step, batch.count * batch.b_step,
                                         batch.count * batch.c_step},
                           .flops = 2.0 * (double)(batch.count * m * n) * (double)k};
    TRY(make_arrays(bench, product));
    return shape->indirect ? make_lists(bench, product) : PUMICE_OK;
}

pumice_status gemm_case_of_groups(struct bench *bench, pumice_gemm_params params,
                                  struct gemm_case *product)
{
    const pumice_gemm_group *last = &params.groups[params.group_count - 1];
    *product = (struct gemm_case){
        .params = params,
        .set_steps = {last->a_offset + (params.transpose_a ? last->k : last->m) * last->lda,
                      last->b_offset + (params.transpose_b ? last->n : last->k) * last->ldb,
                      last->c_offset + last->m * last->ldc}};
    for (const pumice_gemm_group *group = params.groups; group <= last; group++)
        product->flops += 2.0 * (double)(group->m * group->n * group->k);
    return make_arrays(bench, product);
}

pumice_status gemm_case_add_foreign_kernel(struct bench *bench, struct gemm_case *product)
{
    TRY(job_alloc(&bench->job, PUMICE_MEMORY_DEVICE, sizeof(float[2][FOREIGN_VALUES]),
                  (void **)&product->foreign));
    return pumice_fill(product->queue, product->foreign, sizeof(float[FOREIGN_VALUES]), "", 1);
}

pumice_gemm_params gemm_case_params(const struct gemm_case *product, int set)
{
    pumice_gemm_params params = product->params;
    void *arrays[3];
    for (int array = 0; array < 3; array++)
        arrays[array] = product->lists
                            ? (void *)(product->lists + (3 * set + array) * product->batch.count)
                            : set_start(product, array, set);
    params.a = arrays[0];
    params.b = arrays[1];
    params.c = arrays[2];
    if (!params.groups)
        params.batch = product->lists ? &product->listed : &product->batch;
    return params;
}

pumice_status gemm_case_enqueue(void *context, int set)
{
    const struct gemm_case *product = context;
    pumice_gemm_params params = gemm_case_params(product, set);
    if (product->foreign)
        TRY(pumice_convert(product->queue, &(pumice_convert_params){
                                               sizeof(pumice_convert_params), 1, FOREIGN_VALUES,
                                               product->foreign, product->foreign + FOREIGN_VALUES,
                                               .from_type = PUMICE_F32, .to_type = PUMICE_BF16}));
    return product->enqueue(product->queue, &params);
}

/* The first sample is the last of all. */
static int64_t pick(struct random *random, int sample, int64_t count)
{
    return sample ? random_between(random, 0, count - 1) : count - 1;
}

static pumice_gemm_group pick_item(const struct gemm_case *product, struct random *random,
                                   int sample)
{
    const pumice_gemm_params *p = &product->params;
    const pumice_gemm_batch *batch = &product->batch;
    if (p->groups)
        return p->groups[pick(random, sample, p->group_count)];
    int64_t item = pick(random, sample, batch->count);
    return (pumice_gemm_group){0,
                               p->m,
                               p->n,
                               p->k,
                               p->lda,
                               p->ldb,
                               p->ldc,
                               item * batch->a_step,
                               item * batch->b_step,
                               item * batch->c_step};
}

pumice_status gemm_case_check(struct bench *bench, struct gemm_case *product)
{
    const pumice_gemm_params *p = &product->params;
    char *c = set_start(product, 2, 0);
    TRY(pumice_fill(product->queue, c,
                    (uint64_t)(product->set_steps[2] * element_bytes(product, 2)), "\xff", 1));
    TRY(gemm_case_enqueue(product, 0));
    double tolerance = p->type == PUMICE_F64              ? 1e-12
                       : is_half(p->type) || p->precision ? 1e-2
                                                          : 1e-4;
    struct random random = {0};
    for (int sample = 0; sample < SAMPLES_CHECKED; sample++) {
        pumice_gemm_group item = pick_item(product, &random, sample);
        int64_t row = pick(&random, sample, item.m), column = pick(&random, sample, item.n);
        int64_t a = product->lead + item.a_offset, b = product->lead + item.b_offset;
        double expected = 0, found;
        for (int64_t k = 0; k < item.k; k++)
            expected +=
                random_fill_at(&product->fill,
                               a + (p->transpose_a ? k * item.lda + row : row * item.lda + k)) *
                random_fill_at(&product->fill, b + (p->transpose_b ? column * item.ldb + k
                                                                   : k * item.ldb + column));
        TRY(fetch_element(bench, c, p->c_type, item.c_offset + row * item.ldc + column, &found));
        if (!(fabs(found - expected) <= tolerance * (fabs(expected) + sqrt((double)item.k) / 3)))
            return FAILURE(PUMICE_BAD_DATA, "C[%" PRId64 "][%" PRId64 "] is %g, and should be %g",
                           row, column, found, expected);
    }
    return PUMICE_OK;
}
