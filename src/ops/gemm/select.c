#include "ops/gemm/select.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/util.h"
#include "ops/gemm/amd_cost.h"
#include "ops/gemm/choice_cache.h"
#include "ops/gemm/tuning.h"

enum {
    SPLIT_UNIT = 64, /* a part of k is a multiple of every kernel's slice */
    SHALLOWEST_SPLIT = 128,
    MOST_SPLITS = 1024,
    SPLIT_CHOICES = 8,       /* that are weighed for each kernel */
    MOST_PARTIALS = 1 << 26, /* values; kernels index them in 32 bits */
    REFUSAL_BYTES = 128,
};

static void find_means(const struct gemm_call *call, struct gemm_shape *shape)
{
    int64_t m = 0, n = 0, k = 0, count = MAX(shape->count, 1);
    for (const struct gemm_group *group = call->groups; group < call->groups + shape->count;
         group++)
        m += group->m, n += group->n, k += group->k;
    shape->mean_m = divide_up(m, count);
    shape->mean_n = divide_up(n, count);
    shape->mean_k = divide_up(k, count);
}

struct gemm_shape gemm_shape_of(const struct gemm_call *call)
{
    const gemm_work *work = &call->work;
    const gemm_args *args = &work->first;
    int64_t strides =
        operand_stride_bits(work) | (args->ldc | work->c_step) * pumice_type_bytes(args->c_type);
    uintptr_t addresses = (uintptr_t)args->a.data | (uintptr_t)args->b.data | (uintptr_t)args->c;
    struct gemm_shape shape = {args->m,
                               args->n,
                               args->k,
                               work->count,
                               args->a.type,
                               .transpose_a = !is_k_major(args->a),
                               .transpose_b = is_k_major(args->b),
                               .wide = args->c_type != args->a.type && !is_half(args->c_type),
                               .aligned =
                                   strides % 16 == 0 && (work->indirect || addresses % 16 == 0),
                               .tf32 = call->tf32,
                               .indirect = work->indirect,
                               .invariant = call->invariant,
                               .grouped = call->groups};
    if (call->groups)
        find_means(call, &shape);
    if (work->ends.axis) { /* the host knows only the mean */
        int64_t *size = work->ends.axis == RAGGED_M   ? &shape.m
                        : work->ends.axis == RAGGED_N ? &shape.n
                                                      : &shape.k;
        shape.count = work->ends.count;
        *size = divide_up(*size, shape.count);
    }
    return shape;
}

void choice_write(struct gemm_choice choice, char text[CHOICE_TEXT_BYTES])
{
    snprintf(text, CHOICE_TEXT_BYTES, choice.splits > 1 ? "%s/%d" : "%s", choice.kernel->info.name,
             choice.splits);
}

/* Cuts k into equal parts, as many of those wanted as can be. */
static void apply(struct gemm_call *call, struct gemm_choice choice)
{
    gemm_work *work = &call->work;
    int64_t k = work->first.k, splits = 1;
    call->kernel = choice.kernel;
    if (choice.splits > 1 && k && work->count && !is_grouped(call) && !call->invariant &&
        choice.kernel->family->resident)
        splits = MIN(choice.splits,
                     MOST_PARTIALS / (work->count * work->first.m * round_up(work->first.n, 4)));
    work->split_depth =
        splits > 1 ? round_up(divide_up(k, splits), has_eight_bits(call) ? SCALE_BLOCK : SPLIT_UNIT)
                   : k;
    work->splits = splits > 1 ? (uint32_t)divide_up(k, work->split_depth) : 1;
}

/* Whether the manifest has the kernel for that type, and the chip can run it. */
static bool takes_type(const struct gemm_call *call, pumice_type type)
{
    const struct builtin_module *module = builtin_module(gemm_variant(call, type));
    return module && device_has(call->queue->device, module->features);
}

static const char wrong_type[] = "takes only ";

