#include "compat/layers/gemv.h"

#include <stdlib.h>

#include "compat/layers/streams.h"
#include "compat/layers/util.h"

struct product gemv_as_product(const struct gemv *call, bool transposed)
{
    return (struct product){
        .routine = call->routine,
        .handle = call->handle,
        .m = 1,
        .n = transposed ? call->n : call->m,
        .k = transposed ? call->m : call->n,
        .count = call->count,
        .alpha = call->alpha,
        .beta = call->beta,
        .a = call->x,
        .b = call->a,
        .c = call->y,
        .d = call->y,
        .compute_type = call->a.type,
        .indirect = call->indirect,
    };
}

/* ---- Vectors that run backwards, which a contraction takes and GEMM does not ---- */

static void *first_element(const void *data, int64_t ld, int64_t length, pumice_type type)
{
    return data ? (char *)data - MIN(ld, 0) * (length - 1) * pumice_type_bytes(type) : NULL;
}

/* `params` has all but the tensors. */
static pumice_status contract(pumice_queue *queue, const struct product *p,
                              const struct config *config, pumice_contract_params params)
{
    int64_t across = config->transpose_b ? 1 : p->b.ld, along = config->transpose_b ? p->b.ld : 1;
    pumice_view x = {sizeof x, first_element(p->a.data, p->a.ld, p->k, config->type), 2,
                     (int64_t[]){p->count, p->k}, (int64_t[]){p->a.step, p->a.ld}};
    pumice_view a = {sizeof a, (void *)p->b.data, 3, (int64_t[]){p->count, p->n, p->k},
                     (int64_t[]){p->b.step, across, along}};
    pumice_view y = {sizeof y, first_element(p->d.data, p->d.ld, p->n, config->type), 2,
                     (int64_t[]){p->count, p->n}, (int64_t[]){p->d.step, p->d.ld}};
    params.equation = "bk,bnk->bn", params.a = &x, params.b = &a, params.c = &y;
    return pumice_contract(queue, &params);
}

/* The lists are on the device, so this waits for the stream. */
static pumice_status contract_each(pumice_queue *queue, const struct product *p,
                                   const struct config *config, pumice_contract_params params)
{
    const void *lists[] = {p->a.data, p->b.data, p->d.data};
    void **members = (void **)calloc((size_t)p->count, sizeof lists);
    if (!members)
        return OUT_OF_HOST_MEMORY();
    pumice_status status = PUMICE_OK;
    for (int i = 0; i < COUNT_OF(lists) && status == PUMICE_OK; i++)
        if (lists[i])
            status = pumice_copy(queue, (void *)(members + i * p->count), lists[i],
                                 (uint64_t)p->count * sizeof *members);
    struct product one = *p;
    one.count = 1;
    for (int64_t i = 0; i < p->count && status == PUMICE_OK; i++) {
        one.a.data = members[i];
        one.b.data = members[p->count + i];
        one.d.data = members[2 * p->count + i];
        status = contract(queue, &one, config, params);
    }
    free((void *)members);
    return status;
}

pumice_status gemv_run(const struct product *p, const struct config *config)
{
    if (p->a.ld > 0 && p->d.ld > 0)
        return product_run(p, config);
    struct scalar alpha, beta;
    struct stream *stream;
    TRY(scalar_read(config, p->alpha, &alpha));
    TRY(scalar_read(config, p->beta, &beta));
    TRY(stream_find(config->device, config->stream, &stream));
    pumice_contract_params params = {.size = sizeof params,
                                     .type = config->type,
                                     .alpha = &alpha.re,
                                     .beta = beta.re,
                                     .conjugate_b = config->conjugate_b,
                                     .alpha_imaginary = alpha.im,
                                     .beta_imaginary = beta.im};
    TRY((p->indirect ? contract_each : contract)(stream->queue, p, config, params));
    stream_trim(stream);
    return PUMICE_OK;
}
