/* Cases for the backward pass. It updates the tables, or makes a sparse gradient, or does the one
 * by way of the other. After a bad index it must change nothing. */
#include <math.h>
#include <stdlib.h>

#include "base/number.h"
#include "base/util.h"
#include "conformance/bags.h"
#include "kernels/embed/bags.h"
#include "pumice/detail/optimizer_table.h"

_Static_assert((1 + MOST_SLOTS) * MOST_TRAINED_TABLES + 10 <= MOST_ARRAYS,
               "a trial has room for each table, its state, and the call's other arrays");

/* A sum in float64, and a bound on what fp32 loses in making it. */
struct sum {
    double value, magnitude;
    int terms;
};

struct step_form {
    struct batch_form batch;
    pumice_optimizer optimizer;
    bool by_sparse_gradient; /* which is the only way without an optimizer */
    bool rounds_at_random, has_weight_gradients;
};

struct step {
    const struct step_form *form;
    struct drawn_bags bags;
    pumice_backward_params params;
    pumice_sparse_gradient sparse;
    struct array *states[MOST_TABLES][MOST_SLOTS], *weight_gradients, *count, *tables, *rows,
        *values;
    struct sum *sums; /* of the table being checked */
    int64_t entries_checked;
};

static void add_term(struct sum *sum, double term)
{
    *sum = (struct sum){sum->value + term, sum->magnitude + fabs(term), sum->terms + 1};
}

static double slack_of(struct sum sum)
{
    return (sum.terms + 4) * 0x1p-24 * sum.magnitude;
}

static bool is_owner(const struct step *step, int t)
{
    return !step->form->batch.tables[t].shared;
}

static pumice_status add_output(struct step *step, const char *name, pumice_type type, int64_t rows,
                                int64_t columns, struct array **array)
{
    return TRIAL_ARRAY(step->bags.trial, array, name, type, rows, columns, false, true);
}

