/* A recommender in the shape of DLRM scores a batch of made-up users.
 *
 *     dense features -> layer --\
 *                                +-> layer -> layer -> layer -> score
 *     sparse features -> bags --/
 *
 * It runs on the best device, and then again in the reference loops, to check itself. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <pumice/pumice.h>

enum { BATCH = 2048, DENSE = 16, TABLES = 8, ROWS = 20000, WIDTH = 64, BAG = 10, LAYERS = 4 };
enum { JOINED = (1 + TABLES) * WIDTH, INDICES = TABLES * BATCH * BAG, CHECKED = 64, RUNS = 20 };

static const int64_t inputs[LAYERS] = {DENSE, JOINED, 512, 256};
static const int64_t outputs[LAYERS] = {WIDTH, 512, 256, 1};

struct model {
    pumice_queue *queue;
    pumice_table tables[TABLES];
    pumice_embed_params bags;
    pumice_gemm_params layers[LAYERS];
};

static void check(pumice_status status)
{
    if (status != PUMICE_OK) {
        fprintf(stderr, "recommend: %s\n", pumice_last_error());
        exit(EXIT_FAILURE);
    }
}

/* Device memory that lasts as long as the queue. */
static void *allocate(pumice_queue *queue, int64_t bytes)
{
    void *memory;
    check(pumice_queue_alloc(queue, (uint64_t)bytes, &memory));
    return memory;
}

static void *upload(pumice_queue *queue, const void *host, int64_t bytes)
{
    void *memory = allocate(queue, bytes);
    check(pumice_copy(queue, memory, host, (uint64_t)bytes));
    return memory;
}

static void *random_halves(pumice_queue *queue, int64_t count, double scale)
{
    static uint16_t host[ROWS * WIDTH];
    for (int64_t i = 0; i < count; i++)
        host[i] = pumice_f16_from_float((float)((2 * drand48() - 1) * scale));
    return upload(queue, host, 2 * count);
}

/* Every device gets the same weights and users. The model scores the first `batch` of them. */
static void build(struct model *model, pumice_device *device, int64_t batch, const char *kernel)
{
    check(pumice_queue_create(device, NULL, &model->queue));
    pumice_queue *queue = model->queue;
    srand48(1);

    static int32_t indices[INDICES]; /* table by table, then user by user */
    for (int64_t t = 0; t < TABLES; t++) {
        model->tables[t] = (pumice_table){.size = sizeof(pumice_table),
                                          .data = random_halves(queue, (int64_t)ROWS * WIDTH, 0.5),
                                          .rows = ROWS,
                                          .columns = WIDTH,
                                          .type = PUMICE_F16};
        for (int64_t i = 0; i < (int64_t)BATCH * BAG; i++)
            indices[t * batch * BAG + i] = (int32_t)(lrand48() % ROWS);
    }

    /* The first layer and the bags write side by side into one matrix, so nothing is copied. */
    uint16_t *joined = allocate(queue, 2 * batch * JOINED);
    model->bags = (pumice_embed_params){
        .size = sizeof model->bags,
        .tables = model->tables,
        .table_count = TABLES,
        .batch = batch,
        .indices = upload(queue, indices, sizeof indices),
        .index_count = TABLES * batch * BAG, /* equal bags need no offsets */
        .index_type = PUMICE_I32,
        .output = joined + WIDTH,
        .output_stride = JOINED,
        .kernel = kernel,
    };

    const void *input = random_halves(queue, (int64_t)BATCH * DENSE, 1);
    for (int i = 0; i < LAYERS; i++) {
        pumice_gemm_params *layer = &model->layers[i];
        *layer = (pumice_gemm_params){
            .size = sizeof *layer,
            .m = batch,
            .n = outputs[i],
            .k = inputs[i],
            .type = PUMICE_F16,
            .a = input,
            .transpose_b = true, /* a row of weights for each output, as in PyTorch */
            .c = i == 0 ? joined : allocate(queue, 2 * batch * outputs[i]),
            .ldc = i == 0 ? JOINED : outputs[i],
            .activation = i < LAYERS - 1 ? PUMICE_RELU : PUMICE_IDENTITY,
            .kernel = kernel,
        };
        layer->b = random_halves(queue, outputs[i] * inputs[i], sqrt(6.0 / (double)inputs[i]));
        layer->bias = random_halves(queue, outputs[i], 0.1);
        input = layer->c;
    }
}

static void score(const struct model *model, uint16_t scores[CHECKED], int runs)
{
    for (int run = 0; run < runs; run++) {
        check(pumice_embed(model->queue, &model->bags));
        for (int i = 0; i < LAYERS; i++)
            check(pumice_gemm(model->queue, &model->layers[i]));
    }
    check(pumice_copy(model->queue, scores, model->layers[LAYERS - 1].c, CHECKED * sizeof *scores));
    check(pumice_queue_wait(model->queue, PUMICE_FOREVER)); /* a bad index would be reported here */
}

static void describe(const struct model *model)
{
    pumice_device_info device = {.size = sizeof device};
    pumice_plan plan = {.size = sizeof plan};
    check(pumice_device_describe(pumice_queue_device(model->queue), &device));
    printf("device   %s: %s (%s)\n", device.name, device.product, device.target);
    check(pumice_embed_plan(model->queue, &model->bags, &plan));
    printf("bags     %d tables of %d x %d f16: %s\n", TABLES, ROWS, WIDTH, plan.kernel);
    for (int i = 0; i < LAYERS; i++) {
        check(pumice_gemm_plan(model->queue, &model->layers[i], &plan));
        printf("layer %d  %d -> %d: %s\n", i + 1, (int)inputs[i], (int)outputs[i], plan.kernel);
    }
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(void)
{
    pumice_device *best, *cpu;
    struct model model, reference;
    check(pumice_device_open(NULL, &best));
    check(pumice_device_open("cpu", &cpu));
    build(&model, best, BATCH, NULL);
    build(&reference, cpu, CHECKED, "reference");
    describe(&model);

    uint16_t scores[CHECKED], expected[CHECKED];
    score(&model, scores, 1); /* loads the kernels */
    double start = seconds_now();
    score(&model, scores, RUNS);
    double seconds = (seconds_now() - start) / RUNS;
    printf("speed    %.3f ms for %d users, %.0f a second\n", seconds * 1e3, BATCH, BATCH / seconds);

    score(&reference, expected, 1);
    int wrong = 0;
    for (int i = 0; i < CHECKED; i++)
        wrong +=
            !(fabsf(pumice_f16_to_float(scores[i]) - pumice_f16_to_float(expected[i])) < 0.01F);
    printf("check    %d of %d scores agree with the reference loops\n", CHECKED - wrong, CHECKED);

    check(pumice_queue_destroy(model.queue));
    check(pumice_queue_destroy(reference.queue));
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
