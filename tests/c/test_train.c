/* The backward pass, where the conformance suite's small cases do not reach. */
#include <math.h>
#include <sys/mman.h>

#include "base/random.h"
#include "tests/c/support.h"

static pumice_table table;
static pumice_embed_params forward;

static void *zeros(int64_t bytes)
{
    void *memory = on_device(NULL, bytes);
    OK(pumice_fill(queue, memory, (uint64_t)bytes, "", 1));
    return memory;
}

static float *floats_of(float value, int64_t count)
{
    float *memory = on_device(NULL, 4 * count);
    OK(pumice_fill(queue, memory, (uint64_t)(4 * count), &value, sizeof value));
    return memory;
}

/* SGD at a rate of 1 on a table of zeros, with bags of one index and an f32 gradient. */
static pumice_backward_params sgd(pumice_type type, int64_t rows, int64_t columns,
                                  const int32_t *indices, int64_t count, const float *gradient)
{
    table = (pumice_table){sizeof table, zeros(rows * columns * pumice_type_bytes(type)), rows,
                           columns, .type = type};
    forward = (pumice_embed_params){
        sizeof forward,          &table, 1, count, on_device(indices, 4 * count), count,
        .index_type = PUMICE_I32};
    return (pumice_backward_params){
        sizeof(pumice_backward_params), &forward,          gradient, .gradient_type = PUMICE_F32,
        .optimizer = PUMICE_SGD,        .learning_rate = 1};
}

static pumice_sparse_gradient sparse_of(int64_t capacity, int64_t columns)
{
    return (pumice_sparse_gradient){sizeof(pumice_sparse_gradient),
                                    capacity,
                                    zeros(8),
                                    NULL,
                                    on_device(NULL, 8 * capacity),
                                    on_device(NULL, 4 * capacity * columns)};
}

static int64_t count_of(const pumice_sparse_gradient *sparse)
{
    int64_t count;
    fetch(&count, sparse->count, sizeof count);
    return count;
}

enum { MANY = 600000, ROWS = 70000, WIDTH = 4 };

/* Row 5 takes half the lookups, and others have runs of every length. */
static const int32_t *skewed_indices(void)
{
    static int32_t indices[MANY];
    struct random random = {1};
    for (int i = 0; i < MANY; i++)
        indices[i] =
            random_one_in(&random, 2) ? 5 : (int32_t)pow(ROWS, (random_real(&random) + 1) / 2) - 1;
    return indices;
}

/* Small whole numbers add up exactly, in any order. */
static void a_row_with_half_the_lookups_gets_each_once(void **state)
{
    static float gradient[MANY][WIDTH], expected[ROWS][WIDTH], found[ROWS][WIDTH];
    const int32_t *indices = skewed_indices();
    memset(expected, 0, sizeof expected);
    for (int i = 0; i < MANY; i++)
        for (int column = 0; column < WIDTH; column++)
            expected[indices[i]][column] -= gradient[i][column] = (float)(1 + (i + column) % 7);
    pumice_backward_params params =
        sgd(PUMICE_F32, ROWS, WIDTH, indices, MANY, ON_DEVICE(gradient));
    OK(pumice_embed_backward(queue, &params));
    fetch(found, table.data, sizeof found);
    assert_memory_equal(found, expected, sizeof found);
}

static void a_replay_reads_the_learning_rate_anew(void **state)
{
    float *rate = floats_of(0.5F, 1), faster = 4, found;
    pumice_backward_params params = sgd(PUMICE_F32, 1, 1, (const int32_t[]){0}, 1, floats_of(3, 1));
    params.device_learning_rate = rate;
    pumice_graph *graph;
    OK(pumice_embed_backward_prepare(queue, &params));
    OK(pumice_capture_begin(queue));
    OK(pumice_embed_backward(queue, &params));
    OK(pumice_capture_end(queue, &graph));
    OK(pumice_graph_launch(graph));
    OK(pumice_fill(queue, rate, sizeof faster, &faster, sizeof faster));
    OK(pumice_graph_launch(graph));
    fetch(&found, table.data, sizeof found);
    OK(pumice_graph_destroy(graph));
    assert_true(found == -13.5F);
}

