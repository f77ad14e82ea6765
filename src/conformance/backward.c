/* Cases for the backward pass. It updates the tables, or makes a sparse gradient, or does the one
 * by way of the other. After a bad index it must change nothing. */
#include <math.h>
#include <stdlib.h>

#include "base/number.h"
#include "base/util.h"
#include "conformance/bags.h"
#include "conformance/optimizers.h"
#include "kernels/embed/bags.h"
#include "pumice/detail/optimizer_table.h"

_Static_assert((1 + MOST_SLOTS) * MOST_TABLES + 20 <= MOST_ARRAYS,
               "a trial has room for each table, its state, and the call's other arrays");

/* How the gradient gets to the optimizer, if there is one. */
enum route {
    FUSED,
    BY_SPARSE_GRADIENT,
    BY_COALESCING, /* the batch is appended twice, and so the gradient is doubled */
};

struct step_form {
    struct batch_form batch;
    pumice_optimizer optimizer;
    enum route route;
    bool rounds_at_random, has_weight_gradients;
    bool decays, clamps, scales, is_skipped;
    pumice_decay_mode decay_mode;
};

struct drawn_sparse {
    pumice_sparse_gradient gradient;
    struct array *count, *tables, *rows, *values;
};

struct step {
    const struct step_form *form;
    struct drawn_bags bags;
    pumice_backward_params update; /* the optimizer's settings */
    double scale;
    struct drawn_sparse first, last; /* the first is only for coalescing */
    struct array *states[MOST_TABLES][MOST_SLOTS], *weight_gradients, *norm;

    /* Of the table being checked. */
    struct sum *sums;
    bool on_grid;

    int64_t entries_checked;
    double squares, squares_of_slack; /* over those entries */
};

static bool is_owner(const struct step *step, int t)
{
    return !step->form->batch.tables[t].shared;
}

static bool has_f64_tables(const struct step_form *form)
{
    return form->batch.output_type == PUMICE_F64;
}

static bool updates(const struct step *step)
{
    return step->form->optimizer && !step->form->is_skipped && !step->bags.bad.kind;
}

/* ---- Drawing ---- */

static pumice_status add_output(struct step *step, const char *name, pumice_type type, int64_t rows,
                                int64_t columns, struct array **array)
{
    return TRIAL_ARRAY(step->bags.trial, array, name, type, rows, columns, false, true);
}

/* Values are from 1/4 to 9/4, and a count of steps is small or in the thousands. */
static pumice_status draw_slot(struct step *step, int t, int number)
{
    struct random *random = &step->bags.trial->random;
    struct state_slot slot = slot_of(step->form->optimizer, number);
    struct slot_shape shape = slot_shape(&step->bags.tables[t], slot);
    struct array **array = &step->states[t][number];
    if (is_owner(step, t)) {
        TRY(add_output(step, slot.name, slot.type, shape.sizes[0], shape.sizes[1], array));
        for (int64_t i = 0; i < shape.sizes[0] * shape.sizes[1]; i++)
            element_set((*array)->host, slot.type, i,
                        slot.extent == PER_TABLE
                            ? (double)random_between(random, 0, random_one_in(random, 4) ? 5000 : 6)
                            : random_real(random) + 1.25);
    } else {
        *array = step->states[t - 1][number];
    }
    *slot_member(&step->bags.tables[t], slot) = (*array)->device;
    return PUMICE_OK;
}

static pumice_status draw_states(struct step *step)
{
    struct array *seeds = NULL;
    if (step->form->rounds_at_random)
        TRY(add_output(step, "random states", PUMICE_I64, 1, step->bags.params.table_count,
                       &seeds));
    for (int t = 0, owner = 0; t < step->bags.params.table_count; t++) {
        owner = is_owner(step, t) ? t : owner;
        step->bags.tables[t].random_state = seeds ? (uint64_t *)seeds->device + owner : NULL;
        for (int number = 0; number < slot_count(step->form->optimizer); number++)
            TRY(draw_slot(step, t, number));
    }
    return PUMICE_OK;
}

