/* Cases for GEMM: single products, batches and groups. With beta 0, C starts as NaN; with alpha 0,
 * so do A and B. The items of a call lie one below the other in the same arrays. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "conformance/trial.h"
#include "runtime/device.h"

enum { USUAL_ITEMS = 4, MOST_ITEMS = 300 };
enum role { A, B, C, BIAS, ROLES };
enum kind { SINGLE, STRIDED, INDIRECT, GROUPED };

struct item {
    int64_t m, n, k;
    int64_t first_row[ROLES];
};

struct product {
    pumice_gemm_params params;
    pumice_gemm_batch batch;
    pumice_gemm_group groups[USUAL_ITEMS];
    char kernel[64];
    enum kind kind;
    double alpha, beta;
    bool has_bias, has_device_scalars;
    int count;
    struct item items[MOST_ITEMS];
    struct array *arrays[ROLES];
};

static bool can_multiply(pumice_type type)
{
    return is_plain_float(type);
}

/* C = A B, by the trial's kernel. */
static void start_product(const struct trial *trial, struct product *product, pumice_type type,
                          int splits)
{
    *product = (struct product){.alpha = 1, .count = 1};
    pumice_gemm_params *p = &product->params;
    *p = (pumice_gemm_params){sizeof *p, .type = type, .c_type = type, .alpha = &product->alpha,
                              .kernel = product->kernel};
    snprintf(product->kernel, sizeof product->kernel, "%s/%d", trial->kernel, splits);
    /* Only these kernels need asking for. The others are held to the full precision. */
    if (strstr(trial->kernel, "tf32"))
        p->precision = PUMICE_ALLOW_TF32;
    if (strstr(trial->kernel, "mfma32"))
        p->precision = PUMICE_KEEP_SUBNORMALS;
}

static void draw_parameters(struct trial *trial, struct product *product)
{
    static const int splits[] = {1, 1, 1, 1, 2, 2, 3, 4, 5, 8, 20};
    struct random *random = &trial->random;
    pumice_gemm_params *p = &product->params;
    pumice_type type = trial_type(trial, can_multiply);
    start_product(trial, product, type, splits[random_between(random, 0, COUNT_OF(splits) - 1)]);
    if (random_one_in(random, 4))
        p->c_type = type_info(type).accumulator;
    p->layout = (pumice_layout)random_one_in(random, 2);
    p->transpose_a = random_one_in(random, 2);
    p->transpose_b = random_one_in(random, 2);
    product->alpha = random_one_in(random, 2) ? 1 : (double)random_between(random, -6, 6) / 4;
    product->beta = random_one_in(random, 3) ? (double)random_between(random, -2, 2) / 2 : 0;
    p->beta = product->beta;
    if (random_one_in(random, 4))
        p->activation = random_one_in(random, 2) ? PUMICE_RELU : PUMICE_GELU;
    product->kind =
        random_one_in(random, 2) ? SINGLE : (enum kind)random_between(random, STRIDED, GROUPED);
    product->has_bias = random_one_in(random, 4);
    product->has_device_scalars = random_one_in(random, 5);
}

/* As many products as it takes to fill several blocks, for the kernel that takes only such. */
static void draw_tiny_shapes(struct trial *trial, struct product *product)
{
    struct random *random = &trial->random;
    int64_t longest = 2 << random_between(random, 0, 5);
    struct item item = {trial_size(trial, 1, longest), trial_size(trial, 1, longest),
                        trial_size(trial, 0, random_one_in(random, 4) ? 150 : longest)};
    int64_t most = MIN(MOST_ITEMS, 2 + 20000 / (item.m * item.n * (item.k + 4)));
    product->kind = product->kind == INDIRECT ? INDIRECT : STRIDED;
    product->count = (int)random_between(random, 1, most);
    for (int i = 0; i < product->count; i++)
        product->items[i] = item;
}