static void give_adam(pumice_backward_params *params)
{
    params->optimizer = PUMICE_ADAM;
    table.exp_avg = floats_of(0, table.rows * table.columns);
    table.exp_avg_sq = floats_of(0, table.rows * table.columns);
    table.step = zeros(8);
}

static int64_t steps_taken(void)
{
    int64_t steps;
    fetch(&steps, table.step, sizeof steps);
    return steps;
}

/* While a gradient stays the same, a step is the rate times its sign, but only if the count that
 * corrects the moments is right. The third replay overflows, and is skipped. */
static void each_replay_of_adam_counts_a_step_unless_it_is_skipped(void **state)
{
    float *gradient = floats_of(0, 1), *skip = floats_of(0, 1), found;
    pumice_backward_params params = sgd(PUMICE_F32, 1, 1, (const int32_t[]){0}, 1, gradient);
    give_adam(&params);
    params.skip_update = skip;
    pumice_graph *graph;
    OK(pumice_embed_backward_prepare(queue, &params));
    OK(pumice_capture_begin(queue));
    OK(pumice_embed_backward(queue, &params));
    OK(pumice_capture_end(queue, &graph));
    for (int replay = 0; replay < 6; replay++) {
        OK(pumice_fill(queue, gradient, 4, &(float){replay == 2 ? INFINITY : 3}, 4));
        OK(pumice_fill(queue, skip, 4, &(float){replay == 2}, 4));
        OK(pumice_graph_launch(graph));
    }
    fetch(&found, table.data, sizeof found);
    OK(pumice_graph_destroy(graph));
    assert_true(fabsf(found + 5) < 1e-5F);
    assert_int_equal(steps_taken(), 5);
}

/* So ranks that have no samples stay in step with the others. */
static void an_empty_batch_is_a_step_and_has_a_norm(void **state)
{
    pumice_backward_params params = sgd(PUMICE_F32, 2, 2, NULL, 0, NULL);
    pumice_sparse_gradient sparse = sparse_of(0, 2);
    give_adam(&params);
    OK(pumice_embed_backward(queue, &params));
    assert_int_equal(steps_taken(), 1);
    params.optimizer = PUMICE_NO_OPTIMIZER;
    params.sparse = &sparse;
    params.norm = floats_of(7, 1);
    OK(pumice_embed_backward(queue, &params));
    float norm;
    fetch(&norm, params.norm, sizeof norm);
    assert_true(norm == 0);
}

static void the_clamp_bounds_infinities_and_keeps_nan(void **state)
{
    const float gradient[] = {NAN, INFINITY, -INFINITY, 0.5F};
    pumice_backward_params params = sgd(PUMICE_F32, 1, 4, (int32_t[]){0}, 1, ON_DEVICE(gradient));
    params.max_gradient = 2;
    OK(pumice_embed_backward(queue, &params));
    float found[4];
    fetch(found, table.data, sizeof found);
    assert_true(isnan(found[0]) && found[1] == -2 && found[2] == 2 && found[3] == -0.5F);
}

static void coalescing_without_room_loses_nothing(void **state)
{
    pumice_sparse_gradient sparse = sparse_of(4, 1), small = sparse_of(1, 1), fit = sparse_of(2, 1);
    pumice_backward_params params =
        sgd(PUMICE_F32, 4, 1, (int32_t[]){3, 1}, 2, on_device((float[]){2, 1.5F}, 8));
    params.optimizer = PUMICE_NO_OPTIMIZER;
    params.sparse = &sparse;
    for (int batch = 0; batch < 2; batch++)
        OK(pumice_embed_backward(queue, &params));
    params.gradient = NULL;
    params.coalesced = &small;
    OK(pumice_embed_backward(queue, &params));
    FAILS(PUMICE_BAD_DATA, "count would be 2, but its capacity is 1",
          pumice_queue_wait(queue, PUMICE_FOREVER));
    assert_true(count_of(&sparse) == 4 && count_of(&small) == 0);

    params.coalesced = &fit;
    params.norm = floats_of(0, 1);
    OK(pumice_embed_backward(queue, &params));
    float norm;
    fetch(&norm, params.norm, sizeof norm);
    assert_true(count_of(&sparse) == 0 && count_of(&fit) == 2 && norm == 5);
}

