/* Importing a backward call's arguments. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "ops/embed/cache.h"
#include "ops/train/train.h"
#include "runtime/memory.h"

#define DEFAULT_EPSILON 1e-8F
#define DEFAULT_BETA1 0.9
#define DEFAULT_BETA2 0.999

static pumice_status check_not_negative(const char *name, float value)
{
    if (!isfinite(value) || value < 0)
        return INVALID("`%s` is %g, and must be positive", name, value);
    return PUMICE_OK;
}

static pumice_status check_beta(const char *name, double value)
{
    if (!(value >= 0 && value < 1))
        return INVALID("`%s` is %g, and must be from 0 to below 1", name, value);
    return PUMICE_OK;
}

static pumice_status check_scalar(const char *name, const float *value)
{
    return value ? check_vector(name, value, PUMICE_F32, 1) : PUMICE_OK;
}

static pumice_status check_settings(pumice_backward_params *params)
{
    if (!isfinite(params->learning_rate))
        return INVALID("`learning_rate` is %g", params->learning_rate);
    TRY(check_not_negative("epsilon", params->epsilon));
    TRY(check_not_negative("weight_decay", params->weight_decay));
    TRY(check_not_negative("max_gradient", params->max_gradient));
    TRY(check_beta("beta1", params->beta1));
    TRY(check_beta("beta2", params->beta2));
    if ((unsigned)params->decay_mode > PUMICE_DECAY_L2)
        return INVALID("`decay_mode` is %d, which is not a pumice_decay_mode", params->decay_mode);
    if (params->epsilon == 0)
        params->epsilon = DEFAULT_EPSILON;
    if (params->beta1 == 0 && params->beta2 == 0) {
        params->beta1 = DEFAULT_BETA1;
        params->beta2 = DEFAULT_BETA2;
    }
    TRY(check_scalar("device_learning_rate", params->device_learning_rate));
    TRY(check_scalar("gradient_scale", params->gradient_scale));
    TRY(check_scalar("skip_update", params->skip_update));
    return check_scalar("norm", params->norm);
}

static bool has_weight_gradients(const pumice_backward_params *params)
{
    return params->weight_gradients || params->weight_gradients_f64;
}

static pumice_status check_job(const pumice_backward_params *params)
{
    if (params->coalesced && (!params->sparse || params->optimizer))
        return INVALID("`coalesced` goes with `sparse`, and without `optimizer`");
    if (reads_sparse(params) && (params->gradient || has_weight_gradients(params)))
        return INVALID("`sparse` and `%s` %s a sparse gradient, and go without `gradient` "
                       "and `weight_gradients`: make two calls",
                       params->optimizer ? "optimizer" : "coalesced",
                       params->optimizer ? "apply" : "coalesce");
    if (!params->sparse && !params->optimizer && !has_weight_gradients(params))
        return INVALID("there is nothing to do: set `optimizer`, `sparse` or `weight_gradients`");
    if (!params->optimizer && (params->gradient_scale || params->skip_update))
        return INVALID("`gradient_scale` and `skip_update` go with an optimizer");
    if (params->norm && (!params->sparse || params->optimizer))
        return INVALID("`norm` goes with a call that appends to a sparse gradient");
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

static pumice_status import_sparse(const struct backward *call, const pumice_sparse_gradient *given,
                                   pumice_sparse_gradient *sparse)
{
    TRY(struct_import(sparse, sizeof *sparse, given, "pumice_sparse_gradient"));
    if (sparse->count || !call->params.entry_per_index)
        TRY(check_vector("sparse->count", sparse->count, PUMICE_I64, 1));
    TRY(check_vector("sparse->rows", sparse->rows, PUMICE_I64, sparse->capacity));
    if (sparse->tables || call->lookup.params.table_count > 1)
        TRY(check_vector("sparse->tables", sparse->tables, PUMICE_I32, sparse->capacity));
    if (is_f64(&call->lookup))
        return check_matrix("sparse->values_f64", sparse->values_f64, PUMICE_F64, sparse->capacity,
                            call->widest, &sparse->stride);
    sparse->values_f64 = NULL;
    return check_matrix("sparse->values", sparse->values, PUMICE_F32, sparse->capacity,
                        call->widest, &sparse->stride);
}

static pumice_status import_sparse_gradients(struct backward *call)
{
    const pumice_backward_params *params = &call->params;
    pumice_sparse_gradient *in = &call->sparse_in, *out = &call->sparse_out;
    *in = *out = (pumice_sparse_gradient){0};
    if (params->sparse)
        TRY(import_sparse(call, params->sparse, reads_sparse(params) ? in : out));
    if (!params->coalesced)
        return PUMICE_OK;
    TRY(WITH_CONTEXT(import_sparse(call, params->coalesced, out), "`%s`", "coalesced"));
    if (in->count == out->count ||
        (in->capacity && out->capacity && (in->rows == out->rows || in->values == out->values)))
        return INVALID("`coalesced` has the memory of `sparse`, and needs its own");
    return PUMICE_OK;
}

static pumice_status check_gradients(struct backward *call)
{
    pumice_backward_params *params = &call->params;
    const pumice_embed_params *forward = &call->lookup.params;
    if (!params->gradient_type)
        params->gradient_type = forward->output_type;
    TRY(check_output_type(&call->lookup, "gradient_type", params->gradient_type));
    TRY(lookup_place_outputs(&call->lookup, (struct output_array){"gradient", params->gradient,
                                                                  params->gradient_type,
                                                                  params->gradient_stride}));
    if (has_weight_gradients(params) && !takes_weights(&call->lookup))
        return INVALID("`weight_gradients` goes with sum and mean pooling only");
    if (params->weight_gradients)
        TRY(check_vector("weight_gradients", params->weight_gradients, PUMICE_F32,
                         forward->index_count));
    if (params->weight_gradients_f64)
        TRY(check_vector("weight_gradients_f64", params->weight_gradients_f64, PUMICE_F64,
                         forward->index_count));
    return PUMICE_OK;
}

static pumice_status check_precision(const struct backward *call)
{
    const pumice_backward_params *params = &call->params;
    bool f64 = is_f64(&call->lookup);
    if (f64 && (params->optimizer || params->coalesced || params->norm))
        return FAILURE(PUMICE_UNSUPPORTED,
                       "f64 tables have gradients, but no `optimizer`, `coalesced` or `norm`");
    if (f64 ? params->weight_gradients != NULL : params->weight_gradients_f64 != NULL)
        return INVALID("`weight_gradients_f64` goes with f64 tables, and `weight_gradients` with "
                       "all others");
    return PUMICE_OK;
}

static pumice_status check_entry_per_index(const struct backward *call)
{
    const pumice_backward_params *params = &call->params;
    const struct lookup *lookup = &call->lookup;
    const struct bag_table *table = &lookup->tables[0].bag;
    if (!params->sparse || reads_sparse(params) || params->norm || has_weight_gradients(params) ||
        params->max_gradient != 0)
        return INVALID("`entry_per_index` goes with `gradient` and `sparse` alone");
    if (lookup->params.table_count > 1 || !table->rows || may_leave_out(&lookup->bags, table) ||
        pooling_of(table) == PUMICE_POOL_MAX || params->gradient_type != PUMICE_F32)
        return FAILURE(PUMICE_UNSUPPORTED,
                       "`entry_per_index` takes one table that has rows, an f32 gradient, and no "
                       "padding, skipped indices or max pooling");
    if (call->entries > MIN(call->sparse_out.capacity, INT32_MAX))
        return INVALID("there are %" PRId64 " indices, and `sparse` has room for %" PRId64,
                       call->entries, MIN(call->sparse_out.capacity, INT32_MAX));
    return PUMICE_OK;
}

pumice_status backward_import(pumice_queue *queue, const pumice_backward_params *given,
                              struct backward *call)
{
    pumice_backward_params *params = &call->params;
    const pumice_embed_params *forward = &call->lookup.params;
    TRY(struct_import(params, sizeof *params, given, "pumice_backward_params"));
    TRY(check_optimizer(params->optimizer));
    TRY(check_settings(params));
    TRY(check_job(params));
    TRY(lookup_import(queue, params->forward, !reads_sparse(params), &call->lookup));
    TRY(check_precision(call));
    if (!reads_sparse(params))
        TRY(check_gradients(call));
    if (forward->table_count > MOST_FEATURES)
        return INVALID("there are %" PRId64 " tables, and a backward call takes at most %d",
                       forward->table_count, MOST_FEATURES);
    call->widest = 0;
    for (int64_t number = 0; number < forward->table_count; number++) {
        const struct lookup_table *table = &call->lookup.tables[number];
        TRY(about_table(&table->given, number, check_trainable(call, &table->given)));
        call->widest = MAX(call->widest, table->bag.columns);
    }
    TRY(import_sparse_gradients(call));
    call->entries = reads_sparse(params) ? call->sparse_in.capacity : forward->index_count;
    call->lookup.bags.skipped = NULL; /* the forward pass has counted them */
    return params->entry_per_index ? check_entry_per_index(call) : PUMICE_OK;
}