/* It has room for so many batches, whose entries are no more than their indices or their rows. */
static pumice_status draw_sparse(struct step *step, int batches, struct drawn_sparse *sparse)
{
    bool f64 = has_f64_tables(step->form);
    int64_t rows = 0, widest = 0, indices = step->bags.params.index_count;
    for (int t = 0; t < step->bags.params.table_count; t++) {
        rows += step->bags.tables[t].rows;
        widest = MAX(widest, step->bags.tables[t].columns);
    }
    int64_t capacity = batches * (f64 ? indices : MIN(indices, rows)) + 1;
    TRY(add_output(step, "count", PUMICE_I64, 1, 1, &sparse->count));
    TRY(add_output(step, "tables", PUMICE_I32, 1, capacity, &sparse->tables));
    TRY(add_output(step, "rows", PUMICE_I64, 1, capacity, &sparse->rows));
    TRY(add_output(step, "values", f64 ? PUMICE_F64 : PUMICE_F32, capacity, widest,
                   &sparse->values));
    *(int64_t *)sparse->count->host = 0;
    void *values = sparse->values->device;
    sparse->gradient = (pumice_sparse_gradient){sizeof sparse->gradient,
                                                capacity,
                                                sparse->count->device,
                                                sparse->tables->device,
                                                sparse->rows->device,
                                                f64 ? NULL : values,
                                                .values_f64 = f64 ? values : NULL};
    return PUMICE_OK;
}

static pumice_status draw_scalar(struct step *step, float value, const float **on_device)
{
    struct array *array;
    TRY(TRIAL_ARRAY(step->bags.trial, &array, "a setting", PUMICE_F32, 1, 1));
    *(float *)array->host = value;
    *on_device = array->device;
    return PUMICE_OK;
}

static pumice_status draw_settings(struct step *step)
{
    const struct step_form *form = step->form;
    pumice_backward_params *update = &step->update;
    *update = (pumice_backward_params){sizeof *update,
                                       &step->bags.params,
                                       .optimizer = form->optimizer,
                                       .learning_rate = 0.25F,
                                       .epsilon = 0.125F,
                                       .beta1 = 0.7,
                                       .beta2 = 0.85,
                                       .weight_decay = form->decays ? 0.375F : 0,
                                       .decay_mode = form->decay_mode,
                                       .max_gradient = form->clamps ? 0.625F : 0};
    step->scale = form->scales ? 0.5 : 1;
    if (form->optimizer && form->scales)
        TRY(draw_scalar(step, (float)step->scale, &update->gradient_scale));
    if (form->optimizer && (form->scales || form->is_skipped))
        TRY(draw_scalar(step, form->is_skipped, &update->skip_update));
    return PUMICE_OK;
}

static pumice_status draw(struct trial *trial, struct step *step)
{
    const struct step_form *form = step->form;
    bool f64 = has_f64_tables(form);
    TRY(draw_batch(trial, &form->batch, &step->bags));
    draw_values(&step->bags, step->bags.output);
    TRY(draw_states(step));
    TRY(draw_settings(step));
    if (form->route == BY_COALESCING)
        TRY(draw_sparse(step, 2, &step->first));
    if (form->route != FUSED)
        TRY(draw_sparse(step, 1, &step->last));
    if (form->route != FUSED && !f64)
        TRY(add_output(step, "norm", PUMICE_F32, 1, 1, &step->norm));
    if (form->has_weight_gradients && pooling_adds(form->batch.pooling))
        TRY(add_output(step, "weight gradients", f64 ? PUMICE_F64 : PUMICE_F32, 1,
                       step->bags.params.index_count, &step->weight_gradients));
    DESCRIBE(trial, ", optimizer %s, route %d%s%s%s%s", optimizer_info(form->optimizer).name,
             form->route, form->decays ? ", decay" : "", form->clamps ? ", clamp" : "",
             form->scales ? ", scale" : "", form->is_skipped ? ", skipped" : "");
    return PUMICE_OK;
}

/* ---- The calls ---- */

static pumice_backward_params from_gradient(const struct step *step, pumice_backward_params params)
{
    void *weight_gradients = step->weight_gradients ? step->weight_gradients->device : NULL;
    params.gradient = step->bags.params.output;
    params.gradient_stride = step->bags.params.output_stride;
    if (has_f64_tables(step->form))
        params.weight_gradients_f64 = weight_gradients;
    else
        params.weight_gradients = weight_gradients;
    return params;
}