static void an_f64_gradient_with_a_bad_offset_or_no_room_changes_nothing(void **state)
{
    for (int has_room = 0; has_room < 2; has_room++) {
        pumice_backward_params params = sgd(PUMICE_F64, 4, 1, (int32_t[]){0, 1}, 2, zeros(16));
        pumice_sparse_gradient sparse = sparse_of(1 + has_room, 2);
        sparse.values_f64 = (void *)sparse.values;
        forward.offsets = on_device((int32_t[]){0, has_room ? 3 : 1, 2}, 12);
        forward.offset_count = 3;
        params.gradient_type = PUMICE_F64;
        FAILS(PUMICE_UNSUPPORTED, "no `optimizer`", pumice_embed_backward(queue, &params));
        params.optimizer = PUMICE_NO_OPTIMIZER;
        params.sparse = &sparse;
        OK(pumice_embed_backward(queue, &params));
        FAILS(PUMICE_BAD_DATA, has_room ? "offsets[1] is 3" : "count would be 2",
              pumice_queue_wait(queue, PUMICE_FOREVER));
        double value;
        fetch(&value, sparse.values_f64, sizeof value);
        assert_true(count_of(&sparse) == 0 && isnan(value));
    }
}

static void the_same_batch_gives_the_same_bits(void **state)
{
    static float gradient[MANY][WIDTH];
    static uint16_t first[ROWS][WIDTH], again[ROWS][WIDTH];
    int count = is_emulated() ? MANY / 30 : MANY;
    struct random random = {2};
    for (int i = 0; i < count * WIDTH; i++)
        gradient[i / WIDTH][i % WIDTH] =
            (float)(random_real(&random) * exp(5 * random_real(&random)));
    const float *on_card = ON_DEVICE(gradient);
    for (int run = 0; run < 4; run++) {
        pumice_backward_params params =
            sgd(PUMICE_BF16, ROWS, WIDTH, skewed_indices(), count, on_card);
        params.optimizer = PUMICE_ROWWISE_ADAGRAD;
        table.optimizer_state = floats_of(0, ROWS);
        table.random_state = zeros(8);
        OK(pumice_embed_backward(queue, &params));
        fetch(run ? again : first, table.data, sizeof first);
        if (run)
            assert_memory_equal(again, first, sizeof first);
    }
    assert_int_not_equal(first[5][0], 0);
}

/* A step of a sixteenth of the gap between values is lost to nearest rounding. The replays of one
 * graph must each draw new bits, or a value would move at every step or at none. */
static void small_steps_add_up_by_stochastic_rounding(void **state)
{
    enum { COLUMNS = 2048, STEPS = 64 };
    static const struct {
        pumice_type type;
        uint16_t start;
        float gradient;
    } cases[] = {{PUMICE_F16, 0x3c00, -0x1p-14F},
                 {PUMICE_F16, 0xbc00, 0x1p-14F},
                 {PUMICE_F16, 0x0010, -0x1p-28F},
                 {PUMICE_BF16, 0x3f80, -0x1p-11F}};
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        bool stochastic = i % 2;
        uint16_t start = cases[i / 2].start, found[COLUMNS];
        pumice_backward_params params = sgd(cases[i / 2].type, 1, COLUMNS, (int32_t[]){0}, 1,
                                            floats_of(cases[i / 2].gradient, COLUMNS));
        OK(pumice_fill(queue, table.data, sizeof found, &start, sizeof start));
        table.random_state = stochastic ? zeros(8) : NULL;
        pumice_graph *graph;
        OK(pumice_embed_backward_prepare(queue, &params));
        OK(pumice_capture_begin(queue));
        OK(pumice_embed_backward(queue, &params));
        OK(pumice_capture_end(queue, &graph));
        for (int step = 0; step < STEPS; step++)
            OK(pumice_graph_launch(graph));
        fetch(found, table.data, sizeof found);
        OK(pumice_graph_destroy(graph));

        double mean = 0, variance = 0;
        for (int column = 0; column < COLUMNS; column++) {
            mean += (found[column] - start) / (double)COLUMNS;
            variance += pow(found[column] - start - STEPS / 16.0, 2) / COLUMNS;
        }
        assert_true(fabs(mean - (stochastic ? STEPS / 16.0 : 0)) < 0.2);
        if (stochastic)
            assert_true(fabs(variance - STEPS / 16.0 * 15 / 16) < 0.6);
    }
}

