/* The last step of the backward pass, on any GPU: each run is summed, and applied to its row or
 * appended to the sparse gradient. args.h has the method, and terms.h the lanes' columns.
 *
 * A wave has a range of the sorted items, and takes the runs that start there. It looks at a window
 * of them at a time, with an item for each lane:
 *
 *     keys      4 4 | 7 | 9 9 9 | 12 | 20 20 20 20 20 20 ...
 *               another wave's, then three runs that end in the window, then one that does not
 *
 * The runs that end in the window go to the wave's groups, one each. A run that is longer than a
 * window is summed by all the groups together, mostly from the sums of its chunks.
 *
 * A row, its state and its first gradients all start loading before any is used. Waves exchange
 * nothing and their work varies, so a block is one wave. Its shared memory (LDS) holds
 *
 *     | the table | the window's terms | the window's runs | */
#include <pumice/kernel.h>

#include "kernels/nvidia/pdl.h"
#include "kernels/train/rounding.h"

typedef pumice_f32x8 floats;
#define square_roots __builtin_elementwise_sqrt
#include "kernels/train/optimizers.h"

_Static_assert(PUMICE_BLOCK_THREADS == MOST_WAVE_THREADS, "a block can be a wave of either size");

/* The table of the window's runs. */
PUMICE_SHARED struct {
    struct feature feature;
    struct feature_facts facts;
    float rate, scale; /* the parts of the rule that only the device knows */
    float per_column;
} table;

struct staged_run {
    _Alignas(16) char *destination;
    int64_t row;
    uint32_t first, end; /* its staged terms; a long run has none */
    uint32_t salt;
    float squares; /* of its gradient, if that takes a pass of its own */
};

PUMICE_SHARED struct staged_run staged_runs[MOST_LANES];

/* Where the wave is. Registers are short, so this is kept here too. */
PUMICE_SHARED struct {
    uint32_t begin, end; /* the items of the staged runs; summing finds the end of a long one */
    uint32_t runs;       /* that are staged */
    uint32_t first_run;  /* among all; only for a sparse gradient */
    uint32_t limit;      /* the end of the wave's range */
    uint32_t items;      /* in all */
} window;

PUMICE_INLINE const struct feature *current_feature(void)
{
    return (const struct feature *)&table.feature;
}

PUMICE_INLINE bool is_in_table(uint64_t key)
{
    return key - (uint64_t)table.feature.first_key < (uint64_t)table.feature.table.rows;
}

PUMICE_INLINE void enter_table_of(const train_args *args, uint64_t key)
{
    _Static_assert(sizeof(struct feature) <= 32 * sizeof(uint64_t), "a lane for each word");
    uint32_t number = feature_of_key(&args->batch, key), lane = thread_now();
    const struct feature *feature = &args->batch.features[number];
    wave_barrier();
    if (lane < sizeof *feature / sizeof(uint64_t))
        ((PUMICE_IN_SHARED uint64_t *)&table.feature)[lane] = ((const uint64_t *)feature)[lane];
    if (lane == 0) {
        struct update_rule rule = rule_of(args);
        table.facts = args->batch.facts[number];
        table.rate = rule.rate;
        table.scale = rule.scale;
        table.per_column = 1 / (float)feature->table.columns;
    }
    wave_barrier();
}

/* Few runs have more, and the registers are better spent on more waves. */
enum { TERMS_IN_FLIGHT = 2 };

/* ---- Long runs ---- */

/* The walk along a long run. At each point it takes the largest pieces that start there and end
 * within the run: entries, then chunks, then spans, then chunks, then entries. */
struct walk {
    uint32_t at;
    int top_level; /* the highest that may still fit; below 0 the run has ended */
};

/* Stages the walk's next terms, which are all of one level. Each lane tries one. */
PUMICE_INLINE struct terms stage_next_terms(const train_args *args, uint32_t group_bits,
                                            struct walk *walk)
{
    uint32_t begin = window.begin;
    int level = 0;
    while (level < walk->top_level && walk->at > begin &&
           walk->at % (1U << bits_of_level(args, level + 1)) == 0)
        level++;
    uint32_t bits = bits_of_level(args, level), most = (uint32_t)pumice_wave_size();
    if (level < walk->top_level) {
        uint32_t above = 1U << bits_of_level(args, level + 1),
                 room = (above - walk->at % above) >> bits;
        most = room < most ? room : most;
    }
    uint32_t lane = thread_now(), first = walk->at + (lane << bits);
    uint32_t last = first + (1U << bits) - 1;
    bool exists = lane < most && last < window.items;
    uint64_t item = args->items.data[exists ? last : begin];
    bool fits = exists && key_of(&args->items, item) ==
                              (uint64_t)(table.feature.first_key + staged_runs[0].row);
    struct source source = {sum_from(args, fits ? first : 0), 1};
    if (level == 0 && fits)
        source = source_of_item(args, item);
    stage_term(source);
    uint32_t count = count_lanes(pumice_ballot(fits));
    walk->at += count << bits;
    if (count < most)
        walk->top_level = level - 1;
    return shared_terms(args, count, group_bits, level > 0);
}