static pumice_status enqueue(pumice_queue *queue, const struct step *step)
{
    const pumice_backward_params fused = from_gradient(step, step->update);
    if (step->form->route == FUSED)
        return pumice_embed_backward(queue, &fused);

    float *norm = step->norm ? step->norm->device : NULL;
    const pumice_backward_params plain = {sizeof plain, &step->bags.params,
                                          .max_gradient = step->update.max_gradient};
    pumice_backward_params append = from_gradient(step, plain), last = append, apply = step->update;
    last.sparse = apply.sparse = &step->last.gradient;
    if (step->form->route == BY_COALESCING) {
        last = plain;
        last.sparse = append.sparse = &step->first.gradient;
        last.coalesced = &step->last.gradient;
        TRY(pumice_embed_backward(queue, &append));
        TRY(pumice_embed_backward(queue, &append));
    }
    last.norm = norm;
    TRY(pumice_embed_backward(queue, &last));
    /* After a bad index the sparse gradient is empty, but applying it would count as a step. */
    return apply.optimizer && !step->bags.bad.kind ? pumice_embed_backward(queue, &apply)
                                                   : PUMICE_OK;
}

/* ---- Checking the gradient ---- */

/* The first of a bag's entries that has its greatest value in a column. */
static int64_t winner_of(const struct drawn_bags *bags, int t, const int64_t *bag, int64_t column)
{
    int64_t winner = -1;
    double greatest = -INFINITY;
    for (int64_t at = bag[0]; at < bag[1]; at++) {
        int64_t row = drawn_row(bags, t, at);
        if (row >= 0 && drawn_value(bags, t, row, column) > greatest) {
            greatest = drawn_value(bags, t, row, column);
            winner = at;
        }
    }
    return winner;
}

static double gradient_at(const struct step *step, int t, int64_t bag, int64_t column)
{
    struct place place = place_of(&step->bags, t, bag);
    double value = array_given(step->bags.output, place.row, place.column + column);
    double limit = step->form->clamps ? step->update.max_gradient : INFINITY;
    return MAX(-limit, MIN(value, limit));
}

static pumice_status check_weight_gradient(const struct step *step, int t, int64_t bag, int64_t at,
                                           double divisor)
{
    const struct drawn_bags *bags = &step->bags;
    int64_t row =
        bags->bad.kind || !pooling_adds(bags->features[t].pooling) ? -1 : drawn_row(bags, t, at);
    struct sum sum = {0};
    for (int64_t column = 0; column < bags->tables[t].columns && row >= 0; column++)
        add_term(&sum,
                 gradient_at(step, t, bag, column) / divisor * drawn_value(bags, t, row, column));
    return array_expect(step->weight_gradients, 0, at, sum.value, slack_of(bags, sum, false));
}

/* f64 tables get an entry for each position. */
static pumice_status check_f64_entry(const struct step *step, int owner, int64_t at, int64_t row,
                                     int64_t column, double term)
{
    TRY(array_expect(step->last.tables, 0, at, row < 0 ? 0 : owner, 0));
    TRY(array_expect(step->last.rows, 0, at, (double)row, 0));
    return array_expect(step->last.values, at, column, term, 0x1p-50 * fabs(term));
}

/* Adds a bag's gradients to the sums, and checks those of its weights. */
static pumice_status follow_bag(struct step *step, int owner, int t, int64_t number)
{
    const struct drawn_bags *bags = &step->bags;
    pumice_pooling pooling = bags->features[t].pooling;
    const int64_t *bag = bags->starts[t] + number, columns = bags->tables[t].columns;
    double used = 0, batches = step->form->route == BY_COALESCING ? 2 : 1;
    for (int64_t at = bag[0]; at < bag[1]; at++)
        used += drawn_row(bags, t, at) >= 0;
    double divisor = pooling == PUMICE_POOL_MEAN ? MAX(used, 1) : 1;
    for (int64_t at = bag[0]; at < bag[1] && step->weight_gradients; at++)
        TRY(check_weight_gradient(step, t, number, at, divisor));
    for (int64_t column = 0; column < columns && !bags->bad.kind; column++) {
        int64_t winner = pooling == PUMICE_POOL_MAX ? winner_of(bags, t, bag, column) : -1;
        for (int64_t at = bag[0]; at < bag[1]; at++) {
            int64_t row = drawn_row(bags, t, at);
            double share = bags->weights ? array_given(bags->weights, 0, at) : 1;
            if (pooling == PUMICE_POOL_MAX || row < 0)
                share = at == winner;
            double term = gradient_at(step, t, pooling == PUMICE_POOL_NONE ? at : number, column) *
                          share / divisor * batches;
            if (has_f64_tables(step->form))
                TRY(check_f64_entry(step, owner, at, row, column, term));
            else if (row >= 0)
                add_term(&step->sums[row * columns + column], term);
        }
    }
    return PUMICE_OK;
}