static void stochastic_rounding_keeps_nan_and_infinity(void **state)
{
    const float gradient[] = {pumice_float_from_bits(0x7fffffff), INFINITY, -INFINITY, 0};
    for (pumice_type type = PUMICE_F16; type <= PUMICE_BF16; type++) {
        pumice_backward_params params = sgd(type, 1, 4, (int32_t[]){0}, 1, ON_DEVICE(gradient));
        table.random_state = zeros(8);
        OK(pumice_embed_backward(queue, &params));
        uint16_t found[4];
        fetch(found, table.data, sizeof found);
        float (*widen)(uint16_t) = type == PUMICE_F16 ? pumice_f16_to_float : pumice_bf16_to_float;
        assert_true(isnan(widen(found[0])));
        assert_true(widen(found[1]) == -INFINITY && widen(found[2]) == INFINITY && found[3] == 0);
    }
}

static void a_bad_offset_changes_nothing(void **state)
{
    static const int32_t offsets[][4] = {{0, 2, 1, 3}, {0, 1, 2, 4}, {-1, 1, 2, 3}, {3, 0, 3, 0}};
    for (int i = 0; i < COUNT_OF(offsets); i++) {
        pumice_backward_params params =
            sgd(PUMICE_F32, 4, 1, (int32_t[]){0, 1, 2}, 3, floats_of(1, 3));
        forward.offsets = ON_DEVICE(offsets[i]);
        forward.offset_count = 4;
        forward.pooling = i % 2 ? PUMICE_POOL_MAX : PUMICE_POOL_MEAN;
        table.random_state = zeros(8);
        OK(pumice_embed_backward(queue, &params));
        FAILS(PUMICE_BAD_DATA, "offsets[", pumice_queue_wait(queue, PUMICE_FOREVER));
        float found[4];
        uint64_t random_state;
        fetch(found, table.data, sizeof found);
        fetch(&random_state, table.random_state, sizeof random_state);
        assert_memory_equal(found, (float[4]){0}, sizeof found);
        assert_int_equal(random_state, 0);
    }
}