static const char *refusal(const struct gemm_call *call)
{
    const struct gemm_family *family = call->kernel->family;
    if (call->invariant && !family->arithmetic)
        return "is not batch-invariant";
    if (call->interleaved && !family->reads_complex)
        return "takes only real operands";
    const char *why = family->refusal ? family->refusal(call) : NULL;
    if (why || call->kernel->info.runs == ON_CPU)
        return why;
    if (!takes_type(call, call->work.first.a.type))
        return wrong_type;
    return gemm_tiles(call) > INT32_MAX ? "takes at most 2^31 tiles" : NULL;
}

/* The kernel's name and its refusal, as a sentence. */
static void write_refusal(const struct gemm_call *call, char text[REFUSAL_BYTES])
{
    const char *why = refusal(call), *separator = "";
    const gemm_args *args = &call->work.first;
    if (why == wrong_type && has_eight_bits(call)) {
        snprintf(text, REFUSAL_BYTES, "%s does not take %s times %s", call->kernel->info.name,
                 type_name(args->a.type), type_name(args->b.type));
        return;
    }
    snprintf(text, REFUSAL_BYTES, "%s %s", call->kernel->info.name, why);
    FOR_EACH_TYPE (type)
        if (why == wrong_type && is_plain_float(type) && takes_type(call, type)) {
            text_append(text, REFUSAL_BYTES, "%s%s", separator, type_name(type));
            separator = " and ";
        }
}

/* ---- By the model ---- */

/* Splitting is for products with too few tiles to fill the chip, or to fill its last wave. */
static int add_candidates(struct gemm_call *call, const struct gemm_shape *shape,
                          struct gemm_choice *choices)
{
    const struct gemm_kernel *kernel = call->kernel;
    int64_t tiles = MAX(gemm_tiles(call), 1);
    int64_t places = (int64_t)call->queue->device->chip->compute_units * kernel->family->resident;
    struct gemm_rates rates = gemm_rates_of(call->queue->device);
    const int64_t wanted[SPLIT_CHOICES] = {1, 2, 3, 4, 6, 8, places / tiles / 2, places / tiles};
    int count = 0;
    for (int i = 0; i < COUNT_OF(wanted); i++) {
        if (i > 0 && (wanted[i] * tiles > 2 * places || wanted[i] * SHALLOWEST_SPLIT > shape->k))
            continue;
        apply(call, (struct gemm_choice){kernel, (int)MIN(wanted[i], MOST_SPLITS)});
        int splits = (int)call->work.splits;
        if (!count || splits > choices[count - 1].splits)
            choices[count++] = (struct gemm_choice){
                kernel, splits, kernel->family->cost((struct cost_query){call, shape, &rates})};
    }
    return count;
}

static int by_cost(const void *left, const void *right)
{
    const struct gemm_choice *a = left, *b = right;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    return a->kernel != b->kernel ? a->kernel < b->kernel ? -1 : 1 : a->splits - b->splits;
}

/* Hopper's names give the widest that a tile may be, so several can come to the same launch. Of
 * those the narrowest stays, which is the last. */
static int drop_repeats(struct gemm_choice *choices, int count)
{
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (i + 1 == count || choices[i].cost != choices[i + 1].cost ||
            choices[i].splits != choices[i + 1].splits ||
            choices[i].kernel->family != choices[i + 1].kernel->family)
            choices[kept++] = choices[i];
    return kept;
}

static bool has_arithmetic(const struct gemm_kernel *kernel, const char *arithmetic)
{
    return !arithmetic || strcmp(kernel->family->arithmetic, arithmetic) == 0;
}

static int list_candidates(const struct gemm_call *call, const char *arithmetic,
                           struct gemm_choice choices[MOST_CANDIDATES])
{
    struct gemm_shape shape = gemm_shape_of(call);
    struct gemm_call trial = *call;
    int count = 0;
    for (int i = 0; (trial.kernel = kernel_present(gemm_kernels(), call->queue->device, i)); i++)
        if (!refusal(&trial) && has_arithmetic(trial.kernel, arithmetic) &&
            count + SPLIT_CHOICES <= MOST_CANDIDATES)
            count += add_candidates(&trial, &shape, choices + count);
    qsort(choices, (size_t)count, sizeof *choices, by_cost);
    return drop_repeats(choices, count);
}

