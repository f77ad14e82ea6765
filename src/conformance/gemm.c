/* Drawing and running GEMM's cases. */
#include "conformance/gemm.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "ops/gemm/select.h"

/* ---- Types ---- */

bool go_together(struct pair pair)
{
    if (is_half(pair.a) != is_half(pair.b))
        return is_eight_bit(pair.a) || is_eight_bit(pair.b);
    if (pair.a != pair.b)
        return is_fp8(pair.a) && is_fp8(pair.b);
    return is_plain_float(pair.a) || is_eight_bit(pair.a);
}

/* Each way of multiplying has its share, however few pairs it has. */
static struct pair draw_pair(struct trial *trial)
{
    pumice_type plain = trial_type(trial, is_plain_float), half = trial_type(trial, is_half);
    pumice_type fp8 = trial_type(trial, is_fp8), other_fp8 = trial_type(trial, is_fp8);
    pumice_type weights = random_one_in(&trial->random, 3) ? PUMICE_I8 : fp8;
    switch (random_between(&trial->random, 0, 9)) {
    case 0:  return (struct pair){PUMICE_I8, PUMICE_I8};
    case 1:  return (struct pair){fp8, other_fp8};
    case 2:  return (struct pair){weights, weights};
    case 3:  return (struct pair){half, weights};
    case 4:  return (struct pair){weights, half};
    default: return (struct pair){plain, plain};
    }
}

static pumice_type default_c_type(struct pair pair)
{
    if (!is_eight_bit(pair.a) || !is_eight_bit(pair.b))
        return is_eight_bit(pair.a) ? pair.b : pair.a;
    return type_info(pair.a).accumulator;
}

void start_product(const struct trial *trial, struct product *product, struct pair pair, int splits)
{
    *product = (struct product){.alpha = 1, .count = 1};
    pumice_gemm_params *p = &product->params;
    *p = (pumice_gemm_params){sizeof *p,
                              .type = pair.a,
                              .b_type = pair.b,
                              .c_type = default_c_type(pair),
                              .alpha = &product->alpha,
                              .kernel = product->kernel};
    snprintf(product->kernel, sizeof product->kernel, "%s/%d", trial->kernel, splits);
    /* Only these kernels need asking for. The others are held to the full precision. */
    if (strstr(trial->kernel, "tf32"))
        p->precision = PUMICE_ALLOW_TF32;
    if (strstr(trial->kernel, "mfma32"))
        p->precision = PUMICE_KEEP_SUBNORMALS;
}

void add_scale(struct product *product, enum role role, int64_t lines, int64_t depth)
{
    pumice_gemm_params *p = &product->params;
    if (!is_eight_bit(type_of(p, role)))
        return;
    product->scales[role] = (pumice_gemm_scale){sizeof *product->scales, NULL, lines, depth};
    *(role == A ? &p->a_scale : &p->b_scale) = &product->scales[role];
    if (p->c_type == PUMICE_I32)
        p->c_type = PUMICE_F32;
}

/* ---- Drawing ---- */

/* Half the time only lines have factors, as is usual. Ends allow no blocks along their size. */
static void draw_scales(struct trial *trial, struct product *product)
{
    struct random *random = &trial->random;
    if (product->kind == GROUPED || random_one_in(random, 3))
        return;
    bool has_blocks = random_one_in(random, 2), divided = product->kind == DIVIDED;
    pumice_ragged axis = product->batch.ragged;
    for (enum role role = A; role <= B; role++) {
        int64_t lines = !random_one_in(random, 4), depth = 0;
        if (has_blocks && random_one_in(random, 3) &&
            !(divided && axis == (role == A ? PUMICE_RAGGED_M : PUMICE_RAGGED_N)))
            lines = SHARING;
        if (has_blocks && !random_one_in(random, 5) && !(divided && axis == PUMICE_RAGGED_K))
            depth = SHARING;
        if (!random_one_in(random, 6))
            add_scale(product, role, lines, depth);
    }
}

static void draw_c_type(struct trial *trial, pumice_gemm_params *p)
{
    if (!is_eight_bit(p->type) || !is_eight_bit(p->b_type)) {
        if (random_one_in(&trial->random, 4))
            p->c_type = type_info(p->c_type).accumulator;
    } else if (p->c_type != PUMICE_I32 || random_one_in(&trial->random, 4)) {
        p->c_type = trial_type(trial, is_float_or_half);
    }
}