/* Weighted means of ragged bags. The first index and the last are in none, and are no rows. */
static void check_an_entry_for_each_index(int columns, const char *fault)
{
    enum { BAGS = 300, MOST = 7 * BAGS, MOST_COLUMNS = 8 };
    static int32_t indices[MOST], offsets[BAGS + 1] = {1};
    static float weights[MOST], gradient[BAGS * MOST_COLUMNS], values[MOST * MOST_COLUMNS];
    static int64_t rows[MOST];
    for (int bag = 0; bag < BAGS; bag++)
        offsets[bag + 1] = offsets[bag] + (1 << bag % 5) / 2;
    int count = offsets[BAGS] + 1;
    for (int i = 0; i < count; i++) {
        indices[i] = i == 0 || i == count - 1 ? -1 : i % 11;
        weights[i] = (float)(1 + i % 3);
    }
    for (int i = 0; i < BAGS * columns; i++)
        gradient[i] = (float)i;
    if (fault)
        *(fault[0] == 'i' ? &indices[count - 2] : &offsets[BAGS - 1]) = 11;

    pumice_backward_params params =
        sgd(PUMICE_F16, 11, columns, indices, count, ON_DEVICE(gradient));
    pumice_sparse_gradient sparse = sparse_of(count, columns);
    forward.batch = BAGS;
    forward.offsets = ON_DEVICE(offsets);
    forward.offset_count = BAGS + 1;
    forward.weights = ON_DEVICE(weights);
    forward.pooling = PUMICE_POOL_MEAN;
    params.optimizer = PUMICE_NO_OPTIMIZER;
    params.sparse = &sparse;
    params.entry_per_index = true;
    OK(pumice_embed_backward(queue, &params));
    if (fault)
        FAILS(PUMICE_BAD_DATA, fault, pumice_queue_wait(queue, PUMICE_FOREVER));
    assert_int_equal(count_of(&sparse), count);
    fetch(rows, sparse.rows, INT64_C(8) * count);
    fetch(values, sparse.values, INT64_C(4) * count * columns);
    for (int i = 0, bag = 0; i < count; i++) {
        bool learns = !fault && indices[i] >= 0;
        while (learns && offsets[bag + 1] <= i)
            bag++;
        float scale = learns ? weights[i] / (float)(offsets[bag + 1] - offsets[bag]) : 0;
        assert_int_equal(rows[i], learns ? indices[i] : 0);
        for (int column = 0; column < columns; column++)
            assert_true(values[i * columns + column] == scale * gradient[bag * columns + column]);
    }
}

static void each_index_can_have_an_entry(void **state)
{
    check_an_entry_for_each_index(3, NULL);
    check_an_entry_for_each_index(8, NULL);
}

static void bad_data_leaves_zeros_in_every_index_s_entry(void **state)
{
    check_an_entry_for_each_index(8, "indices[");
    check_an_entry_for_each_index(3, "offsets[");
}

/* Adagrad tells a sum that is applied once from two steps. */
static void gradients_accumulate_until_they_are_applied(void **state)
{
    pumice_sparse_gradient sparse = sparse_of(5, 1);
    pumice_backward_params params = sgd(PUMICE_F32, 4, 1, (int32_t[]){3, 1, 3}, 3, floats_of(1, 3));
    table.optimizer_state = floats_of(0, 4);
    params.optimizer = PUMICE_NO_OPTIMIZER;
    params.sparse = &sparse;
    for (int batch = 0; batch < 2; batch++)
        OK(pumice_embed_backward(queue, &params));
    int64_t rows[4];
    float values[4];
    fetch(rows, sparse.rows, sizeof rows);
    fetch(values, sparse.values, sizeof values);
    assert_memory_equal(rows, ((int64_t[]){1, 3, 1, 3}), sizeof rows);
    assert_memory_equal(values, ((float[]){1, 2, 1, 2}), sizeof values);

    OK(pumice_embed_backward(queue, &params));
    FAILS(PUMICE_BAD_DATA, "count would be 6, but its capacity is 5",
          pumice_queue_wait(queue, PUMICE_FOREVER));
    assert_int_equal(count_of(&sparse), 4);

    params.gradient = NULL;
    params.optimizer = PUMICE_ADAGRAD;
    OK(pumice_embed_backward(queue, &params));
    fetch(values, table.optimizer_state, sizeof values);
    assert_memory_equal(values, ((float[]){0, 4, 0, 16}), sizeof values);
    assert_int_equal(count_of(&sparse), 0);
}

