#include <inttypes.h>
#include <math.h>

#include "base/util.h"
#include "ops/embed/cache.h"
#include "ops/train/train.h"

#define DEFAULT_EPSILON 1e-8F

static pumice_status check_rates(pumice_backward_params *params)
{
    if (!isfinite(params->learning_rate))
        return INVALID("`learning_rate` is %g", params->learning_rate);
    if (!isfinite(params->epsilon) || params->epsilon < 0)
        return INVALID("`epsilon` is %g, and must be positive", params->epsilon);
    if (params->epsilon == 0)
        params->epsilon = DEFAULT_EPSILON;
    if (params->device_learning_rate)
        TRY(check_vector("device_learning_rate", params->device_learning_rate, PUMICE_F32, 1));
    return PUMICE_OK;
}

static bool applies_sparse(const pumice_backward_params *params)
{
    return params->sparse && params->optimizer;
}

static pumice_status check_job(const pumice_backward_params *params)
{
    if (applies_sparse(params) && (params->gradient || params->weight_gradients))
        return INVALID(
            "`sparse` and `optimizer` apply a sparse gradient, and go without `gradient` "
            "and `weight_gradients`: make two calls");
    if (!params->sparse && !params->optimizer && !params->weight_gradients)
        return INVALID("there is nothing to do: set `optimizer`, `sparse` or `weight_gradients`");
    return PUMICE_OK;
}

static pumice_status check_trainable(const struct backward *call, const pumice_table *table)
{
    pumice_optimizer optimizer = call->params.optimizer;
    if (table->quantization)
        return INVALID("it is quantized, and so cannot be trained");
    if (optimizer && table->cache && !table->cache->group->writable)
        return INVALID("its cache is read-only, as its store was created without an optimizer");
    if (optimizer && table->random_state)
        TRY(check_vector("random_state", table->random_state, PUMICE_I64, 1));
    if (optimizer < PUMICE_ADAGRAD)
        return PUMICE_OK;
    if (table->optimizer && table->optimizer != optimizer)
        return INVALID("its state is for another optimizer");
    int64_t stride = 0;
    return check_matrix("optimizer_state", table->optimizer_state, PUMICE_F32, table->rows,
                        optimizer == PUMICE_ADAGRAD ? table->columns : 1, &stride);
}

static pumice_status check_sparse(struct backward *call)
{
    pumice_sparse_gradient *sparse = &call->sparse;
    TRY(struct_import(sparse, sizeof *sparse, call->params.sparse, "pumice_sparse_gradient"));
    TRY(check_vector("sparse->count", sparse->count, PUMICE_I64, 1));
    TRY(check_vector("sparse->rows", sparse->rows, PUMICE_I64, sparse->capacity));
    if (sparse->tables || call->lookup.params.table_count > 1)
        TRY(check_vector("sparse->tables", sparse->tables, PUMICE_I32, sparse->capacity));
    return check_matrix("sparse->values", sparse->values, PUMICE_F32, sparse->capacity,
                        call->widest, &sparse->stride);
}

static pumice_status check_forward(struct backward *call)
{
    pumice_backward_params *params = &call->params;
    pumice_embed_params *forward = &call->lookup.params;
    int64_t width;
    TRY(struct_import(forward, sizeof *forward, params->forward, "pumice_embed_params"));
    if (applies_sparse(params)) {
        *forward = (pumice_embed_params){.tables = forward->tables,
                                         .table_count = forward->table_count,
                                         .kernel = forward->kernel};
        return check_tables(forward, &width);
    }
    TRY(check_lookup(forward, &width));
    if (!params->gradient_type)
        params->gradient_type = forward->output_type;
    TRY(check_float_or_half("gradient_type", params->gradient_type));
    TRY(check_matrix("gradient", params->gradient, params->gradient_type, output_rows(forward),
                     width, &params->gradient_stride));
    if (params->weight_gradients && forward->pooling > PUMICE_POOL_MEAN)
        return INVALID("`weight_gradients` goes with sum and mean pooling only");
    if (params->weight_gradients)
        TRY(check_vector("weight_gradients", params->weight_gradients, PUMICE_F32,
                         forward->index_count));
    return PUMICE_OK;
}

pumice_status backward_check(pumice_queue *queue, const pumice_backward_params *given,
                             struct backward *call)
{
    REQUIRE(queue);
    pumice_backward_params *params = &call->params;
    const pumice_embed_params *forward = &call->lookup.params;
    TRY(struct_import(params, sizeof *params, given, "pumice_backward_params"));
    TRY(check_optimizer(params->optimizer));
    TRY(check_rates(params));
    TRY(check_job(params));
    TRY(check_forward(call));
    if (forward->table_count > MOST_FEATURES)
        return INVALID("there are %" PRId64 " tables, and a backward call takes at most %d",
                       forward->table_count, MOST_FEATURES);
    call->widest = 0;
    for (int64_t number = 0; number < forward->table_count; number++) {
        pumice_table table = embed_table(forward, number);
        TRY(about_table(number, check_trainable(call, &table)));
        call->widest = MAX(call->widest, (int32_t)table.columns);
    }
    call->sparse = (pumice_sparse_gradient){0};
    if (params->sparse)
        TRY(check_sparse(call));
    call->entries = applies_sparse(params) ? call->sparse.capacity : forward->index_count;
    return lookup_start(queue, &call->lookup);
}

/* Two views of one table that were trained apart would lose each other's updates. */
pumice_status backward_check_sharing(const struct backward *call)
{
    const struct lookup *lookup = &call->lookup;
    for (int i = 1; i < lookup->count; i++) {
        pumice_table table = embed_table(&lookup->params, i);
        int first = 0;
        while (lookup->tables[first].data != lookup->tables[i].data)
            first++;
        pumice_table other = embed_table(&lookup->params, first);
        if (table.rows && other.rows &&
            (lookup->tables[i].owner != first || table.type != other.type ||
             table.optimizer_state != other.optimizer_state ||
             table.random_state != other.random_state))
            return INVALID(
                "table %d has the `data` of table %d, but not its shape, type, state or cache", i,
                first);
    }
    return PUMICE_OK;
}