static pumice_status check_entry(struct step *step, int t, int64_t row, const struct sum *sums)
{
    int64_t entry = step->entries_checked++;
    TRY(array_expect(step->last.tables, 0, entry, t, 0));
    TRY(array_expect(step->last.rows, 0, entry, (double)row, 0));
    for (int64_t column = 0; column < step->bags.tables[t].columns; column++) {
        double slack = slack_of(&step->bags, sums[column], step->on_grid);
        TRY(array_expect(step->last.values, entry, column, sums[column].value, slack));
        step->squares += sums[column].value * sums[column].value;
        step->squares_of_slack += slack * slack;
    }
    return PUMICE_OK;
}

static pumice_status check_sparse(const struct step *step)
{
    int64_t count = step->form->optimizer ? 0 : step->entries_checked;
    if (has_f64_tables(step->form) && !step->bags.bad.kind)
        count = step->bags.params.index_count;
    TRY(array_expect(step->last.count, 0, 0, (double)count, 0));
    if (step->first.count)
        TRY(array_expect(step->first.count, 0, 0, 0, 0));
    double norm = sqrt(step->squares);
    return step->norm
               ? array_expect(step->norm, 0, 0, norm, sqrt(step->squares_of_slack) + 0x1p-16 * norm)
               : PUMICE_OK;
}

/* ---- Checking the update ---- */

/* A value, and how far from it the device's may be. */
struct estimate {
    double value, slack;
};

static struct estimate full_gradient(const struct step *step, struct sum sum, double weight)
{
    double decay =
        step->update.decay_mode == PUMICE_DECAY_L2 ? step->update.weight_decay * weight : 0;
    return (struct estimate){step->scale * sum.value + decay,
                             step->scale * slack_of(&step->bags, sum, step->on_grid) +
                                 0x1p-22 * fabs(decay)};
}

static int value_slots(const struct step *step)
{
    return slot_count(step->form->optimizer) - slots_with(step->form->optimizer, PER_TABLE);
}

static struct element element_at(const struct step *step, int t, int64_t row, int64_t column)
{
    struct element element = {drawn_value(&step->bags, t, row, column)};
    for (int slot = 0; slot < value_slots(step); slot++)
        element.state[slot] =
            array_given(step->states[t][slot], row, column % step->states[t][slot]->columns);
    return element;
}

static pumice_status expect_element(const struct step *step, int t, int64_t row, int64_t column,
                                    struct element expected, struct element slack)
{
    for (int slot = 0; slot < value_slots(step); slot++) {
        const struct array *state = step->states[t][slot];
        TRY(array_expect(state, row, column % state->columns, expected.state[slot],
                         slack.state[slot]));
    }
    return array_expect(step->bags.table_arrays[t], row, column, expected.weight, slack.weight);
}

/* The slack is what the optimizer makes of its inputs' slack, and a little for its own rounding. */
static pumice_status check_element(const struct step *step, int t, int64_t row, int64_t column,
                                   struct estimate gradient, struct estimate mean_square)
{
    const pumice_table *table = &step->bags.tables[t];
    const struct element old = element_at(step, t, row, column);
    double steps = table->step ? array_given(step->states[t][MOST_SLOTS - 1], 0, 0) + 1 : 0;
    struct element expected =
        follow_optimizer(&step->update, old, gradient.value, mean_square.value, steps);
    struct element slack = {0x1p-20 * (fabs(expected.weight - old.weight) + 1),
                            {0x1p-20 * (fabs(expected.state[0]) + 1), 0x1p-20 * expected.state[1]}};
    for (int sign = -1; sign <= 1; sign += 2) {
        struct element other =
            follow_optimizer(&step->update, old, gradient.value + sign * gradient.slack,
                             mean_square.value + mean_square.slack, steps);
        slack.weight += fabs(other.weight - expected.weight);
        for (int slot = 0; slot < value_slots(step); slot++)
            slack.state[slot] += fabs(other.state[slot] - expected.state[slot]);
    }
    if (table->random_state && is_half(table->type))
        slack.weight += ldexp(fabs(expected.weight), -type_info(table->type).digits) + 0x1p-25;
    return expect_element(step, t, row, column, expected, slack);
}