/* The arithmetic that a batch-invariant call must have, or NULL for other calls. It is that of the
 * best kernel for one large product of the call's types, so the call's own shape has no say. */
static const char *required_arithmetic(const struct gemm_call *call)
{
    enum { SIDE = 4096 };
    if (!call->invariant)
        return NULL;
    const gemm_args *args = &call->work.first;
    struct gemm_operand a = {NULL, args->a.type, OP_K_MAJOR, SIDE, args->a.scale};
    struct gemm_operand b = {NULL, args->b.type, OP_K_MAJOR, SIDE, args->b.scale};
    if (call->work.ends.axis) /* some kernels take ends only in some layouts */
        a.op = args->a.op, b.op = args->b.op;
    struct gemm_group group = {SIDE, SIDE, args->k ? SIDE : 0, SIDE, SIDE, SIDE};
    struct gemm_call large = *call;
    large.groups = call->groups ? &group : NULL;
    large.work = (gemm_work){{SIDE, SIDE, group.k, a, b, .ldc = SIDE, .c_type = args->c_type},
                             .count = 1,
                             .groups = large.groups,
                             .ends = {NULL, 1, call->work.ends.axis},
                             .indirect = call->work.indirect,
                             .splits = 1};
    large.outputs = (double)SIDE * SIDE;
    large.products = large.outputs * group.k;
    struct gemm_choice choices[MOST_CANDIDATES];
    return list_candidates(&large, NULL, choices) ? choices[0].kernel->family->arithmetic : NULL;
}

int gemm_candidates(const struct gemm_call *call, struct gemm_choice choices[MOST_CANDIDATES])
{
    return list_candidates(call, required_arithmetic(call), choices);
}

/* Names the runner-up, and the first family that would have been preferred. */
static void explain(const struct gemm_call *call, const struct gemm_choice *choices, int count,
                    pumice_plan *plan)
{
    const pumice_device *device = call->queue->device;
    if (call->kernel->info.runs == ON_CPU) {
        text_append(plan->reason, sizeof plan->reason,
                    "; the widest vectors that this processor has");
        return;
    }
    text_append(plan->reason, sizeof plan->reason, "; %" PRId64 " tiles on %d compute units",
                gemm_tiles(call), device->chip->compute_units);
    if (count > 1) {
        char next[CHOICE_TEXT_BYTES];
        choice_write(choices[1], next);
        text_append(plan->reason, sizeof plan->reason,
                    "; the best of %d candidates, and %s is reckoned %.2fx as slow", count, next,
                    choices[1].cost / choices[0].cost);
    }
    struct gemm_call other = *call;
    const struct gemm_family *named = NULL;
    for (int i = 0; (other.kernel = kernel_present(gemm_kernels(), device, i)) != call->kernel; i++)
        if (other.kernel->family != named && refusal(&other)) {
            named = other.kernel->family;
            char why[REFUSAL_BYTES];
            write_refusal(&other, why);
            text_append(plan->reason, sizeof plan->reason, "; %s", why);
        }
}

static void describe(const struct gemm_call *call, const char *why, pumice_plan *plan)
{
    if (!plan)
        return;
    plan->kernel = call->kernel->info.name;
    text_append(plan->reason, sizeof plan->reason, "%s", call->kernel->info.about);
    if (call->work.splits > 1)
        text_append(plan->reason, sizeof plan->reason, "; k in %" PRIu32 " parts",
                    call->work.splits);
    if (cluster_use(call))
        text_append(plan->reason, sizeof plan->reason, "; %s",
                    cluster_use(call) == CLUSTER_MULTICAST ? "multicast clusters"
                                                           : "cluster split-K");
    if (why)
        text_append(plan->reason, sizeof plan->reason, "; %s", why);
}