static void draw_shapes(struct trial *trial, struct product *product)
{
    struct random *random = &trial->random;
    bool grouped = product->kind == GROUPED;
    product->count = product->kind == SINGLE ? 1 : (int)random_between(random, 1, USUAL_ITEMS);
    int64_t longest = trial->longest * 3 / (2 + product->count);
    for (int i = 0; i < product->count; i++) {
        struct item *item = &product->items[i];
        *item = product->items[0];
        if (i > 0 && !grouped)
            continue;
        item->m = trial_size(trial, !grouped, longest);
        item->n = trial_size(trial, !grouped, longest);
        item->k = random_one_in(random, 25) ? 0 : trial_size(trial, 1, longest);
        if (strstr(trial->kernel, "vector") || random_one_in(random, 8))
            item->m = random_one_in(random, 4) ? MIN(item->m, 3) : 1;
        if (random_one_in(random, 8)) { /* deep, as a product worth splitting is */
            item->m = divide_up(item->m, 4);
            item->n = divide_up(item->n, 4);
            item->k *= 12;
        }
    }
}

static void describe_case(struct trial *trial, const struct product *product)
{
    static const char *const kinds[] = {"single", "strided", "indirect", "grouped"};
    const pumice_gemm_params *p = &product->params;
    const struct item *first = product->items;
    DESCRIBE(trial,
             "%s, %d %s, %" PRId64 " x %" PRId64 " x %" PRId64
             ", %s into %s, %c%c, %s-major, alpha %g, beta %g, activation %d",
             p->kernel, product->count, kinds[product->kind], first->m, first->n, first->k,
             type_name(p->type), type_name(p->c_type), "NT"[p->transpose_a], "NT"[p->transpose_b],
             p->layout ? "column" : "row", product->alpha, p->beta, p->activation);
}

/* Whether op(A), op(B) or C lies in its array as its transpose. */
static bool is_flipped(const pumice_gemm_params *p, enum role role)
{
    bool by_columns = p->layout == PUMICE_COLUMN_MAJOR;
    return role != BIAS && by_columns != (role == A ? p->transpose_a : role == B && p->transpose_b);
}

/* A batch may share one A, B or bias. */
static pumice_status draw_array(struct trial *trial, struct product *product, enum role role)
{
    static const char *const names[] = {"A", "B", "C", "the bias"};
    const pumice_gemm_params *p = &product->params;
    bool shared = product->kind != GROUPED && role != C && random_one_in(&trial->random, 4);
    struct array request = {names[role], role <= B ? p->type : p->c_type,
                            .strided = !random_one_in(&trial->random, 3), .is_output = role == C};
    for (int i = 0; i < product->count; i++) {
        struct item *item = &product->items[i];
        int64_t rows = role == BIAS ? 1 : role == B ? item->k : item->m;
        int64_t columns = role == A ? item->k : item->n;
        item->first_row[role] = shared ? 0 : request.rows;
        request.rows = item->first_row[role] + (is_flipped(p, role) ? columns : rows);
        request.columns = MAX(request.columns, is_flipped(p, role) ? rows : columns);
    }
    TRY(trial_array(trial, &product->arrays[role], request));
    if (role == BIAS || (role == C ? product->beta : product->alpha) != 0)
        array_randomise(trial, product->arrays[role]);
    return PUMICE_OK;
}

static int64_t offset_of(const struct product *product, int item, enum role role)
{
    const struct array *array = product->arrays[role];
    return array && item < product->count ? product->items[item].first_row[role] * array->stride
                                          : 0;
}

static void describe_groups(struct product *product)
{
    for (int i = 0; i < product->count; i++) {
        const struct item *item = &product->items[i];
        product->groups[i] = (pumice_gemm_group){sizeof(pumice_gemm_group),
                                                 item->m,
                                                 item->n,
                                                 item->k,
                                                 product->arrays[A]->stride,
                                                 product->arrays[B]->stride,
                                                 product->arrays[C]->stride,
                                                 offset_of(product, i, A),
                                                 offset_of(product, i, B),
                                                 offset_of(product, i, C),
                                                 offset_of(product, i, BIAS)};
    }
    product->params.groups = product->groups;
    product->params.group_count = product->count;
}