/* ---- Addresses ---- */

static bool same_state(const pumice_table *a, const pumice_table *b, pumice_optimizer optimizer)
{
    bool same = a->type == b->type && a->random_state == b->random_state;
    for (int slot = 0; slot < slot_count(optimizer); slot++)
        same &= slot_data(a, slot_of(optimizer, slot)) == slot_data(b, slot_of(optimizer, slot));
    return same;
}

/* A hash table of a call's tables, by their `data` or by their `step`. */
struct address_index {
    const struct lookup_table *tables;
    bool by_step;
    uint32_t slot_count;
    uint16_t slots[2 * MOST_FEATURES]; /* a table's number plus 1, or 0 */
};

static void start_index(struct address_index *index, const struct lookup *lookup, bool by_step)
{
    index->tables = lookup->tables;
    index->by_step = by_step;
    index->slot_count = 2 * (uint32_t)lookup->params.table_count;
    memset(index->slots, 0, index->slot_count * sizeof *index->slots);
}

static uintptr_t address_of(const struct address_index *index, int number)
{
    const struct lookup_table *table = &index->tables[number];
    return index->by_step ? (uintptr_t)table->given.step : (uintptr_t)table->bag.data;
}

/* Adds a table, and gives the first that was added with its address. */
static int first_at_address(struct address_index *index, int number)
{
    uintptr_t address = address_of(index, number);
    uint32_t slot = mix_bits((uint32_t)(address >> 3)) % index->slot_count;
    while (index->slots[slot] && address_of(index, index->slots[slot] - 1) != address)
        slot = (slot + 1) % index->slot_count;
    if (!index->slots[slot])
        index->slots[slot] = (uint16_t)(number + 1);
    return index->slots[slot] - 1;
}