static pumice_status select_by_model(struct gemm_call *call, pumice_plan *plan)
{
    struct gemm_choice choices[MOST_CANDIDATES];
    int count = gemm_candidates(call, choices);
    if (!count && call->invariant)
        return FAILURE(PUMICE_UNSUPPORTED, "the product is too large to be batch-invariant");
    if (!count)
        return INVALID(
            "the results have %.3g elements, and the limit on a GPU is 2^31 tiles of 64 x 64",
            call->outputs);
    apply(call, choices[0]);
    describe(call, NULL, plan);
    if (plan)
        explain(call, choices, count, plan);
    return PUMICE_OK;
}

/* ---- By name ---- */

pumice_status choice_read(const pumice_device *device, const char *text, struct gemm_choice *choice)
{
    char name[CHOICE_TEXT_BYTES];
    const char *slash = strchr(text, '/');
    int64_t splits = 1;
    if (slash && (!parse_count(slash + 1, &splits) || splits < 1 || splits > MOST_SPLITS))
        return INVALID("kernel \"%s\": k can be cut into 1 to %d parts", text, MOST_SPLITS);
    snprintf(name, sizeof name, "%.*s", (int)MIN(strcspn(text, "/"), sizeof name - 1), text);
    const void *kernel;
    TRY(kernel_named(gemm_kernels(), device, name, &kernel));
    *choice = (struct gemm_choice){kernel, (int)splits};
    return PUMICE_OK;
}

static pumice_status select_named(struct gemm_call *call, const char *text)
{
    struct gemm_choice choice;
    TRY(choice_read(call->queue->device, text, &choice));
    apply(call, choice);
    if (!refusal(call))
        return PUMICE_OK;
    char why[REFUSAL_BYTES];
    write_refusal(call, why);
    return FAILURE(PUMICE_UNSUPPORTED, "kernel %s", why);
}

/* A line of the tuning file is checked just as a caller's name is, so none can do harm. */
static pumice_status select_tuned(struct gemm_call *call, const char *text)
{
    TRY(select_named(call, text));
    if (!has_arithmetic(call->kernel, required_arithmetic(call)))
        return FAILURE(PUMICE_UNSUPPORTED, "kernel %s would change a batch-invariant result", text);
    return PUMICE_OK;
}

static pumice_status select_afresh(struct gemm_call *call, const struct gemm_shape *shape,
                                   pumice_plan *plan)
{
    struct tuning *tuning = is_told_by_shape(call) ? tuning_for(call->queue->device) : NULL;
    const char *tuned = tuning ? tuning_find(tuning, shape) : NULL;
    if (tuned && select_tuned(call, tuned) == PUMICE_OK) {
        describe(call, "the tuning file's choice", plan);
        return PUMICE_OK;
    }
    if (tuned)
        tuning_complain(tuning, pumice_last_error());
    return select_by_model(call, plan);
}

/* Weighing the candidates takes longer than a launch, so choices are kept. */
static pumice_status select_cached(struct gemm_call *call, const struct gemm_shape *shape)
{
    struct choice_key key = choice_key(call, shape);
    struct gemm_choice choice;
    if (choice_cache_find(&key, &choice)) {
        apply(call, choice);
        return PUMICE_OK;
    }
    TRY(select_afresh(call, shape, NULL));
    choice_cache_add(&key, (struct gemm_choice){call->kernel, (int)call->work.splits});
    return PUMICE_OK;
}

/* The shape says nothing of these, and some kernels refuse them. */
static bool has_huge_strides(const gemm_work *work)
{
    const gemm_args *args = &work->first;
    return (args->a.stride | args->b.stride | work->a_step | work->b_step) >= USUAL_STRIDE_LIMIT;
}

pumice_status gemm_select(struct gemm_call *call, const char *name, pumice_plan *plan)
{
    TRY(pumice_device_supported(call->queue->device));
    if (name) {
        TRY(select_named(call, name));
        describe(call, "asked for by name", plan);
        return PUMICE_OK;
    }
    struct gemm_shape shape = gemm_shape_of(call);
    return plan || has_huge_strides(&call->work) ? select_afresh(call, &shape, plan)
                                                 : select_cached(call, &shape);
}
