#include "ops/embed/pooling.h"

#include <inttypes.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"
#include "ops/embed/division.h"

/* ---- Planning ---- */

/* The most bytes of a row that can be loaded at once. A fetched row starts on 16 bytes, wherever
 * its table does. */
static int access_for(const struct batch_plan *batch, int i)
{
    const struct lookup_table *table = &batch->tables[i];
    return widest_access_for(
        (is_fetched(batch, i) ? (uint64_t)table->row_bytes : row_alignments(table)) |
        (uint64_t)batch->lookup->widest_access);
}

/* The columns that a lane takes: the most that whole accesses allow, but no more than leaves work
 * for most of a group. */
static int values_for(const struct batch_plan *batch, int i)
{
    const struct lookup_table *table = &batch->tables[i];
    int32_t columns = table->bag.columns;
    int access = access_for(batch, i);
    if (table->given.quantization) {
        int bits = code_layout(table->given.quantization, columns).bits;
        if (access >= 4 && columns % 8 == 0 && columns > 4 * GROUP_LANES)
            return 8;
        return access >= bits / 2 && columns % 4 == 0 ? 4 : 1;
    }
    int values = MAX(1, access / pumice_type_bytes(table->given.type));
    while (values > 2 && columns <= values / 2 * GROUP_LANES)
        values /= 2;
    return values;
}

void plan_pooling(const struct batch_plan *batch, struct pooling_plan *plan)
{
    plan->count = 0;
    for (int i = 0; i < batch->count; i++) {
        const pumice_table *given = &batch->tables[i].given;
        struct table_class wanted = {(uint8_t)given->type, (uint8_t)given->quantization,
                                     is_fetched(batch, i)};
        struct table_class *class = plan->classes, *end = class + plan->count;
        while (class < end &&
               (class->type != wanted.type || class->quantization != wanted.quantization ||
                class->fetched != wanted.fetched))
            class++;
        if (class == end)
            plan->classes[plan->count++] = wanted;
        plan->class_of[i] = (uint8_t)(class - plan->classes);
        plan->values_of[i] = (uint8_t)values_for(batch, i);
        class->values |= plan->values_of[i];
    }
}

void explain_pooling(const struct pooling_plan *plan, pumice_plan *explained)
{
    for (const struct table_class *class = plan->classes; class < plan->classes + plan->count;
         class++)
        for (int values = 8; values; values /= 2) {
            const char *how = class->fetched ? "staged " : "";
            if (!(class->values & values))
                continue;
            if (class->quantization)
                text_append(explained->reason, sizeof explained->reason,
                            "; %squantized rows, %d codes at a time", how, values);
            else
                text_append(explained->reason, sizeof explained->reason,
                            "; %s%s rows in %d-byte loads", how, type_name(class->type),
                            values * pumice_type_bytes(class->type));
        }
}

/* ---- Launching ---- */

/* The tables of a class that have bags, among a range of the window's. */
struct launch_plan {
    const struct batch_plan *batch;
    const struct pooling_plan *pooling;
    int class, begin, end;
    struct pooling_work work;
    struct division division;
};

static bool is_in_launch(const struct launch_plan *plan, int i)
{
    return plan->pooling->class_of[i] == plan->class && plan->batch->tables[i].bag.bag_count;
}

static struct variant module_for(struct table_class class)
{
    if (!class.quantization)
        return VARIANT(FAMILY_EMBED, class.type);
    return VARIANT(code_layout(class.quantization, 0).bits == 8 ? FAMILY_EMBED_INT8
                                                                : FAMILY_EMBED_INT4);
}

static bool has_aligned_output(const pumice_embed_params *params, const struct bag_table *table,
                               int values)
{
    return widest_access_for((uintptr_t)params->output |
                             (uint64_t)(table->output_pitch | table->output_offset)) >=
           MIN(16, values * pumice_type_bytes(params->output_type));
}

/* The lanes that one of the table's rows needs in direct.c, or 0 if that cannot serve it. */
static int64_t direct_lanes_of(const struct batch_plan *batch, int i)
{
    const struct lookup *lookup = batch->lookup;
    const struct lookup_table *table = &batch->tables[i];
    int64_t lanes = table->row_bytes / DIRECT_BYTES;
    bool is_plain = !table->given.quantization && !is_fetched(batch, i) &&
                    pooling_adds(pooling_of(&table->bag)) && has_one_batch(lookup);
    bool fits = lanes > DIRECT_ROWS / 2 && lookup->bags.index_count <= INT32_MAX &&
                lookup->bags.bag_count <= INT32_MAX / 2 / lanes &&
                table->row_bytes <= INT32_MAX / 2;
    bool serves = is_plain && fits && access_for(batch, i) == DIRECT_BYTES &&
                  has_aligned_output(&lookup->params, &table->bag,
                                     DIRECT_BYTES / pumice_type_bytes(table->given.type));
    return serves ? lanes : 0;
}