static pumice_status check_row(const struct step *step, int t, int64_t row, const struct sum *sums)
{
    const int64_t columns = step->bags.tables[t].columns;
    if (!updates(step) || !sums[0].terms) {
        for (int64_t column = 0; column < columns; column++)
            TRY(expect_element(step, t, row, column, element_at(step, t, row, column),
                               (struct element){0}));
        return PUMICE_OK;
    }
    struct estimate mean_square = {0};
    for (int64_t column = 0; column < columns; column++) {
        struct estimate g =
            full_gradient(step, sums[column], drawn_value(&step->bags, t, row, column));
        mean_square.value += g.value * g.value / (double)columns;
        mean_square.slack += (2 * fabs(g.value) + g.slack) * g.slack / (double)columns;
    }
    mean_square.slack += 0x1p-18 * mean_square.value;
    for (int64_t column = 0; column < columns; column++)
        TRY(check_element(
            step, t, row, column,
            full_gradient(step, sums[column], drawn_value(&step->bags, t, row, column)),
            mean_square));
    return PUMICE_OK;
}

/* Checks the table of feature `t`, which the features after it may share. */
static pumice_status check_table(struct step *step, int t)
{
    const struct drawn_bags *bags = &step->bags;
    const pumice_table *table = &bags->tables[t];
    step->on_grid = true;
    for (int user = t; user < bags->params.table_count && (user == t || !is_owner(step, user));
         user++) {
        step->on_grid &= bags->features[user].pooling != PUMICE_POOL_MEAN;
        for (int64_t bag = 0; bag < bags->features[user].batch; bag++)
            TRY(follow_bag(step, t, user, bag));
    }
    for (int64_t row = 0; row < table->rows; row++) {
        const struct sum *sums = step->sums + row * table->columns;
        TRY(check_row(step, t, row, sums));
        if (step->form->route != FUSED && sums[0].terms)
            TRY(check_entry(step, t, row, sums));
    }
    const struct array *steps = step->states[t][MOST_SLOTS - 1];
    return steps ? array_expect(steps, 0, 0, array_given(steps, 0, 0) + updates(step), 0)
                 : PUMICE_OK;
}

static pumice_status check(struct step *step)
{
    for (int t = 0; t < step->bags.params.table_count; t++) {
        if (!is_owner(step, t))
            continue;
        step->sums = calloc((size_t)(step->bags.tables[t].rows * step->bags.tables[t].columns),
                            sizeof *step->sums);
        pumice_status status = step->sums ? check_table(step, t) : OUT_OF_HOST_MEMORY();
        free(step->sums);
        TRY(status);
    }
    return step->form->route == FUSED ? PUMICE_OK : check_sparse(step);
}

/* ---- The cases ---- */

static pumice_status run(struct trial *trial, struct step_form form)
{
    if (has_f64_tables(&form))
        form.optimizer = PUMICE_NO_OPTIMIZER;
    if (has_f64_tables(&form) || (!form.optimizer && form.route == FUSED))
        form.route = BY_SPARSE_GRADIENT;
    struct step step = {&form};
    TRY(draw(trial, &step));
    TRY(trial_upload(trial));
    TRY(enqueue(trial->queue, &step));
    TRY(check_report(&step.bags.bad, pumice_queue_wait(trial->queue, PUMICE_FOREVER)));
    TRY(trial_download(trial));
    return check(&step);
}

static const pumice_optimizer optimizers[] = {OPTIMIZER_TABLE(OPTIMIZER_ID) PUMICE_NO_OPTIMIZER};

pumice_status trial_backward(struct trial *trial)
{
    struct random *random = &trial->random;
    struct step_form form = {draw_form(trial, true)};
    form.optimizer = optimizers[random_between(random, 0, COUNT_OF(optimizers) - 1)];
    form.route = !random_one_in(random, 3)  ? FUSED
                 : random_one_in(random, 3) ? BY_COALESCING
                                            : BY_SPARSE_GRADIENT;
    form.rounds_at_random = random_one_in(random, 2);
    form.has_weight_gradients = random_one_in(random, 2);
    form.decays = random_one_in(random, 2);
    form.decay_mode = random_one_in(random, 2) ? PUMICE_DECAY_L2 : PUMICE_DECAY_DECOUPLED;
    form.clamps = random_one_in(random, 3);
    form.scales = random_one_in(random, 3);
    form.is_skipped = random_one_in(random, 12);
    return run(trial, form);
}

