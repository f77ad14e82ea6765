/* Which bags are each feature's, how they are pooled, and where their outputs lie. A call says so
 * either once for all its tables, or in a pumice_feature for each. */
#include <inttypes.h>

#include "base/number.h"
#include "base/util.h"
#include "ops/embed/lookup.h"

#define MOST_BAGS INT64_C(0xffffffff)

/* The stride of the caller's array is the size of the caller's struct, which may not be ours. */
static pumice_status read_feature(const pumice_embed_params *params, int64_t number,
                                  pumice_feature *feature)
{
    if (!params->features) {
        *feature = (pumice_feature){.batch = params->batch, .pooling = params->pooling};
        return PUMICE_OK;
    }
    size_t stride = params->features[0].size;
    TRY(struct_import(feature, sizeof *feature,
                      (const char *)params->features + (size_t)number * stride, "pumice_feature"));
    if (feature->size != stride)
        return INVALID("its `size` is %zu, and the first feature's %zu", feature->size, stride);
    return PUMICE_OK;
}

static pumice_status about_feature(const struct lookup *lookup, int64_t number,
                                   pumice_status status)
{
    return lookup->params.features ? WITH_CONTEXT(status, "feature %" PRId64, number) : status;
}

/* ---- Bags ---- */

static pumice_status check_pooling(pumice_pooling pooling)
{
    switch (pooling) {
    case PUMICE_POOL_SUM:
    case PUMICE_POOL_MEAN:
    case PUMICE_POOL_MAX:
    case PUMICE_POOL_NONE: return PUMICE_OK;
    }
    return INVALID("`pooling` is %d, which is not a pumice_pooling", pooling);
}

static pumice_status add_bags(struct lookup *lookup, int64_t number)
{
    struct bags *bags = &lookup->bags;
    struct bag_table *table = &lookup->tables[number].bag;
    pumice_feature feature;
    TRY(read_feature(&lookup->params, number, &feature));
    TRY(check_pooling(feature.pooling));
    if (number > 0 && bags->pooled != (feature.pooling != PUMICE_POOL_NONE))
        return INVALID("either all features are pooled, or none is: make a call for each kind");
    if (feature.batch < 0 || feature.batch > MOST_BAGS - bags->bag_count)
        return INVALID("`batch` is %" PRId64 ": there must be from 0 to 2^32 - 1 bags in all",
                       feature.batch);
    table->first_bag = (uint32_t)bags->bag_count;
    table->bag_count = (uint32_t)feature.batch;
    table->pooling = (uint32_t)feature.pooling & 3;
    bags->bag_count += feature.batch;
    bags->pooled = feature.pooling != PUMICE_POOL_NONE;
    lookup->poolings |= 1U << feature.pooling;
    return PUMICE_OK;
}

pumice_status import_features(struct lookup *lookup)
{
    pumice_embed_params *params = &lookup->params;
    int64_t greatest_batch = 0;
    for (int64_t number = 0; number < params->table_count; number++) {
        TRY(about_feature(lookup, number, add_bags(lookup, number)));
        greatest_batch = MAX(greatest_batch, (int64_t)lookup->tables[number].bag.bag_count);
    }
    params->batch = greatest_batch;
    params->pooling = pooling_of(&lookup->tables[0].bag);
    return PUMICE_OK;
}

/* ---- Outputs ---- */

static pumice_status place_side_by_side(struct lookup *lookup, struct output_array array)
{
    int64_t count = lookup->params.table_count, bytes = pumice_type_bytes(array.type), width = 0;
    for (int64_t number = 0; number < count; number++) {
        struct bag_table *table = &lookup->tables[number].bag;
        int64_t column = lookup->bags.pooled ? width : 0;
        table->output_offset = column * bytes;
        width = column + table->columns;
    }
    TRY(check_matrix(array.name, array.data, array.type, output_rows(&lookup->params), width,
                     &array.stride));
    for (int64_t number = 0; number < count; number++)
        lookup->tables[number].bag.output_pitch = array.stride * bytes;
    return PUMICE_OK;
}

/* `placed` says whether the first feature has a place of its own. */
static pumice_status place_feature(struct lookup *lookup, int64_t number, bool placed,
                                   struct output_array array)
{
    struct bag_table *table = &lookup->tables[number].bag;
    int bytes = pumice_type_bytes(array.type);
    pumice_feature feature;
    TRY(read_feature(&lookup->params, number, &feature));
    if (placed != (feature.output_stride != 0))
        return INVALID("either all features have an `output_stride`, or none has");
    if (!placed)
        return feature.output_offset ? INVALID("`output_offset` needs an `output_stride`")
                                     : PUMICE_OK;
    if (!lookup->bags.pooled)
        return INVALID("`output_stride` goes with pooling only");
    if (feature.output_offset < 0 || feature.output_offset > LARGEST_ARRAY / bytes)
        return INVALID("`output_offset` is %" PRId64 ": it must be from 0 to 2^56 bytes",
                       feature.output_offset);
    TRY(check_matrix(array.name, array.data, array.type, feature.batch, table->columns,
                     &feature.output_stride));
    table->output_offset = feature.output_offset * bytes;
    table->output_pitch = feature.output_stride * bytes;
    return PUMICE_OK;
}

pumice_status lookup_place_outputs(struct lookup *lookup, struct output_array array)
{
    const pumice_embed_params *params = &lookup->params;
    pumice_feature first;
    TRY(read_feature(params, 0, &first));
    bool placed = first.output_stride != 0;
    if (placed && array.stride)
        return INVALID("the features have strides of their own, so `%s_stride` must be 0",
                       array.name);
    for (int64_t number = 0; params->features && number < params->table_count; number++)
        TRY(about_feature(lookup, number, place_feature(lookup, number, placed, array)));
    return placed ? PUMICE_OK : place_side_by_side(lookup, array);
}