/* Takes up to `most` tables from `begin` on, and divides their work. */
static void plan_launch(struct launch_plan *plan, int begin, int most)
{
    const struct lookup *lookup = plan->batch->lookup;
    struct pooling_work work = {.least_strips = INT64_MAX};
    for (plan->begin = plan->end = begin; plan->end < plan->batch->count && work.tables < most;
         plan->end++) {
        if (!is_in_launch(plan, plan->end))
            continue;
        const struct bag_table *table = &plan->batch->tables[plan->end].bag;
        uint32_t values = plan->pooling->values_of[plan->end];
        int64_t strips = strips_of(table->columns, values);
        int64_t lanes = direct_lanes_of(plan->batch, plan->end);
        bool is_alike = work.tables == 0 || lanes == work.direct_lanes;
        work.direct_lanes = is_alike && work.tables < TABLES_IN_ARGUMENTS ? lanes : 0;
        work.tables++;
        work.bags += table->bag_count;
        work.most_bags = MAX(work.most_bags, (int64_t)table->bag_count);
        work.strips += (double)strips * table->bag_count;
        work.least_strips = MIN(work.least_strips, strips);
        work.most_long_strips =
            MAX(work.most_long_strips,
                (int64_t)strips_of(table->columns, MIN(values, MOST_LONG_VALUES)));
    }
    plan->work = work;
    const struct builtin_module *module =
        builtin_module(module_for(plan->pooling->classes[plan->class]));
    if (work.tables)
        plan->division = divide_pooling(&lookup->bags, &work,
                                        (int64_t)lookup->queue->device->chip->compute_units *
                                            module->blocks_per_unit);
}

/* The indices of fetched rows are their addresses, or NOWHERE for an entry that has no row. */
static void read_as_fetched(struct bag_table *table)
{
    table->data = NULL;
    table->rows = INT64_MAX;
    table->row_pitch = 1;
    table->padding_index = NOWHERE;
    table->has_padding = true;
}

/* A table has a share for each strip. Where batches differ, it has that for each tile's worth. */
static uint64_t shares_of(const struct launch_plan *plan, int i)
{
    const struct bag_table *table = &plan->batch->tables[i].bag;
    int64_t tiles = has_one_batch(plan->batch->lookup)
                        ? 1
                        : divide_up(table->bag_count, plan->division.tile_strips);
    return (uint64_t)tiles * strips_of(table->columns, plan->pooling->values_of[i]);
}

static void describe_tables(const void *context, void *tables)
{
    const struct launch_plan *plan = context;
    const struct lookup *lookup = plan->batch->lookup;
    struct launch_table *table = tables;
    table->first_share = 0;
    for (int i = plan->begin; i < plan->end; i++) {
        if (!is_in_launch(plan, i))
            continue;
        table->bag = plan->batch->tables[i].bag;
        table->values = plan->pooling->values_of[i];
        table->aligned_output =
            has_aligned_output(&lookup->params, &table->bag, (int)table->values);
        if (plan->pooling->classes[plan->class].fetched)
            read_as_fetched(&table->bag);
        if (has_one_batch(lookup)) {
            table->bag.first_bag = table->bag.number;
            table->bag.bag_count = 1;
        }
        table[1].first_share = table->first_share + shares_of(plan, i);
        table++;
    }
}

static pumice_status launch_direct(const struct launcher *launcher, const struct launch_plan *plan,
                                   bool runs_beside)
{
    const struct lookup *lookup = plan->batch->lookup;
    const struct pooling_work *work = &plan->work;
    int bag_bits = 64 - __builtin_clzll((uint64_t)work->direct_lanes - 1);
    int group_lanes = MIN(1 << bag_bits, launcher->queue->device->chip->wave_size);
    int64_t blocks = divide_up(work->most_bags << bag_bits, DIRECT_THREADS);
    pumice_type type = plan->pooling->classes[plan->class].type;
    direct_args args = {
        .bags = lookup->bags,
        .output = lookup->params.output,
        .type = type,
        .output_type = lookup->params.output_type,
        .batch = (uint32_t)work->most_bags,
        .row_bytes = (uint32_t)work->direct_lanes * DIRECT_BYTES,
        .blocks_per_table = wide_divisor_of((uint32_t)blocks),
        .bag_bits = (uint32_t)bag_bits,
        .group_lanes = (uint32_t)group_lanes,
        .group_mask = UINT64_MAX >> (64 - group_lanes),
        .least_long_length = plan->division.long_bags.least_length,
        .checks_first_offset = lookup->params.offsets_start_at_zero,
        .runs_beside = runs_beside,
    };
    for (int i = plan->begin, count = 0; i < plan->end; i++)
        if (is_in_launch(plan, i))
            args.tables[count++] = plan->batch->tables[i].bag;
    return launch_blocks(launcher,
                         VARIANT(FAMILY_EMBED_DIRECT, type == PUMICE_BF16 ? PUMICE_F16 : type),
                         "pool_directly", blocks * work->tables, &args, sizeof args);
}