static pumice_status list_pointers(struct trial *trial, const struct product *product,
                                   enum role role, const void **list)
{
    struct array *array;
    const struct array *of = product->arrays[role];
    TRY(TRIAL_ARRAY(trial, &array, "pointers", PUMICE_I64, 1, product->count));
    for (int i = 0; i < product->count; i++)
        ((char **)array->host)[i] =
            (char *)of->device + offset_of(product, i, role) * pumice_type_bytes(of->type);
    *list = array->device;
    return PUMICE_OK;
}

static pumice_status describe_batch(struct trial *trial, struct product *product)
{
    pumice_gemm_params *p = &product->params;
    p->m = product->items[0].m, p->n = product->items[0].n, p->k = product->items[0].k;
    p->lda = product->arrays[A]->stride;
    p->ldb = product->arrays[B]->stride;
    p->ldc = product->arrays[C]->stride;
    pumice_gemm_batch *batch = &product->batch;
    *batch =
        (pumice_gemm_batch){sizeof *batch, product->count, .bias_step = offset_of(product, 1, BIAS),
                            .indirect = product->kind == INDIRECT};
    p->batch = product->kind == SINGLE ? NULL : batch;
    if (batch->indirect) {
        TRY(list_pointers(trial, product, A, &p->a));
        TRY(list_pointers(trial, product, B, &p->b));
        return list_pointers(trial, product, C, (const void **)&p->c);
    }
    batch->a_step = offset_of(product, 1, A);
    batch->b_step = offset_of(product, 1, B);
    batch->c_step = offset_of(product, 1, C);
    return PUMICE_OK;
}

/* The host's alpha and beta are then wrong, to show that they are ignored. */
static pumice_status move_scalars(struct trial *trial, struct product *product)
{
    static const double wrong = 0;
    pumice_gemm_params *p = &product->params;
    struct array *array;
    p->scalar_type = trial_type(trial, can_multiply);
    TRY(TRIAL_ARRAY(trial, &array, "the scalars", p->scalar_type, 1, 2));
    element_set(array->host, p->scalar_type, 0, product->alpha);
    element_set(array->host, p->scalar_type, 1, product->beta);
    p->device_alpha = array->device;
    p->device_beta = (char *)array->device + pumice_type_bytes(p->scalar_type);
    p->alpha = &wrong;
    p->beta = product->beta == 0;
    return PUMICE_OK;
}

static pumice_status draw_arrays(struct trial *trial, struct product *product)
{
    pumice_gemm_params *p = &product->params;
    for (enum role role = A; role <= C; role++)
        TRY(draw_array(trial, product, role));
    if (product->has_bias) {
        TRY(draw_array(trial, product, BIAS));
        p->bias = product->arrays[BIAS]->device;
    }
    p->a = product->arrays[A]->device;
    p->b = product->arrays[B]->device;
    p->c = product->arrays[C]->device;
    if (product->has_device_scalars)
        TRY(move_scalars(trial, product));
    if (product->kind != GROUPED)
        return describe_batch(trial, product);
    describe_groups(product);
    return PUMICE_OK;
}

/* ---- Checking ---- */

/* An item's operand as `count` lines of k doubles, in memory to free(). */
static double *lines_of(const struct product *product, const struct item *item, enum role role)
{
    const struct array *array = product->arrays[role];
    bool stored_as_lines = is_flipped(&product->params, role) == (role == B);
    int64_t count = role == A ? item->m : item->n, first = item->first_row[role];
    double *lines = calloc((size_t)(count * item->k + 1), sizeof *lines);
    for (int64_t line = 0; line < count && lines; line++)
        for (int64_t i = 0; i < item->k; i++)
            lines[line * item->k + i] = stored_as_lines ? array_given(array, first + line, i)
                                                        : array_given(array, first + i, line);
    return lines;
}