static void a_spoilt_sparse_gradient_is_not_applied(void **state)
{
    static const struct {
        int64_t count, row;
        int32_t table;
        const char *message;
    } cases[] = {{2, 4, 0, "indices[1] is 4, but table 0 has 4 rows"},
                 {2, 0, 7, "table 7 has 0 rows"},
                 {3, 0, 0, "count would be 3"},
                 {-1, 0, 0, "count would be -1"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        pumice_backward_params params = sgd(PUMICE_F32, 4, 1, NULL, 0, NULL);
        params.sparse = &(pumice_sparse_gradient){sizeof(pumice_sparse_gradient),
                                                  2,
                                                  on_device(&cases[i].count, 8),
                                                  on_device((int32_t[]){0, cases[i].table}, 8),
                                                  on_device((int64_t[]){1, cases[i].row}, 16),
                                                  floats_of(1, 2)};
        OK(pumice_embed_backward(queue, &params));
        FAILS(PUMICE_BAD_DATA, cases[i].message, pumice_queue_wait(queue, PUMICE_FOREVER));
        float found[4];
        fetch(found, table.data, sizeof found);
        assert_memory_equal(found, (float[4]){0}, sizeof found);
    }
}

/* Only the rows that are used are ever touched, so the CPU needs no more than address space. */
static void the_last_row_of_a_table_past_2_31_elements_is_trained(void **state)
{
    SKIP_UNLESS(!on_gpu() || !is_emulated(), "an emulated GPU is too slow to clear the table");
    enum { HUGE_ROWS = 262144, COLUMNS = 8960, BYTES = 2 * COLUMNS };
    const size_t bytes = (size_t)HUGE_ROWS * BYTES;
    pumice_backward_params params =
        sgd(PUMICE_F16, 1, COLUMNS, (int32_t[]){HUGE_ROWS - 1, HUGE_ROWS - 1}, 2,
            floats_of(1.5F, INT64_C(2) * COLUMNS));
    table.rows = HUGE_ROWS;
    table.data = on_gpu() ? zeros((int64_t)bytes)
                          : mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_ptr_not_equal(table.data, MAP_FAILED);
    OK(pumice_embed_backward(queue, &params));
    uint16_t found[2][COLUMNS];
    fetch(found, (char *)table.data + bytes - sizeof found, sizeof found);
    for (int column = 0; column < COLUMNS; column++)
        assert_true(found[0][column] == 0 && pumice_f16_to_float(found[1][column]) == -3);
    if (!on_gpu())
        munmap(table.data, bytes);
}

static uint64_t workspace_for(int64_t rows, int64_t count)
{
    pumice_backward_params params = sgd(PUMICE_F16, 1, 128, (int32_t[]){0}, 1, floats_of(0, 1));
    table.rows = rows;
    forward.batch = forward.index_count = count;
    pumice_plan plan = {.size = sizeof plan};
    OK(pumice_embed_backward_plan(queue, &params, &plan));
    return plan.workspace_bytes;
}

static void the_workspace_grows_with_the_batch_alone(void **state)
{
    uint64_t bytes = workspace_for(100000000, 1000000);
    /* On a GPU each further pass of the sort has a few counts of its own. */
    assert_in_range(workspace_for(100000000000, 1000000), bytes, bytes + bytes / 100);
    /* A large GPU gives a larger batch longer chunks, and so fewer sums for each index. */
    assert_in_range(workspace_for(100000000, 10000000), 6 * bytes, 10 * bytes + MIB);
}

static void wrong_arguments_are_refused(void **state)
{
    pumice_backward_params good = sgd(PUMICE_F32, 4, 2, (int32_t[]){0, 1}, 2, floats_of(1, 4)),
                           params;
    pumice_sparse_gradient sparse = sparse_of(2, 2);
#define REFUSED(change, part) \
    params = good;            \
    (change);                 \
    FAILS(PUMICE_INVALID_ARGUMENT, part, pumice_embed_backward(queue, &params))
    REFUSED(params.forward = NULL, "pumice_embed_params is NULL");
    REFUSED(params.gradient = NULL, "`gradient` is NULL");
    REFUSED(params.optimizer = PUMICE_NO_OPTIMIZER, "nothing to do");
    REFUSED(params.optimizer = PUMICE_ADAGRAD, "table 0: `optimizer_state` is NULL");
    REFUSED(params.learning_rate = NAN, "`learning_rate` is nan");
    REFUSED(params.epsilon = -1, "`epsilon` is -1");
    REFUSED(params.optimizer = PUMICE_ADAM, "table 0: `exp_avg` is NULL");
    REFUSED(params.beta2 = 1, "`beta2` is 1");
    REFUSED(params.beta1 = NAN, "`beta1` is nan");
    REFUSED(params.weight_decay = -1, "`weight_decay` is -1");
    REFUSED(params.decay_mode = (pumice_decay_mode)2, "`decay_mode` is 2");
    REFUSED(params.max_gradient = -1, "`max_gradient` is -1");
    REFUSED(params.norm = table.data, "`norm` goes with");
    REFUSED(params.coalesced = &sparse, "`coalesced` goes with");
    REFUSED((params = (pumice_backward_params){sizeof params, &forward, .sparse = &sparse,
                                               .coalesced = &sparse}),
            "needs its own");
    REFUSED((params.optimizer = PUMICE_NO_OPTIMIZER, params.sparse = &sparse,
             params.skip_update = table.data),
            "go with an optimizer");
    REFUSED(params.sparse = &sparse, "make two calls");
    REFUSED(params.entry_per_index = true, "`gradient` and `sparse` alone");
    sparse.capacity = 1;
    REFUSED((params.optimizer = PUMICE_NO_OPTIMIZER, params.sparse = &sparse,
             params.entry_per_index = true),
            "2 indices, and `sparse` has room for 1");
    table.has_padding = true;
    FAILS(PUMICE_UNSUPPORTED, "no padding", pumice_embed_backward(queue, &params));
    table.has_padding = false;
    REFUSED(params.workspace = table.data, "the workspace is 0 bytes");
    table.optimizer = PUMICE_ROWWISE_ADAGRAD;
    REFUSED(params.optimizer = PUMICE_ADAGRAD, "for another optimizer");

    pumice_table views[2] = {table, table};
    views[1].rows = 3;
    forward.tables = views;
    forward.batch = 1;
    REFUSED(forward.table_count = 2, "table 1 has the `data` of table 0");
    views[1] = (pumice_table){sizeof table, table.data, 1, 2, .quantization = PUMICE_INT8_TBE};
    REFUSED(forward.table_count = 2, "table 1: it is quantized");
    give_adam(&good);
    table.optimizer = PUMICE_ADAM;
    views[0] = views[1] = table;
    views[1].data = table.exp_avg;
    REFUSED(forward.table_count = 2, "table 1 has the `step` of table 0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_row_with_half_the_lookups_gets_each_once),
        DEVICE_TEST(a_replay_reads_the_learning_rate_anew),
        DEVICE_TEST(each_replay_of_adam_counts_a_step_unless_it_is_skipped),
        DEVICE_TEST(an_empty_batch_is_a_step_and_has_a_norm),
        DEVICE_TEST(the_clamp_bounds_infinities_and_keeps_nan),
        DEVICE_TEST(coalescing_without_room_loses_nothing),
        DEVICE_TEST(an_f64_gradient_with_a_bad_offset_or_no_room_changes_nothing),
        DEVICE_TEST(the_same_batch_gives_the_same_bits),
        DEVICE_TEST(small_steps_add_up_by_stochastic_rounding),
        DEVICE_TEST(stochastic_rounding_keeps_nan_and_infinity),
        DEVICE_TEST(a_bad_offset_changes_nothing),
        DEVICE_TEST(each_index_can_have_an_entry),
        DEVICE_TEST(bad_data_leaves_zeros_in_every_index_s_entry),
        DEVICE_TEST(gradients_accumulate_until_they_are_applied),
        DEVICE_TEST(a_spoilt_sparse_gradient_is_not_applied),
        DEVICE_TEST(the_last_row_of_a_table_past_2_31_elements_is_trained),
        DEVICE_TEST(the_workspace_grows_with_the_batch_alone),
        DEVICE_TEST(wrong_arguments_are_refused),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
