/* Cases for the backward pass. It updates the tables, or makes a sparse gradient, or does the one
 * by way of the other. After a bad index it must change nothing. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"
#include "conformance/bags.h"

/* A sum in float64, and a bound on what fp32 loses in making it. */
struct sum {
    double value, magnitude;
    int terms;
};

struct step {
    struct drawn_bags bags;
    pumice_backward_params params;
    pumice_optimizer optimizer;
    pumice_sparse_gradient sparse;
    struct array *states[MOST_TABLES], *weight_gradients, *count, *tables, *rows, *values;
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
    return t == 0 || step->bags.table_arrays[t] != step->bags.table_arrays[t - 1];
}

static pumice_status add_output(struct step *step, const char *name, pumice_type type, int64_t rows,
                                int64_t columns, struct array **array)
{
    return trial_array(step->bags.trial,
                       (struct array_request){name, type, rows, columns, false, true}, array);
}

static pumice_status draw_states(struct step *step)
{
    struct trial *trial = step->bags.trial;
    struct array *seeds = NULL;
    if (random_one_in(&trial->random, 2))
        TRY(add_output(step, "random states", PUMICE_I64, 1, step->bags.params.table_count,
                       &seeds));
    for (int t = 0, owner = 0; t < step->bags.params.table_count; t++) {
        pumice_table *table = &step->bags.tables[t];
        owner = is_owner(step, t) ? t : owner;
        table->random_state = seeds ? (uint64_t *)seeds->device + owner : NULL;
        if (step->optimizer < PUMICE_ADAGRAD)
            continue;
        if (owner == t) {
            int64_t columns = step->optimizer == PUMICE_ADAGRAD ? table->columns : 1;
            TRY(add_output(step, "a state", PUMICE_F32, table->rows, columns, &step->states[t]));
            for (int64_t i = 0; i < table->rows * columns; i++)
                ((float *)step->states[t]->host)[i] = (float)(random_real(&trial->random) + 1.25);
        }
        table->optimizer_state = step->states[owner]->device;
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

static pumice_status draw(struct step *step)
{
    struct trial *trial = step->bags.trial;
    const pumice_embed_params *forward = &step->bags.params;
    TRY(draw_batch(&step->bags));
    array_randomise(trial, step->bags.output);
    step->optimizer = (pumice_optimizer)random_between(&trial->random, 0, PUMICE_ROWWISE_ADAGRAD);
    step->params = (pumice_backward_params){sizeof step->params,    forward,
                                            forward->output,        forward->output_stride,
                                            .learning_rate = 0.25F, .epsilon = 0.125F};
    TRY(draw_states(step));
    if (!step->optimizer || random_one_in(&trial->random, 3))
        TRY(draw_sparse(step));
    else
        step->params.optimizer = step->optimizer;
    if (forward->pooling <= PUMICE_POOL_MEAN && random_one_in(&trial->random, 2)) {
        TRY(add_output(step, "weight gradients", PUMICE_F32, 1, forward->index_count,
                       &step->weight_gradients));
        step->params.weight_gradients = step->weight_gradients->device;
    }
    text_append(trial->description, sizeof trial->description, ", optimizer %d%s", step->optimizer,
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

/* The states start at a quarter or more, so no step is more than twice as uncertain as its sum. */
static pumice_status check_row(const struct step *step, int t, int64_t row, const struct sum *sums)
{
    const pumice_table *table = &step->bags.tables[t];
    bool updated = step->optimizer && sums[0].terms;
    double mean_square = 0, row_slack = 0;
    for (int64_t column = 0; column < table->columns; column++) {
        mean_square += sums[column].value * sums[column].value / (double)table->columns;
        row_slack = fmax(row_slack, slack_of(sums[column]));
    }
    for (int64_t column = 0; column < table->columns; column++) {
        double gradient = updated ? sums[column].value : 0,
               change = step->params.learning_rate * gradient;
        double slack = row_slack * (2 + fabs(gradient));
        if (step->optimizer >= PUMICE_ADAGRAD) {
            int64_t own = step->optimizer == PUMICE_ADAGRAD ? column : 0;
            double added = step->optimizer == PUMICE_ADAGRAD ? gradient * gradient : mean_square;
            double state = array_given(step->states[t], row, own) + added;
            TRY(array_expect(step->states[t], row, own, state,
                             updated * (2 * row_slack * (1 + sqrt(added)) + 0x1p-18 * state)));
            change /= sqrt(state) + step->params.epsilon;
        }
        double expected = drawn_value(&step->bags, t, row, column) - change;
        slack += 0x1p-18 * fabs(change);
        if (table->random_state && is_half(table->type))
            slack += (table->type == PUMICE_F16 ? 0x1p-11 : 0x1p-8) * fabs(expected) + 0x1p-25;
        TRY(array_expect(step->bags.table_arrays[t], row, column, expected, updated * slack));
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
        free(step->sums);
        step->sums = calloc((size_t)(step->bags.tables[t].rows * step->bags.tables[t].columns),
                            sizeof *step->sums);
        if (!step->sums)
            return OUT_OF_HOST_MEMORY();
        TRY(check_table(step, t, column));
    }
    if (step->params.sparse)
        TRY(array_expect(step->count, 0, 0, step->optimizer ? 0 : (double)step->entries_checked,
                         0));
    return PUMICE_OK;
}

static pumice_status run(struct step *step)
{
    struct trial *trial = step->bags.trial;
    TRY(draw(step));
    TRY(trial_upload(trial));
    TRY(pumice_embed_backward(trial->queue, &step->params));
    if (step->params.sparse && step->optimizer) {
        pumice_backward_params apply = step->params;
        apply.gradient = apply.weight_gradients = NULL;
        apply.optimizer = step->optimizer;
        TRY(pumice_embed_backward(trial->queue, &apply));
    }
    TRY(check_report(&step->bags.bad, pumice_queue_wait(trial->queue, PUMICE_FOREVER)));
    TRY(trial_download(trial));
    return check(step);
}

pumice_status trial_backward(struct trial *trial)
{
    struct step *step = calloc(1, sizeof *step);
    if (!step)
        return OUT_OF_HOST_MEMORY();
    step->bags.trial = trial;
    step->bags.to_train = true;
    pumice_status status = run(step);
    free(step->sums);
    free(step);
    return status;
}