static void draw_epilogue(struct trial *trial, struct product *product)
{
    struct random *random = &trial->random;
    pumice_gemm_params *p = &product->params;
    product->alpha = random_one_in(random, 2) ? 1 : (double)random_between(random, -6, 6) / 4;
    product->beta = random_one_in(random, 3) ? (double)random_between(random, -2, 2) / 2 : 0;
    if (random_one_in(random, 4))
        p->activation =
            random_one_in(random, 2) || p->c_type == PUMICE_I32 ? PUMICE_RELU : PUMICE_GELU;
    if (p->c_type == PUMICE_I32) { /* at times they wrap, and have more bits than a float */
        double factor = random_one_in(random, 3) ? 4 * 123456789 : 4;
        product->alpha *= product->alpha == 1 ? 1 : factor;
        product->beta *= factor / 2;
    }
    p->beta = product->beta;
    product->has_bias = random_one_in(random, 4);
    product->has_device_scalars = random_one_in(random, 5);
}

static void draw_parameters(struct trial *trial, struct product *product)
{
    static const int splits[] = {1, 1, 1, 1, 2, 2, 3, 4, 5, 8, 20};
    struct random *random = &trial->random;
    pumice_gemm_params *p = &product->params;
    struct pair pair = draw_pair(trial);
    start_product(trial, product, pair, splits[random_between(random, 0, COUNT_OF(splits) - 1)]);
    p->layout = (pumice_layout)random_one_in(random, 2);
    p->transpose_a = random_one_in(random, 2);
    p->transpose_b = random_one_in(random, 2);
    if ((is_eight_bit(pair.a) || is_eight_bit(pair.b)) && random_one_in(random, 3))
        p->transpose_a = p->layout, p->transpose_b = !p->layout; /* K-major, as weights are kept */
    product->kind = random_one_in(random, 3)   ? SINGLE
                    : random_one_in(random, 4) ? DIVIDED
                                               : (enum kind)random_between(random, SINGLE, DIVIDED);
    product->batch.ragged = (pumice_ragged)random_between(random, PUMICE_RAGGED_M, PUMICE_RAGGED_K);
    draw_scales(trial, product);
    draw_c_type(trial, p);
    draw_epilogue(trial, product);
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

/* Stretches what a scale has blocks along, so that there are several, and shrinks the rest. */
static void stretch_for_blocks(struct trial *trial, const struct product *product,
                               struct item *item)
{
    const pumice_gemm_scale *scales = product->scales;
    if ((scales[A].depth || scales[B].depth) && item->k <= SHARING) {
        item->m = divide_up(item->m, 2), item->n = divide_up(item->n, 2);
        item->k += SHARING * random_between(&trial->random, 0, 2);
    }
    if (scales[B].lines == SHARING && item->n <= SHARING)
        item->n += SHARING, item->m = divide_up(item->m, 2);
    else if (scales[A].lines == SHARING && item->m <= SHARING && item->m > 1)
        item->m += SHARING, item->n = divide_up(item->n, 2);
}

/* Some groups are empty, and the last may end short of the size. */
static void draw_ends(struct trial *trial, struct product *product)
{
    struct random *random = &trial->random;
    int64_t size = *ragged_size(product, product->items), end = 0;
    int64_t multiple = trial->aligned && random_one_in(random, 2) ? 16 : 1;
    for (int i = 0; i < product->count; i++) {
        int64_t share = 2 * (size - end) / (product->count - i);
        int64_t length = random_one_in(random, 5) ? 0 : random_between(random, 0, share + 1);
        end = MIN(round_up(end + length, multiple), size);
        product->ends[i] = (int32_t)end;
    }
    if (random_one_in(random, 2))
        product->ends[product->count - 1] = (int32_t)size;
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
        stretch_for_blocks(trial, product, item);
        if (product->kind == DIVIDED && *ragged_size(product, item) > 1)
            *ragged_size(product, item) *= divide_up(product->count, 2);
    }
    if (product->kind == DIVIDED)
        draw_ends(trial, product);
}

/* ---- Running ---- */