/* Every lane gets the sum of its columns. */
PUMICE_INLINE pumice_f32x8 sum_long_run(const train_args *args, struct parts parts,
                                        uint32_t group_bits)
{
    struct walk walk = {window.begin, 2};
    pumice_f32x8 sum = 0;
    PUMICE_NO_UNROLL
    while (walk.top_level >= 0)
        add_terms(stage_next_terms(args, group_bits, &walk), TERMS_IN_FLIGHT, parts, &sum);
    if (pumice_thread() == 0)
        window.end = walk.at;
    return sum_over_groups(sum, group_bits);
}

/* ---- Updating ---- */

typedef const PUMICE_IN_SHARED struct staged_run *shared_run;

/* What an update depends on besides its optimizer. */
struct recipe {
    pumice_type type, source_type; /* of the table, and of the gradient */
    float max_gradient, l2_decay;
    bool has_long_run; /* and no other */
};

PUMICE_INLINE struct recipe recipe_of_window(const train_args *args)
{
    return (struct recipe){table.feature.type, args->source_type, args->max_gradient,
                           args->rule.l2_decay, !staged_runs[0].end};
}

PUMICE_INLINE char *state_of(shared_run run, pumice_optimizer optimizer, int slot)
{
    return (char *)slot_row(current_feature(), optimizer, slot, run->row);
}

PUMICE_INLINE float *row_state_at(int64_t row, pumice_optimizer optimizer)
{
    return (float *)table.feature.slots[element_slots(optimizer)] + row;
}

/* Loads that have been started. */
struct old_row {
    struct raw_values weights, states[MOST_ELEMENT_SLOTS];
    float row_state;
};

PUMICE_INLINE struct old_row load_old_row(shared_run run, pumice_optimizer optimizer,
                                          pumice_type type, struct parts parts)
{
    struct old_row old = {0};
    if (optimizer)
        old.weights = load_parts(run->destination, type, parts);
    PUMICE_UNROLL
    for (int slot = 0; slot < MOST_ELEMENT_SLOTS; slot++)
        if (slot < element_slots(optimizer))
            old.states[slot] = load_parts_of(state_of(run, optimizer, slot), 4, parts);
    if (is_rowwise(optimizer))
        old.row_state = pumice_load(row_state_at(run->row, optimizer), PUMICE_F32, 1).x;
    return old;
}

/* Where a lane loads no more than 16 bytes of a row, too few are in flight to keep the memory busy,
 * so the group's next row is asked for too. With more, that only pushes gradients out of the cache.
 */
PUMICE_INLINE void prefetch_row(uint32_t number, pumice_optimizer optimizer, pumice_type type,
                                struct parts parts)
{
    uint32_t column = pumice_thread() % 2 ? parts.columns[1] : parts.columns[0];
    uint32_t bytes = (uint32_t)float_bytes(type);
    if (optimizer && !element_slots(optimizer) && PARTS * VALUES * bytes <= 16 &&
        number < window.runs)
        prefetch_line((uintptr_t)staged_runs[number].destination + (uint64_t)column * bytes);
}

/* An optimizer's state takes their registers. Vega has 128 for each of two waves on a SIMD, and
 * NVIDIA 64 for each of the most blocks that an SM can hold. */
PUMICE_INLINE int terms_in_flight(pumice_optimizer optimizer)
{
    return element_slots(optimizer) >= (LEAST_LANES == 64 ? 1 : 2) ? 1 : TERMS_IN_FLIGHT;
}

/* Most rows have one term, which is worth a path of its own. The whole wave must call it. */
PUMICE_INLINE void add_short_run(struct terms terms, int in_flight, struct parts parts,
                                 pumice_f32x8 *sum)
{
    if (terms.limit != 0 || pumice_ballot(terms.first + 1 != terms.end)) {
        add_terms(terms, in_flight, parts, sum);
        return;
    }
    struct source source = staged_terms[terms.first];
    *sum += unpack_parts(load_parts(source.gradient, terms.type, parts), terms.type) * source.scale;
}