/* Its values are from 1/4 to 9/4. */
static pumice_status draw_slot(struct step *step, int t, int number)
{
    struct state_slot slot = slot_of(step->form->optimizer, number);
    struct slot_shape shape = slot_shape(&step->bags.tables[t], slot);
    struct array **array = &step->states[t][number];
    if (is_owner(step, t)) {
        TRY(add_output(step, slot.name, slot.type, shape.sizes[0], shape.sizes[1], array));
        for (int64_t i = 0; i < shape.sizes[0] * shape.sizes[1]; i++)
            element_set((*array)->host, slot.type, i,
                        random_real(&step->bags.trial->random) + 1.25);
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

static pumice_status draw_sparse(struct step *step)
{
    int64_t capacity = step->bags.params.index_count + 1, widest = 0;
    for (int t = 0; t < step->bags.params.table_count; t++)
        widest = MAX(widest, step->bags.tables[t].columns);
    TRY(add_output(step, "count", PUMICE_I64, 1, 1, &step->count));
    TRY(add_output(step, "tables", PUMICE_I32, 1, capacity, &step->tables));
    TRY(add_output(step, "rows", PUMICE_I64, 1, capacity, &step->rows));
    TRY(add_output(step, "values", PUMICE_F32, capacity, widest, &step->values));
    *(int64_t *)step->count->host = 0;
    step->sparse =
        (pumice_sparse_gradient){sizeof step->sparse,  capacity,           step->count->device,
                                 step->tables->device, step->rows->device, step->values->device};
    step->params.sparse = &step->sparse;
    return PUMICE_OK;
}

static pumice_status draw(struct trial *trial, struct step *step)
{
    const struct step_form *form = step->form;
    const pumice_embed_params *forward = &step->bags.params;
    TRY(draw_batch(trial, &form->batch, &step->bags));
    array_randomise(trial, step->bags.output);
    step->params = (pumice_backward_params){sizeof step->params,    forward,
                                            forward->output,        forward->output_stride,
                                            .learning_rate = 0.25F, .epsilon = 0.125F};
    TRY(draw_states(step));
    if (!form->optimizer || form->by_sparse_gradient)
        TRY(draw_sparse(step));
    else
        step->params.optimizer = form->optimizer;
    if (form->has_weight_gradients && pooling_adds(forward->pooling)) {
        TRY(add_output(step, "weight gradients", PUMICE_F32, 1, forward->index_count,
                       &step->weight_gradients));
        step->params.weight_gradients = step->weight_gradients->device;
    }
    DESCRIBE(trial, ", optimizer %s%s", optimizer_info(form->optimizer).name,
             step->params.sparse ? ", sparse" : "");
    return PUMICE_OK;
}

/* Whether an earlier entry of the bag is as great in that column, or a later one greater. */
static bool is_beaten(const struct drawn_bags *bags, int t, const int64_t *bag, int64_t at,
                      int64_t column)
{
    double mine = drawn_value(bags, t, drawn_row(bags, t, at), column);
    for (int64_t other = bag[0]; other < bag[1]; other++) {
        int64_t row = drawn_row(bags, t, other);
        double theirs = row < 0 ? -INFINITY : drawn_value(bags, t, row, column);
        if (theirs > mine || (theirs == mine && other < at))
            return true;
    }
    return false;
}

/* Adds a bag's gradients to the sums, and checks those of its weights. */
static pumice_status follow_bag(struct step *step, int t, int64_t number, int64_t first_column)
{
    const struct drawn_bags *bags = &step->bags;
    pumice_pooling pooling = bags->params.pooling;
    const int64_t *bag = bags->starts + t * bags->params.batch + number;
    int64_t columns = bags->tables[t].columns;
    double used = 0;
    for (int64_t at = bag[0]; at < bag[1]; at++)
        used += drawn_row(bags, t, at) >= 0;
    for (int64_t at = bag[0]; at < bag[1]; at++) {
        int64_t row = bags->bad.kind ? -1 : drawn_row(bags, t, at);
        double weight = bags->weights ? array_given(bags->weights, 0, at) : 1;
        struct sum by_weight = {0};
        for (int64_t column = 0; column < columns && row >= 0; column++) {
            double gradient = array_given(bags->output, pooling == PUMICE_POOL_NONE ? at : number,
                                          first_column + column);
            gradient /= pooling == PUMICE_POOL_MEAN ? used : 1;
            bool beaten = pooling == PUMICE_POOL_MAX && is_beaten(bags, t, bag, at, column);
            add_term(&step->sums[row * columns + column], beaten ? 0 : gradient * weight);
            add_term(&by_weight, gradient * drawn_value(bags, t, row, column));
        }
        if (step->weight_gradients)
            TRY(array_expect(step->weight_gradients, 0, at, by_weight.value, slack_of(by_weight)));
    }
    return PUMICE_OK;
}

static pumice_status check_entry(struct step *step, int t, int64_t row, const struct sum *sums)
{
    int64_t entry = step->entries_checked++;
    TRY(array_expect(step->tables, 0, entry, t, 0));
    TRY(array_expect(step->rows, 0, entry, (double)row, 0));
    for (int64_t column = 0; column < step->bags.tables[t].columns; column++)
        TRY(array_expect(step->values, entry, column, sums[column].value, slack_of(sums[column])));
    return PUMICE_OK;
}

/* One element of a row that is being checked. */
struct element {
    int table;
    int64_t row, column;
    bool updated;
    double gradient;
    double mean_square, slack; /* of the row's gradient */
};

/* Checks that one of Adagrad's sums grew by `square`, and gives the step's direction. */
static pumice_status follow_adagrad(const struct step *step, struct element at, int64_t column,
                                    double square, double *direction)
{
    const struct array *sums = step->states[at.table][0];
    double sum = array_given(sums, at.row, column) + square;
    *direction = at.gradient / (sqrt(sum) + step->params.epsilon);
    return array_expect(sums, at.row, column, sum,
                        at.updated * (2 * at.slack * (1 + sqrt(square)) + 0x1p-18 * sum));
}

/* Checks an element's state, and gives what the learning rate multiplies. */
static pumice_status follow_optimizer(const struct step *step, struct element at, double *direction)
{
    *direction = at.gradient;
    switch (step->form->optimizer) {
    case PUMICE_NO_OPTIMIZER:
    case PUMICE_ADAM:
    case PUMICE_PARTIAL_ROWWISE_ADAM:
    case PUMICE_SGD:                  break;
    case PUMICE_ADAGRAD:
        return follow_adagrad(step, at, at.column, at.gradient * at.gradient, direction);
    case PUMICE_ROWWISE_ADAGRAD: return follow_adagrad(step, at, 0, at.mean_square, direction);
    }
    return PUMICE_OK;
}

/* The states start at a quarter or more, so no step is more than twice as uncertain as its sum. */
static pumice_status check_row(const struct step *step, int t, int64_t row, const struct sum *sums)
{
    const pumice_table *table = &step->bags.tables[t];
    struct element at = {t, row, .updated = step->form->optimizer && sums[0].terms};
    for (int64_t column = 0; column < table->columns; column++) {
        at.mean_square += sums[column].value * sums[column].value / (double)table->columns;
        at.slack = fmax(at.slack, slack_of(sums[column]));
    }
    for (; at.column < table->columns; at.column++) {
        double direction;
        at.gradient = at.updated ? sums[at.column].value : 0;
        TRY(follow_optimizer(step, at, &direction));
        double change = step->params.learning_rate * direction;
        double expected = drawn_value(&step->bags, t, row, at.column) - change;
        double slack = at.slack * (2 + fabs(at.gradient)) + 0x1p-18 * fabs(change);
        if (table->random_state && is_half(table->type))
            slack += ldexp(fabs(expected), -type_info(table->type).digits) + 0x1p-25;
        TRY(array_expect(step->bags.table_arrays[t], row, at.column, expected, at.updated * slack));
    }
    return PUMICE_OK;
}

/* Checks the table of feature `t`, which the features after it may share. */
static pumice_status check_table(struct step *step, int t, int64_t first_column)
{
    const pumice_embed_params *forward = &step->bags.params;
    const pumice_table *table = &step->bags.tables[t];
    for (int user = t; user < forward->table_count && (user == t || !is_owner(step, user));
         user++) {
        for (int64_t bag = 0; bag < forward->batch; bag++)
            TRY(follow_bag(step, user, bag,
                           forward->pooling == PUMICE_POOL_NONE ? 0 : first_column));
        first_column += table->columns;
    }
    for (int64_t row = 0; row < table->rows; row++) {
        const struct sum *sums = step->sums + row * table->columns;
        TRY(check_row(step, t, row, sums));
        if (step->params.sparse && sums[0].terms)
            TRY(check_entry(step, t, row, sums));
    }
    return PUMICE_OK;
}

static pumice_status check(struct step *step)
{
    int64_t column = 0;
    for (int t = 0; t < step->bags.params.table_count; column += step->bags.tables[t++].columns) {
        if (!is_owner(step, t))
            continue;
        step->sums = calloc((size_t)(step->bags.tables[t].rows * step->bags.tables[t].columns),
                            sizeof *step->sums);
        pumice_status status = step->sums ? check_table(step, t, column) : OUT_OF_HOST_MEMORY();
        free(step->sums);
        TRY(status);
    }
    if (step->params.sparse)
        TRY(array_expect(step->count, 0, 0,
                         step->form->optimizer ? 0 : (double)step->entries_checked, 0));
    return PUMICE_OK;
}

static pumice_status run(struct trial *trial, const struct step_form *form)
{
    struct step step = {form};
    TRY(draw(trial, &step));
    TRY(trial_upload(trial));
    TRY(pumice_embed_backward(trial->queue, &step.params));
    if (step.params.sparse && form->optimizer) {
        pumice_backward_params apply = step.params;
        apply.gradient = apply.weight_gradients = NULL;
        apply.optimizer = form->optimizer;
        TRY(pumice_embed_backward(trial->queue, &apply));
    }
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
    form.by_sparse_gradient = random_one_in(random, 3);
    form.rounds_at_random = random_one_in(random, 2);
    form.has_weight_gradients = random_one_in(random, 2);
    return run(trial, &form);
}

/* Each optimizer meets each shape, and each shape each pooling mode. A GPU thread takes 1, 4 or 8
 * columns at a time, and the wide rows give it two turns even in a wave of 64. There are few rows,
 * so that their runs are summed in chunks: at two levels for the first shape, and one for the rest.
 */
pumice_status sweep_backward(struct trial *trial)
{
    static const struct {
        int columns, batch, bag_length;
    } shapes[] = {{3, 40, 35}, {12, 8, 11}, {16, 8, 11}, {65, 8, 11}, {260, 8, 11}, {520, 8, 11}};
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
                .by_sparse_gradient = pooling == PUMICE_POOL_NONE,
                .rounds_at_random = s < COUNT_OF(shapes) / 2,
                .has_weight_gradients = true};
            add_float_tables(&form.batch,
                             (struct table_form){.rows = 2,
                                                 .columns = shapes[s].columns,
                                                 .padded = pooling == PUMICE_POOL_MEAN});
            TRY(trial_end_case(trial, run(trial, &form)));
        }
    return PUMICE_OK;
}