bool kernel_takes(const struct trial *trial, const struct product *product, const void **module)
{
    static _Alignas(16) float somewhere;
    const struct item *item = product->items;
    int64_t stride = round_up(MAX(MAX(item->m, item->n), item->k) + 1, 16);
    pumice_gemm_group group = {sizeof group, item->m, item->n, item->k, stride, stride, stride};
    pumice_gemm_batch batch = {sizeof batch, product->count, .indirect = product->kind == INDIRECT,
                               .ragged = product->batch.ragged};
    if (product->kind == DIVIDED)
        batch.ends = (const int32_t *)&somewhere;
    if (product->kind == STRIDED || (batch.ends && batch.ragged == PUMICE_RAGGED_K))
        batch.c_step = stride * stride;
    pumice_gemm_scale scales[] = {product->scales[A], product->scales[B]};
    scales[A].data = scales[B].data = &somewhere;

    pumice_gemm_params p = product->params, checked;
    p.a = p.b = p.c = &somewhere;
    p.bias = product->has_bias ? &somewhere : NULL;
    p.a_scale = p.a_scale ? &scales[A] : NULL, p.b_scale = p.b_scale ? &scales[B] : NULL;
    if (product->kind == GROUPED) {
        p.groups = &group, p.group_count = 1;
    } else {
        p.m = item->m, p.n = item->n, p.k = item->k, p.lda = p.ldb = p.ldc = stride;
        p.batch = product->kind == SINGLE ? NULL : &batch;
    }
    struct gemm_call call = {.queue = trial->queue};
    pumice_status status = gemm_check(&p, &checked, &call);
    if (status == PUMICE_OK)
        status = gemm_select(&call, p.kernel, NULL);
    bool launches = status == PUMICE_OK && call.kernel->info.runs == ON_GPU;
    *module = launches ? builtin_module(gemm_variant(&call, call.work.first.a.type)) : NULL;
    return status != PUMICE_UNSUPPORTED; /* any other failure is for the real call to report */
}

static void describe_case(struct trial *trial, const struct product *product)
{
    static const char *const kinds[] = {"single", "strided", "indirect", "grouped", "with ends"};
    const pumice_gemm_params *p = &product->params;
    const struct item *first = product->items;
    DESCRIBE(trial,
             "%s, %d %s, %" PRId64 " x %" PRId64 " x %" PRId64
             ", %s by %s into %s, %c%c, %s-major, alpha %g, beta %g, activation %d",
             p->kernel, product->count, kinds[product->kind], first->m, first->n, first->k,
             type_name(p->type), type_name(p->b_type), type_name(p->c_type), "NT"[p->transpose_a],
             "NT"[p->transpose_b], p->layout ? "column" : "row", product->alpha, p->beta,
             p->activation);
    for (enum role role = A; role <= B; role++)
        if (product->scales[role].size)
            DESCRIBE(trial, ", %c's scale %" PRId64 "x%" PRId64, "AB"[role],
                     product->scales[role].lines, product->scales[role].depth);
    if (product->kind != DIVIDED)
        return;
    DESCRIBE(trial, ", %c ends at", "mnk"[product->batch.ragged]);
    for (int i = 0; i < product->count; i++)
        DESCRIBE(trial, " %d", product->ends[i]);
}

static pumice_status run_product(struct trial *trial, struct product *product, const char *path)
{
    describe_case(trial, product);
    TRY(draw_gemm_arrays(trial, product));
    pumice_plan plan = {.size = sizeof plan};
    trial->refused = pumice_gemm_plan(trial->queue, &product->params, &plan) == PUMICE_UNSUPPORTED;
    if (trial->refused)
        return PUMICE_OK;
    if (path && !strstr(plan.reason, path))
        return MISMATCH("it should use %s, and its plan is: %s", path, plan.reason);
    TRY(trial_upload(trial));
    TRY(pumice_gemm(trial->queue, &product->params));
    TRY(trial_download(trial));
    return check_gemm_results(product);
}

/* A chip that is taken to have two compute units does with a small product what it otherwise would
 * with a large one: a persistent block gets several tiles, and a block many tiny products. */
pumice_status run_on_units(struct trial *trial, struct product *product, int units,
                           const char *path)
{
    struct chip *chip = pumice_queue_device(trial->queue)->chip;
    int all = chip->compute_units;
    chip->compute_units = MIN(all, units);
    pumice_status status = run_product(trial, product, all >= units ? path : NULL);
    chip->compute_units = all;
    return status;
}

/* Cases are drawn until the kernel takes one, so one that takes few kinds gets as many as any. */
pumice_status trial_gemm(struct trial *trial)
{
    enum { MOST_DRAWS = 200 };
    struct product product;
    bool on_cpu = !device_runs_kernels(pumice_queue_device(trial->queue));
    for (int draw = 0; draw < MOST_DRAWS; draw++) {
        draw_parameters(trial, &product);
        bool tiny = strstr(trial->kernel, "tiny") || strstr(trial->kernel, "small") ||
                    (on_cpu && random_one_in(&trial->random, 5));
        (tiny ? draw_tiny_shapes : draw_shapes)(trial, &product);
        if (kernel_takes(trial, &product, &(const void *){NULL}))
            return run_on_units(trial, &product, tiny ? 2 : INT_MAX, NULL);
    }
    trial->refused = true;
    return PUMICE_OK;
}