PUMICE_INLINE void store_strip(shared_run run, pumice_optimizer optimizer, pumice_type type,
                               struct parts parts, const struct columns *columns)
{
    PUMICE_UNROLL
    for (int slot = 0; slot < MOST_ELEMENT_SLOTS; slot++)
        if (slot < element_slots(optimizer))
            store_parts(state_of(run, optimizer, slot), PUMICE_F32, parts, columns->state[slot]);
    DISPATCH_FLOAT_TYPE(type, constant,
                        store_row(run->destination, constant, parts, columns->weights,
                                  table.feature.random_state, run->salt));
}

/* A row-wise optimizer needs the mean square of all a row's gradient before it can change any of
 * the row. So where a row has several strips, a first pass sums them only for their squares. */
enum strip_task { WHOLE_ROW, SQUARES_ONLY, EARLY_STRIP, LAST_STRIP };

/* Updates one strip of the staged runs' rows. A group that has no run of its own goes through the
 * motions on the last, and stores nothing. */
PUMICE_INLINE void update_strip(const train_args *args, pumice_optimizer optimizer,
                                struct recipe recipe, uint32_t first_column, enum strip_task task)
{
    uint32_t columns = (uint32_t)table.feature.table.columns, group_bits = group_bits_for(columns);
    struct parts parts = parts_of_strip(first_column, columns, group_bits);
    bool leads = ((uint32_t)pumice_thread() & ((1U << group_bits) - 1)) == 0;
    uint32_t groups = (uint32_t)pumice_wave_size() >> group_bits;
    pumice_f32x8 sum = recipe.has_long_run ? sum_long_run(args, parts, group_bits) : 0;
    PUMICE_NO_UNROLL
    for (uint32_t first = 0; first < window.runs; first += groups, sum = 0) {
        uint32_t number = first + ((uint32_t)pumice_thread() >> group_bits);
        bool present = number < window.runs;
        shared_run run = &staged_runs[present ? number : window.runs - 1];
        struct old_row old = load_old_row(run, optimizer, recipe.type, parts);
        prefetch_row(number + groups, optimizer, recipe.type, parts);
        struct terms terms = {run->first, run->end, 1, recipe.source_type, recipe.max_gradient};
        add_short_run(terms, terms_in_flight(optimizer), parts, &sum);
        if (!optimizer) {
            if (present)
                store_parts(run->destination, PUMICE_F32, parts, sum);
            continue;
        }

        struct update_rule rule = args->rule;
        rule.rate = table.rate;
        rule.scale = table.scale;
        rule.l2_decay = recipe.l2_decay;
        struct columns strip = {unpack_parts(old.weights, recipe.type)};
        PUMICE_UNROLL
        for (int slot = 0; slot < MOST_ELEMENT_SLOTS; slot++)
            strip.state[slot] = unpack_parts(old.states[slot], PUMICE_F32);
        pumice_f32x8 gradient = full_gradient(&rule, sum, strip.weights);
        float squares = 0;
        if (is_rowwise(optimizer)) {
            squares = sum_in_group(dot_parts(gradient, gradient, parts), group_bits);
            if (task == SQUARES_ONLY) {
                if (present && leads)
                    staged_runs[number].squares += squares;
                continue;
            }
            squares = task == WHOLE_ROW ? squares : run->squares;
        }
        struct row_step step = step_row(optimizer, &rule, table.facts.corrections, old.row_state,
                                        squares * table.per_column);
        if (is_rowwise(optimizer) && present && leads && task != EARLY_STRIP)
            pumice_store(row_state_at(run->row, optimizer), PUMICE_F32, 1, step.state);
        strip = step_columns(optimizer, &rule, step, strip, gradient);
        if (present)
            store_strip(run, optimizer, recipe.type, parts, &strip);
    }
    wave_barrier();
}

/* Rows of halves with no state beside them are so few bytes that, on NVIDIA, instructions set the
 * pace. So their usual recipes are compiled as constants. AMD's code is spared the size. */
#if defined(__AMDGCN__)
enum { HAS_USUAL_RECIPES = false };
#else
enum { HAS_USUAL_RECIPES = VALUES == 4 };
#endif

PUMICE_INLINE bool is_usual_for_halves(pumice_optimizer optimizer, struct recipe recipe)
{
    return HAS_USUAL_RECIPES && optimizer && !element_slots(optimizer) &&
           float_bytes(recipe.type) == 2 && recipe.source_type == PUMICE_F32 &&
           recipe.max_gradient == 0 && recipe.l2_decay == 0 && !recipe.has_long_run;
}

