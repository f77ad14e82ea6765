/* Putting a plan's tables in the workspace, for the kernels that fetch and train. */
#include "base/util.h"
#include "ops/embed/cache.h"
#include "ops/embed/plan.h"

struct batch batch_lay_out(const struct batch_plan *plan, const void *stored,
                           struct bump_allocator *allocator)
{
    struct batch batch = {plan->lookup->bags, .feature_count = plan->count};
    batch.summary = bump_allocate(allocator, 1, sizeof *batch.summary);
    batch.features = bump_allocate(allocator, plan->count, sizeof *batch.features);
    batch.facts = bump_allocate(allocator, plan->count, sizeof *batch.facts);
    batch.features = stored ? (struct feature *)stored : batch.features;
    batch.are_stored = stored;
    return batch;
}

static void describe_on_cpu(const void *arguments)
{
    const describe_args *args = arguments;
    if (args->first == 0)
        start_summary(args);
    for (int i = 0; i < args->count; i++) {
        args->batch.features[args->first + i] = args->features[i];
        find_facts(args, args->first + i);
    }
}

struct description {
    const struct batch_plan *plan;
    pumice_optimizer optimizer;
};

/* It sets the members one by one, which leaves the padding as it was. */
static void describe_feature(const struct description *all, int i, struct feature *feature)
{
    const struct batch_plan *plan = all->plan;
    const struct lookup_table *table = &plan->tables[i];
    const struct table_keys *keys = &plan->table_keys[i], *owner = &plan->table_keys[keys->owner];
    const pumice_table *given = &table->given;
    feature->table = table->bag;
    feature->cache =
        given->cache ? given->cache->cache : (struct cache){.row_bytes = table->row_bytes};
    for (int slot = 0; slot < slot_count(all->optimizer); slot++)
        feature->slots[slot] = slot_data(given, slot_of(all->optimizer, slot));
    feature->random_state = all->optimizer ? given->random_state : NULL;
    feature->first_key = keys->first;
    feature->place = keys->place;
    feature->first_place = owner->place;
    feature->end_place = (uint16_t)(owner->place + owner->users);
    feature->owner = keys->owner;
    feature->type = (uint8_t)given->type;
    feature->fetched = is_fetched(plan, i);
}

static void describe_features(const void *context, void *features)
{
    const struct description *all = context;
    for (int i = 0; i < all->plan->count; i++)
        describe_feature(all, i, (struct feature *)features + i);
}

static pumice_status launch(const struct launcher *launcher, const struct lookup *lookup,
                            const describe_args *args)
{
    if (runs_on_cpu(lookup))
        return launch_on_cpu(launcher, "describe", describe_on_cpu, args, sizeof *args);
    return launch_blocks(launcher, VARIANT(FAMILY_DESCRIBE), "describe", 1, args, sizeof *args);
}

pumice_status batch_find_stored(const struct batch_plan *plan, pumice_optimizer optimizer,
                                const void **stored)
{
    const struct lookup *lookup = plan->lookup;
    *stored = NULL;
    if (plan->count <= FEATURES_PER_LAUNCH || runs_on_cpu(lookup) || !has_one_batch(lookup))
        return PUMICE_OK;
    return constant_find(lookup->queue, (size_t)plan->count * sizeof(struct feature),
                         describe_features, &(struct description){plan, optimizer}, stored);
}

pumice_status batch_describe(const struct launcher *launcher, const struct batch_plan *plan,
                             const struct batch *batch, const struct step_inputs *step)
{
    const struct lookup *lookup = plan->lookup;
    const struct description all = {plan, step->optimizer};
    describe_args args = {*batch, lookup->caches ? lookup->caches->totals : NULL, *step,
                          .first = batch->are_stored ? plan->count : 0};
    do {
        args.count = MIN(FEATURES_PER_LAUNCH, plan->count - args.first);
        for (int i = 0; i < args.count; i++)
            describe_feature(&all, args.first + i, &args.features[i]);
        TRY(launch(launcher, lookup, &args));
        args.first += args.count;
    } while (args.first < plan->count);
    return PUMICE_OK;
}