/* Each optimizer meets each shape, and each shape each pooling mode. A GPU thread takes two parts
 * of 1, 2 or 4 columns at a time, and the wide rows give it two turns even in a wave of 64. There
 * are few rows, so that their runs are summed in chunks, and for the first shape in spans too. */
static pumice_status sweep_shapes(struct trial *trial)
{
    static const struct {
        int columns, batch, bag_length;
    } shapes[] = {{3, 40, 35}, {10, 8, 11}, {16, 8, 11}, {129, 8, 11}, {258, 8, 11}, {520, 8, 11}};
    static const pumice_pooling poolings[] = {PUMICE_POOL_SUM, PUMICE_POOL_MEAN, PUMICE_POOL_MAX,
                                              PUMICE_POOL_NONE};
    for (int s = 0; s < COUNT_OF(shapes); s++)
        for (int i = 0; i < COUNT_OF(optimizers); i++) {
            pumice_pooling pooling = poolings[(s + i) % COUNT_OF(poolings)];
            struct step_form form = {
                {pooling, s % 2 ? PUMICE_I32 : PUMICE_I64, PUMICE_I64,
                 .weighted = pooling == PUMICE_POOL_SUM, .to_train = true,
                 .output_type = trial_type(trial, is_float_or_half), .batch = shapes[s].batch,
                 .shortest_bag = shapes[s].bag_length, .longest_bag = shapes[s].bag_length + 2},
                optimizers[i],
                pooling == PUMICE_POOL_NONE ? (s % 2 ? BY_COALESCING : BY_SPARSE_GRADIENT) : FUSED,
                .rounds_at_random = s < COUNT_OF(shapes) / 2,
                .has_weight_gradients = true,
                .decays = s % 3 != 0,
                .decay_mode = s % 3 == 1 ? PUMICE_DECAY_L2 : PUMICE_DECAY_DECOUPLED,
                .clamps = s % 2 == 0,
                .scales = s % 3 == 1};
            add_float_tables(&form.batch,
                             (struct table_form){.rows = 2,
                                                 .columns = shapes[s].columns,
                                                 .padded = pooling == PUMICE_POOL_MEAN});
            TRY(trial_end_case(trial, run(trial, form)));
        }
    return PUMICE_OK;
}

/* Entries that are left out sort to the end of their table's, so here they come every few items. */
static pumice_status run_padded_tables(struct trial *trial)
{
    struct step_form form = {{PUMICE_POOL_SUM, PUMICE_I32, PUMICE_I32, .to_train = true,
                              .output_type = PUMICE_F32, .batch = 1, .shortest_bag = 2,
                              .longest_bag = 4, .table_count = 60},
                             PUMICE_ADAGRAD};
    for (int t = 0; t < form.batch.table_count; t++)
        form.batch.tables[t] =
            (struct table_form){PUMICE_F32, .rows = 2, .columns = 4, .padded = true};
    return trial_end_case(trial, run(trial, form));
}

/* The models take the optimizers in turn. Each of those keeps the gradient, or its square, in a
 * form that shows one entry too many or too few. */
static pumice_status sweep_models(struct trial *trial)
{
    static const pumice_optimizer in_turn[] = {
        PUMICE_ROWWISE_ADAGRAD, PUMICE_ADAM, PUMICE_PARTIAL_ROWWISE_ADAM,
        PUMICE_NO_OPTIMIZER,    PUMICE_SGD,  PUMICE_ADAGRAD};
    struct step_form form = {0};
    const char *name;
    for (int i = 0; (name = draw_model_form(trial, i, true, &form.batch)); i++) {
        form.optimizer = in_turn[i % COUNT_OF(in_turn)];
        form.has_weight_gradients = form.clamps = form.batch.weighted;
        DESCRIBE(trial, "%s: ", name);
        TRY(trial_end_case(trial, run(trial, form)));
    }
    return PUMICE_OK;
}

pumice_status sweep_backward(struct trial *trial)
{
    TRY(sweep_shapes(trial));
    TRY(run_padded_tables(trial));
    TRY(sweep_entries_per_index(trial));
    for (pumice_pooling pooling = PUMICE_POOL_SUM; pooling <= PUMICE_POOL_NONE; pooling++)
        TRY(trial_end_case(trial, run(trial, (struct step_form){f64_form(pooling, true),
                                                                .has_weight_gradients = true})));
    return sweep_models(trial);
}