PUMICE_INLINE void update_window(const train_args *args, pumice_optimizer optimizer)
{
    const int32_t width = PARTS * VALUES * pumice_wave_size();
    int32_t last = (table.feature.table.columns - 1) / width;
    if (!last && is_usual_for_halves(optimizer, recipe_of_window(args))) {
        if (table.feature.type == PUMICE_F16)
            update_strip(args, optimizer, (struct recipe){PUMICE_F16, PUMICE_F32}, 0, WHOLE_ROW);
        else
            update_strip(args, optimizer, (struct recipe){PUMICE_BF16, PUMICE_F32}, 0, WHOLE_ROW);
        return;
    }
    PUMICE_NO_UNROLL
    for (int32_t strip = is_rowwise(optimizer) && last ? -last - 1 : 0; strip <= last; strip++) {
        enum strip_task task = !last          ? WHOLE_ROW
                               : strip < 0    ? SQUARES_ONLY
                               : strip < last ? EARLY_STRIP
                                              : LAST_STRIP;
        update_strip(args, optimizer, recipe_of_window(args),
                     (uint32_t)((strip < 0 ? ~strip : strip) * width), task);
        last = (table.feature.table.columns - 1) / width;
    }
}

/* ---- Windows ---- */

/* Stages the runs that start in the wave's range from `at` on, as far as they end in the window and
 * are of one table. If the very first item starts a longer run, it stages that. */
PUMICE_INLINE void stage_window(const train_args *args, pumice_optimizer optimizer, uint32_t at)
{
    const struct items *items = &args->items;
    uint32_t lane = thread_now(), mine = at + lane, count = window.items;
    uint64_t item = items->data[mine < count ? mine : at], key = key_of(items, item);
    uint64_t before = key_at(items, mine && mine < count ? mine - 1 : at);
    uint64_t after = key_at(items, mine + 1 < count ? mine + 1 : at);
    prefetch_line((uintptr_t)items->data + ((uint64_t)mine + MOST_LANES) * sizeof item);
    bool has_row = mine < count && key != items->no_key;
    bool starts = has_row && mine < window.limit && (mine == 0 || key != before);
    uint64_t all_starts = pumice_ballot(starts);
    uint64_t ends_ahead = pumice_ballot(mine + 1 == count || key != after) >> lane;
    struct source source = has_row && all_starts ? source_of_item(args, item) : (struct source){0};

    uint32_t first = (uint32_t)(all_starts ? lowest_lane(all_starts) : pumice_wave_size());
    uint64_t first_key = shuffle_wide(key, (int)first & (pumice_wave_size() - 1));
    if (all_starts && !is_in_table(first_key))
        enter_table_of(args, first_key);
    bool is_short = starts && ends_ahead && is_in_table(key);
    uint64_t shorts = pumice_ballot(is_short);
    uint32_t length = is_short ? (uint32_t)lowest_lane(ends_ahead) + 1 : 0;
    uint32_t runs = shorts ? count_lanes(shorts) : first == 0, number = lanes_below_in(shorts);
    uint32_t first_run = window.first_run + window.runs;
    stage_term(source);
    if (is_short || (!shorts && first == 0 && lane == 0)) {
        int64_t row = (int64_t)key - table.feature.first_key;
        if (is_rowwise(optimizer))
            prefetch_line((uintptr_t)row_state_at(row, optimizer));
        staged_runs[number] =
            (struct staged_run){open_destination(args, current_feature(), row, first_run + number),
                                row, lane, lane + length, salt_of_run(table.facts.seed, mine)};
    }
    if (shorts ? is_short && number + 1 == runs : lane == 0) {
        window.begin = at;
        window.end = shorts ? mine + length : at + first;
        window.runs = runs;
        window.first_run = first_run;
    }
    wave_barrier();
}

PUMICE_INLINE void update_rows(const train_args *args, pumice_optimizer optimizer)
{
    pdl_begin();
    uint32_t at = (uint32_t)pumice_block() * args->range, items = item_count(&args->items);
    uint32_t limit = at + args->range < items ? at + args->range : items;
    if (at >= limit || !args->batch.summary->runs || continues_run(&args->items, at, limit))
        return;
    if (pumice_thread() == 0) {
        table.feature.table.rows = 0;
        window.runs = 0;
        window.first_run = optimizer ? 0 : args->first_runs[pumice_block()];
        window.limit = limit;
        window.items = items;
    }
    wave_barrier();
    PUMICE_NO_UNROLL
    for (; at < window.limit; at = window.end) {
        stage_window(args, optimizer, at);
        if (window.runs)
            update_window(args, optimizer);
    }
}

/* Appends each run's sum to the sparse gradient. */
PUMICE_KERNEL(keep_gradient, train_args, args)
{
    update_rows(args, PUMICE_NO_OPTIMIZER);
}

/* A kernel for each optimizer, under its name in the table: sgd, adagrad and so on. */
#define OPTIMIZER_KERNEL(optimizer, name, ...) \
    PUMICE_KERNEL(name, train_args, args)      \
    {                                          \
        update_rows(args, optimizer);          \
    }

OPTIMIZER_TABLE(OPTIMIZER_KERNEL)