/* The slack is the classic bound for k roundings, doubled, as tensor cores round toward zero. */
static pumice_status check_element(const struct product *product, const struct item *item,
                                   const double *a, const double *b, int64_t row, int64_t column)
{
    const pumice_gemm_params *p = &product->params;
    double sum = 0, magnitude = 0;
    for (int64_t i = 0; i < item->k && product->alpha != 0; i++) {
        sum += a[i] * b[i];
        magnitude += fabs(a[i] * b[i]);
    }
    const struct array *c = product->arrays[C];
    int64_t major = item->first_row[C] + (p->layout ? column : row);
    int64_t minor = p->layout ? row : column;
    double old = product->beta != 0 ? product->beta * array_given(c, major, minor) : 0;
    double bias = p->bias ? array_given(product->arrays[BIAS], item->first_row[BIAS], column) : 0;
    double x = product->alpha * sum + old + bias;
    double unit = ldexp(1, 1 - type_info(type_info(p->type).accumulator).digits);
    double slack =
        ((double)(item->k + 4) * unit + (p->precision == PUMICE_ALLOW_TF32 ? 0x1p-10 : 0)) *
        (fabs(product->alpha) * magnitude + fabs(old) + fabs(bias));
    if (p->activation == PUMICE_GELU) /* whose slope is at most 1.13 */
        return array_expect(c, major, minor,
                            x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))),
                            1.2 * slack + 8 * unit * fabs(x));
    return array_expect(c, major, minor, p->activation == PUMICE_RELU ? fmax(x, 0) : x, slack);
}

static pumice_status check_item(const struct product *product, const struct item *item)
{
    double *a = lines_of(product, item, A), *b = lines_of(product, item, B);
    pumice_status status = a && b ? PUMICE_OK : OUT_OF_HOST_MEMORY();
    for (int64_t i = 0; i < item->m * item->n && status == PUMICE_OK; i++)
        status = check_element(product, item, a + i / item->n * item->k, b + i % item->n * item->k,
                               i / item->n, i % item->n);
    free(a);
    free(b);
    return status;
}

/* A group narrower than the widest leaves the ends of its rows alone. */
static pumice_status check_margin(const struct product *product, const struct item *item)
{
    const struct array *c = product->arrays[C];
    bool by_columns = product->params.layout == PUMICE_COLUMN_MAJOR;
    int64_t rows = by_columns ? item->n : item->m, columns = by_columns ? item->m : item->n;
    int64_t bytes = pumice_type_bytes(c->type);
    for (int64_t row = item->first_row[C]; row < item->first_row[C] + rows; row++) {
        int64_t at = (row * c->stride + columns) * bytes;
        if (memcmp((char *)c->host + at, (char *)c->result + at,
                   (size_t)((c->columns - columns) * bytes)) != 0)
            return MISMATCH("row %" PRId64 " of C was changed past its group's end", row);
    }
    return PUMICE_OK;
}

/* `path`, unless NULL, is what the plan must say that the case was written to reach. */
static pumice_status run_product(struct trial *trial, struct product *product, const char *path)
{
    describe_case(trial, product);
    TRY(draw_arrays(trial, product));
    pumice_plan plan = {.size = sizeof plan};
    trial->refused = pumice_gemm_plan(trial->queue, &product->params, &plan) == PUMICE_UNSUPPORTED;
    if (trial->refused)
        return PUMICE_OK;
    if (path && !strstr(plan.reason, path))
        return MISMATCH("it should use %s, and its plan is: %s", path, plan.reason);
    TRY(trial_upload(trial));
    TRY(pumice_gemm(trial->queue, &product->params));
    TRY(trial_download(trial));
    for (int i = 0; i < product->count; i++) {
        TRY(check_item(product, &product->items[i]));
        TRY(check_margin(product, &product->items[i]));
    }
    return PUMICE_OK;
}

/* A chip that is taken to have two compute units does with a small product what it otherwise would
 * with a large one: a persistent block gets several tiles, and a block many tiny products. */
