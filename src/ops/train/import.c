/* Importing a backward call's arguments. */
#include <inttypes.h>
#include <math.h>

#include "base/util.h"
#include "ops/embed/cache.h"
#include "ops/train/train.h"
#include "runtime/memory.h"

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
    if (slot_count(optimizer) && table->optimizer && table->optimizer != optimizer)
        return INVALID("its state is for another optimizer");
    for (int number = 0; number < slot_count(optimizer); number++) {
        struct state_slot slot = slot_of(optimizer, number);
        struct slot_shape shape = slot_shape(table, slot);
        TRY(check_matrix(slot.name, slot_data(table, slot), slot.type, shape.sizes[0],
                         shape.sizes[1], &(int64_t){0}));
    }
    return PUMICE_OK;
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

static pumice_status check_gradients(struct backward *call)
{
    pumice_backward_params *params = &call->params;
    const pumice_embed_params *forward = &call->lookup.params;
    if (!params->gradient_type)
        params->gradient_type = forward->output_type;
    TRY(check_float_or_half("gradient_type", params->gradient_type));
    TRY(check_matrix("gradient", params->gradient, params->gradient_type, output_rows(forward),
                     call->lookup.width, &params->gradient_stride));
    if (params->weight_gradients && !pooling_adds(forward->pooling))
        return INVALID("`weight_gradients` goes with sum and mean pooling only");
    if (params->weight_gradients)
        TRY(check_vector("weight_gradients", params->weight_gradients, PUMICE_F32,
                         forward->index_count));
    return PUMICE_OK;
}

pumice_status backward_import(pumice_queue *queue, const pumice_backward_params *given,
                              struct backward *call)
{
    pumice_backward_params *params = &call->params;
    const pumice_embed_params *forward = &call->lookup.params;
    TRY(struct_import(params, sizeof *params, given, "pumice_backward_params"));
    TRY(check_optimizer(params->optimizer));
    TRY(check_rates(params));
    TRY(check_job(params));
    TRY(lookup_import(queue, params->forward, !applies_sparse(params), &call->lookup));
    if (!applies_sparse(params))
        TRY(check_gradients(call));
    if (forward->table_count > MOST_FEATURES)
        return INVALID("there are %" PRId64 " tables, and a backward call takes at most %d",
                       forward->table_count, MOST_FEATURES);
    call->widest = 0;
    for (int64_t number = 0; number < forward->table_count; number++) {
        const struct lookup_table *table = &call->lookup.tables[number];
        TRY(about_table(number, check_trainable(call, &table->given)));
        call->widest = MAX(call->widest, table->bag.columns);
    }
    call->sparse = (pumice_sparse_gradient){0};
    if (params->sparse)
        TRY(check_sparse(call));
    call->entries = applies_sparse(params) ? call->sparse.capacity : forward->index_count;
    return PUMICE_OK;
}

/* ---- Addresses ---- */

static bool same_state(const pumice_table *a, const pumice_table *b, pumice_optimizer optimizer)
{
    bool same = a->type == b->type && a->random_state == b->random_state;
    for (int slot = 0; slot < slot_count(optimizer); slot++)
        same &= slot_data(a, slot_of(optimizer, slot)) == slot_data(b, slot_of(optimizer, slot));
    return same;
}

/* Two views of one table that were trained apart would lose each other's updates. */
static pumice_status check_sharing(const struct backward *call)
{
    const struct lookup_table *tables = call->lookup.tables;
    for (int i = 1; i < call->lookup.params.table_count; i++) {
        int first = 0;
        while (tables[first].bag.data != tables[i].bag.data)
            first++;
        if (tables[i].bag.rows &&
            (!same_rows(&tables[first], &tables[i]) ||
             !same_state(&tables[first].given, &tables[i].given, call->params.optimizer)))
            return INVALID(
                "table %d has the `data` of table %d, but not its shape, type, state or cache", i,
                first);
    }
    return PUMICE_OK;
}

static pumice_status locate_state(pumice_device *device, pumice_optimizer optimizer,
                                  pumice_table *table)
{
    for (int number = 0; number < slot_count(optimizer); number++) {
        struct state_slot slot = slot_of(optimizer, number);
        TRY(memory_unless_empty(device, slot.name, slot_shape(table, slot).sizes[0],
                                (const void **)slot_member(table, slot)));
    }
    return memory_for_kernels(device, "random_state", (const void **)&table->random_state);
}

pumice_status backward_locate(struct backward *call, bool dry_run)
{
    struct lookup *lookup = &call->lookup;
    pumice_device *device = lookup->queue->device;
    pumice_backward_params *params = &call->params;
    pumice_sparse_gradient *sparse = &call->sparse;
    TRY(lookup_locate(lookup, dry_run));
    if (dry_run)
        return PUMICE_OK;
    const struct {
        const char *name;
        int64_t count;
        void *member;
    } operands[] = {
        {"gradient", output_rows(&lookup->params), &params->gradient},
        {"weight_gradients", lookup->params.index_count, &params->weight_gradients},
        {"device_learning_rate", 1, &params->device_learning_rate},
        {"sparse->count", 1, &sparse->count},
        {"sparse->tables", sparse->capacity, &sparse->tables},
        {"sparse->rows", sparse->capacity, &sparse->rows},
        {"sparse->values", sparse->capacity, &sparse->values},
    };
    for (int i = 0; i < COUNT_OF(operands); i++)
        TRY(memory_unless_empty(device, operands[i].name, operands[i].count, operands[i].member));
    for (int number = 0; number < lookup->params.table_count && params->optimizer; number++)
        TRY(about_table(number,
                        locate_state(device, params->optimizer, &lookup->tables[number].given)));
    return check_sharing(call);
}