/* Launches pool.c, which has only the long bags if the division is direct. */
static pumice_status launch(const struct launcher *launcher, const struct launch_plan *plan,
                            const void *stored, const fetch_args *fetched)
{
    const struct lookup *lookup = plan->batch->lookup;
    const struct division *division = &plan->division;
    struct table_class class = plan->pooling->classes[plan->class];
    bool one_batch = has_one_batch(lookup);
    bag_args args = {
        .bags = lookup->bags,
        .output = lookup->params.output,
        .output_type = lookup->params.output_type,
        .quantization = class.quantization,
        .long_bags = division->long_bags,
        .most_bags = (uint32_t)plan->work.most_bags,
        .bag_unit = one_batch ? (uint32_t)plan->work.most_bags : 1,
        .blocks_per_share =
            one_batch ? (uint32_t)divide_up(plan->work.most_bags, division->tile_strips) : 1,
        .tile_positions = (uint32_t)division->tile_positions,
        .table_count = (uint32_t)plan->work.tables,
        .weighs_tables = division->weighs_tables,
        .checks_first_offset = lookup->params.offsets_start_at_zero,
        .runs_beside = division->is_direct && division->scans_last,
        .stored = stored,
    };
    if (!stored)
        describe_tables(plan, args.tables);
    if (class.fetched) {
        args.bags.indices = fetched->locations;
        args.bags.wide_indices = true;
        args.bags.spans = fetched->spans;
    }

    double long_blocks = (double)args.long_bags.scanners * args.long_bags.copies,
           blocks = long_blocks;
    for (int i = plan->begin; i < plan->end && args.bags.pooled && !division->is_direct; i++)
        blocks += is_in_launch(plan, i) ? (double)shares_of(plan, i) * args.blocks_per_share : 0;
    if (!args.bags.pooled) {
        int64_t ranges = args.bags.index_count / division->tile_positions;
        blocks = (double)(ranges + plan->work.tables);
    }
    bool may_lose_a_bag = args.bags.pooled && args.bags.offsets && !args.long_bags.scanners &&
                          args.bags.index_count >= UINT32_MAX - GROUP_LANES;
    if (may_lose_a_bag)
        return FAILURE(PUMICE_UNSUPPORTED,
                       "a call may have 2^31 bags or 2^32 indices, but not both");
    if (blocks > INT32_MAX)
        return FAILURE(
            PUMICE_UNSUPPORTED,
            "the output is too large for one call: it takes %.0f blocks, and the limit is 2^31",
            blocks);
    args.long_bags.first_block = division->scans_last ? (uint32_t)(blocks - long_blocks) : 0;
    return launch_blocks(launcher, module_for(class), "pool_bags", (int64_t)blocks, &args,
                         sizeof args);
}

static pumice_status pool_planned(const struct launcher *launcher, const struct launch_plan *plan,
                                  const void *stored, const fetch_args *fetched)
{
    const struct division *division = &plan->division;
    if (launcher->dry_run && plan->work.direct_lanes) { /* the bags' lengths may yet change */
        TRY(launch_direct(launcher, plan, false));
        return launch(launcher, plan, stored, fetched);
    }
    if (!division->is_direct)
        return launch(launcher, plan, stored, fetched);
    bool scans = division->long_bags.scanners, scans_first = scans && !division->scans_last;
    if (scans_first)
        TRY(launch(launcher, plan, stored, fetched));
    TRY(launch_direct(launcher, plan, scans_first));
    return scans && !scans_first ? launch(launcher, plan, stored, fetched) : PUMICE_OK;
}

/* More tables than the arguments hold are read from the device's copy of their descriptions.
 * Batches that differ would need a new copy each time, so those take a launch for as many as fit.
 */
static pumice_status pool_class(const struct launcher *launcher, struct launch_plan plan,
                                const fetch_args *fetched)
{
    plan_launch(&plan, 0, MOST_FEATURES);
    const void *stored = NULL;
    if (plan.work.tables > TABLES_IN_ARGUMENTS && has_one_batch(plan.batch->lookup))
        TRY(constant_find(launcher->queue,
                          (size_t)(plan.work.tables + 1) * sizeof(struct launch_table),
                          describe_tables, &plan, &stored));
    if (plan.work.tables > TABLES_IN_ARGUMENTS && !stored)
        plan_launch(&plan, 0, TABLES_IN_ARGUMENTS);
    for (; plan.work.tables; plan_launch(&plan, plan.end, TABLES_IN_ARGUMENTS))
        TRY(pool_planned(launcher, &plan, stored, fetched));
    return PUMICE_OK;
}

pumice_status pool_tables(const struct launcher *launcher, const struct batch_plan *batch,
                          const struct pooling_plan *plan, const fetch_args *fetched)
{
    for (int class = 0; class < plan->count; class++)
        TRY(pool_class(launcher, (struct launch_plan){batch, plan, class}, fetched));
    return PUMICE_OK;
}
