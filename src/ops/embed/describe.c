/* Putting a plan's tables in the workspace, for the kernels that fetch and train. */
#include "base/util.h"
#include "ops/embed/cache.h"
#include "ops/embed/plan.h"

struct batch batch_lay_out(const struct batch_plan *plan, struct bump_allocator *allocator)
{
    struct batch batch = {plan->lookup->bags, .feature_count = plan->count};
    batch.summary = bump_allocate(allocator, 1, sizeof *batch.summary);
    batch.features = bump_allocate(allocator, plan->count, sizeof *batch.features);
    batch.facts = bump_allocate(allocator, plan->count, sizeof *batch.facts);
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

static struct feature feature_of(const struct batch_plan *plan, int i, pumice_optimizer optimizer)
{
    const struct lookup_table *table = &plan->tables[i];
    const pumice_table *given = &table->given;
    struct feature feature = {
        .table = table->bag,
        .cache = given->cache ? given->cache->cache : (struct cache){.row_bytes = table->row_bytes},
        .random_state = optimizer ? given->random_state : NULL,
        .first_key = plan->table_keys[i].first,
        .owner = plan->table_keys[i].owner,
        .type = (uint8_t)given->type,
        .fetched = is_fetched(plan, i),
    };
    for (int slot = 0; slot < slot_count(optimizer); slot++)
        feature.slots[slot] = slot_data(given, slot_of(optimizer, slot));
    return feature;
}

pumice_status batch_describe(const struct launcher *launcher, const struct batch_plan *plan,
                             const struct batch *batch, const struct step_inputs *step)
{
    const struct lookup *lookup = plan->lookup;
    describe_args args = {*batch, lookup->caches ? lookup->caches->totals : NULL, *step};
    for (; args.first < plan->count; args.first += args.count) {
        args.count = MIN(FEATURES_PER_LAUNCH, plan->count - args.first);
        for (int i = 0; i < args.count; i++)
            args.features[i] = feature_of(plan, args.first + i, step->optimizer);
        if (runs_on_cpu(lookup))
            TRY(launch_on_cpu(launcher, "describe", describe_on_cpu, &args, sizeof args));
        else
            TRY(launch_threads(launcher, VARIANT(FAMILY_DESCRIBE), "describe", 1, &args,
                               sizeof args));
    }
    return PUMICE_OK;
}