static pumice_status run_on_units(struct trial *trial, struct product *product, int units,
                                  const char *path)
{
    struct chip *chip = pumice_queue_device(trial->queue)->chip;
    int all = chip->compute_units;
    chip->compute_units = MIN(all, units);
    pumice_status status = run_product(trial, product, all >= units ? path : NULL);
    chip->compute_units = all;
    return status;
}

pumice_status trial_gemm(struct trial *trial)
{
    struct product product;
    draw_parameters(trial, &product);
    bool on_cpu = !device_runs_kernels(pumice_queue_device(trial->queue));
    if (strstr(trial->kernel, "tiny") || (on_cpu && random_one_in(&trial->random, 4))) {
        draw_tiny_shapes(trial, &product);
        return run_on_units(trial, &product, 2, NULL);
    }
    draw_shapes(trial, &product);
    return run_product(trial, &product, NULL);
}

/* ---- Fixed cases ---- */

/* Each runs in every type. */
static const struct fixed_case {
    const char *family; /* that it is for, or "" */
    int layouts, m, n, k, splits, compute_units;
    const char *path;
    enum kind kind;
    bool unaligned;
    int count; /* if more than one */
} fixed_cases[] = {
    {"", 4, 24, 40, 72, 1, 2},
    {"", 1, 9, 11, 37, 1, 2, .unaligned = true}, /* repacked, on NVIDIA */
    {"", 1, 8, 8, 24, 1, 2, .kind = GROUPED},
    {"", 1, 8, 8, 192, 3, 2}, /* split-K through the workspace */
    {"tiny", 4, 3, 5, 2, 1, 1, .kind = STRIDED, .count = 200},
    {"vector", 2, 1, 5, 4200, 1, 64}, /* with the most parts */
    {"mfma", 4, 19, 70, 264, 1, 2},   /* deep enough for each layout's steady loop */
    {"wmma", 4, 19, 70, 264, 1, 2},
    {"fma", 4, 19, 70, 72, 1, 2},
    {"mfma-32x128", 1, 256, 256, 3, 1, 2, .unaligned = true}, /* large enough to be repacked */
    {"wmma-32x128", 1, 256, 256, 3, 1, 2, .unaligned = true},
    {"hopper", 4, 200, 264, 520, 1, 2}, /* several tiles for each block, mostly by multicast */
    {"hopper", 1, 200, 72, 1152, 3, 2},
    {"hopper", 1, 72, 72, 192, 3, 64},
    {"hopper", 1, 72, 72, 512, 8, 64},
    {"hopper-64x64", 4, 256, 256, 1024, 1, 2, "multicast clusters"},
    {"hopper-swapped-64x64", 4, 256, 256, 1024, 1, 2, "multicast clusters"},
    {"hopper-64x64", 1, 72, 72, 192, 3, 64, "cluster split-K"},
    {"hopper-swapped-64x64", 1, 72, 72, 512, 8, 64, "cluster split-K"},
};

static pumice_status run_fixed(struct trial *trial, const struct fixed_case *fixed,
                               pumice_type type, int layout)
{
    struct product product;
    start_product(trial, &product, type, fixed->splits);
    product.params.transpose_a = layout & 2;
    product.params.transpose_b = layout & 1;
    product.kind = fixed->kind;
    product.count = MAX(fixed->count, 1);
    for (int i = 0; i < product.count; i++)
        product.items[i] = (struct item){fixed->m, fixed->n, fixed->k};
    trial->aligned = !fixed->unaligned;
    return trial_end_case(trial, run_on_units(trial, &product, fixed->compute_units, fixed->path));
}

pumice_status sweep_gemm(struct trial *trial)
{
    for (const struct fixed_case *fixed = fixed_cases; fixed < fixed_cases + COUNT_OF(fixed_cases);
         fixed++) {
        if (strncmp(trial->kernel, fixed->family, strlen(fixed->family)) != 0)
            continue;
        FOR_EACH_TYPE (type)
            for (int layout = 0; layout < fixed->layouts && can_multiply(type); layout++)
                TRY(run_fixed(trial, fixed, type, layout));
    }
    return PUMICE_OK;
}