/* Two views of one table that were trained apart would lose each other's updates. */
static pumice_status check_sharing(const struct backward *call)
{
    const struct lookup_table *tables = call->lookup.tables;
    int count = (int)call->lookup.params.table_count;
    struct address_index index;
    start_index(&index, &call->lookup, false);
    for (int i = 0; i < count; i++) {
        int first = first_at_address(&index, i);
        if (tables[i].bag.rows &&
            (!same_rows(&tables[first], &tables[i]) ||
             !same_state(&tables[first].given, &tables[i].given, call->params.optimizer)))
            return INVALID(
                "table %d has the `data` of table %d, but not its shape, type, state or cache", i,
                first);
    }
    start_index(&index, &call->lookup, true);
    for (int i = 0; i < count && slots_with(call->params.optimizer, PER_TABLE); i++) {
        int first = first_at_address(&index, i);
        if (tables[first].bag.data != tables[i].bag.data)
            return INVALID("table %d has the `step` of table %d, and needs its own", i, first);
    }
    return PUMICE_OK;
}

/* A store keeps all its tables' single words together. One in the same page as the last to be
 * located lies in the same kind of memory. */
struct located_word {
    uintptr_t given, address;
};

static pumice_status locate_word(pumice_device *device, const char *name, void **word,
                                 struct located_word *last)
{
    enum { PAGE = 4096 };
    uintptr_t given = (uintptr_t)*word;
    if (given && last->given && given / PAGE == last->given / PAGE) {
        *word = (void *)(last->address + (given - last->given));
        return PUMICE_OK;
    }
    TRY(memory_for_kernels(device, name, (const void **)word));
    *last = (struct located_word){given, (uintptr_t)*word};
    return PUMICE_OK;
}

static pumice_status locate_state(pumice_device *device, pumice_optimizer optimizer,
                                  pumice_table *table, struct located_word last[2])
{
    for (int number = 0; number < slot_count(optimizer); number++) {
        struct state_slot slot = slot_of(optimizer, number);
        if (slot.extent == PER_TABLE)
            TRY(locate_word(device, slot.name, slot_member(table, slot), &last[0]));
        else
            TRY(memory_unless_empty(device, slot.name, table->rows,
                                    (const void **)slot_member(table, slot)));
    }
    return locate_word(device, "random_state", (void **)&table->random_state, &last[1]);
}

static pumice_status locate_sparse(pumice_device *device, pumice_sparse_gradient *sparse)
{
    int64_t entries = sparse->capacity;
    TRY(memory_for_kernels(device, "sparse->count", (const void **)&sparse->count));
    TRY(memory_unless_empty(device, "sparse->tables", entries, (const void **)&sparse->tables));
    TRY(memory_unless_empty(device, "sparse->rows", entries, (const void **)&sparse->rows));
    if (sparse->values_f64)
        return memory_unless_empty(device, "sparse->values_f64", entries,
                                   (const void **)&sparse->values_f64);
    return memory_unless_empty(device, "sparse->values", entries, (const void **)&sparse->values);
}

pumice_status backward_locate(struct backward *call, bool dry_run)
{
    struct lookup *lookup = &call->lookup;
    pumice_device *device = lookup->queue->device;
    pumice_backward_params *params = &call->params;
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
        {"weight_gradients_f64", lookup->params.index_count, &params->weight_gradients_f64},
        {"device_learning_rate", 1, &params->device_learning_rate},
        {"gradient_scale", 1, &params->gradient_scale},
        {"skip_update", 1, &params->skip_update},
        {"norm", 1, &params->norm},
    };
    for (int i = 0; i < COUNT_OF(operands); i++)
        TRY(memory_unless_empty(device, operands[i].name, operands[i].count, operands[i].member));
    struct located_word words[2] = {0};
    TRY(locate_sparse(device, &call->sparse_in));
    TRY(locate_sparse(device, &call->sparse_out));
    for (int number = 0; number < lookup->params.table_count && params->optimizer; number++)
        TRY(about_table(
            &lookup->tables[number].given, number,
            locate_state(device, params->optimizer, &lookup->tables[number].given, words)));
    return check_sharing(call);
}
