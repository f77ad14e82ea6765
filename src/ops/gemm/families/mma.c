/* The host's side of kernels/gemm/mma/: NVIDIA's tensor cores by mma.sync, in halves, TF32 or f64.
 */
#include "base/util.h"
#include "kernels/gemm/mma/args.h"
#include "ops/gemm/select.h"

static const char *refusal(const struct gemm_call *call)
{
    if (call->kernel->family == &tf32_family && !call->tf32)
        return "takes only f32 with PUMICE_ALLOW_TF32";
    return call->work.first.k > INT32_MAX - 1024 ? "needs k below 2^31" : NULL;
}

static struct variant variant_of(const struct gemm_kernel *kernel, pumice_type type,
                                 bool is_complex)
{
    return VARIANT(kernel->family->modules, type, LAYOUT_ANY, kernel->tile_m, kernel->tile_n,
                   .values = is_complex ? 2 : 0);
}

static struct variant variant(const struct gemm_call *call, pumice_type type)
{
    struct variant module = variant_of(call->kernel, type, call->interleaved);
    module.b_type = other_b_type(call, type);
    return module;
}

static bool takes_complex(const pumice_device *device, pumice_type part,
                          const struct gemm_kernel *kernel)
{
    if (kernel->family != &dmma_family)
        return false;
    const struct builtin_module *module = builtin_module(variant_of(kernel, part, true));
    return module && device_has(device, module->features);
}

bool dmma_takes_complex(const pumice_device *device, pumice_type part, const char *name)
{
    struct gemm_choice named;
    if (name)
        return choice_read(device, name, &named) == PUMICE_OK &&
               takes_complex(device, part, named.kernel);
    const struct gemm_kernel *kernel;
    for (int i = 0; (kernel = kernel_present(gemm_kernels(), device, i)); i++)
        if (takes_complex(device, part, kernel))
            return true;
    return false;
}

/* The blocks that share an SM wait together. Those that find no room there wait again, in a round
 * of their own, and this shares that time among them all. */
static double later_waits_ns(const struct gemm_call *call)
{
    int64_t each = divide_up(MAX(gemm_tiles(call), 1) * call->work.splits,
                             call->queue->device->chip->compute_units);
    int64_t rounds =
        divide_up(each, builtin_module(variant(call, call->work.first.a.type))->blocks_per_unit);
    return call->kernel->times.wait_ns * (double)(rounds - 1) / (double)each;
}

/* The times are those of a chip whose f64 has half the rate of its f32. Where it has far less, as
 * on an H20, f32 must not go to the f64 tensor cores. The CPU models tensor cores slowly. */
static double cost(struct cost_query query)
{
    const struct chip *chip = query.call->queue->device->chip;
    struct cost_terms terms = usual_terms(query);
    terms.repacks = repack_is_expected(query);
    if (query.call->interleaved) /* B is half of what the real product would have */
        terms.loaded_columns /= 2;
    if (query.call->kernel->family == &dmma_family)
        terms.k_ns += later_waits_ns(query.call);
    if (query.call->kernel->family == &dmma_family && query.shape->type == PUMICE_F32)
        terms.k_ns *= MAX(chip->f64_slowdown / 2.0, 1);
    double ns = total_cost(query, terms);
    /* In a batch of halves, these times look better beside those of Hopper's kernel than they are.
     */
    if (is_half(query.shape->type) && query.shape->count > 1 &&
        device_has(query.call->queue->device, FEATURE_WGMMA))
        ns += 0.2 * (ns - query.rates->start_ns);
    return tensor_core_ns(query, ns);
}

/* A run hides each tile's loads behind the stores of the one before. That pays where a tile has few
 * products, and there are enough tiles that longer jobs still share the chip evenly. */
static uint32_t run_of(const struct gemm_call *call)
{
    enum { FEW_PRODUCTS = 64 * 64 * 64, SOME_WAVES = 5, MANY_WAVES = 48 };
    const struct gemm_kernel *kernel = call->kernel;
    int64_t waves = (int64_t)call->work.tiles / call->queue->device->chip->compute_units;
    if (call->work.first.k * kernel->tile_m * kernel->tile_n > FEW_PRODUCTS)
        return 1;
    return waves >= MANY_WAVES ? 4 : waves >= SOME_WAVES ? 2 : 1;
}

static void plan_in_f64(const struct gemm_call *call, mma_args *launch)
{
    gemm_work *work = &launch->work;
    if (!is_grouped(call)) {
        launch->run = run_of(call);
        work->tile_rows = (uint32_t)divide_up(work->tile_rows, launch->run);
        work->tiles = (uint32_t)work->count * work->tile_rows * work->tile_columns;
    }
    const struct complex_operands *operands = call->interleaved;
    if (!operands)
        return;
    work->first.a.stride /= 2, work->first.b.stride /= 2;
    launch->conjugated =
        (operands->a_conjugated ? CONJUGATED_A : 0U) | (operands->b_conjugated ? CONJUGATED_B : 0U);
    launch->factor_re = operands->factor_re, launch->factor_im = operands->factor_im;
}

static int shared_bytes(const struct gemm_call *call)
{
    int values = call->interleaved ? 2 : 1;
    int bytes = values * pumice_type_bytes(call->work.first.a.type);
    int lines = call->kernel->tile_m + call->kernel->tile_n / values;
    int line_bytes = MMA_LINE_BYTES(bytes, call->kernel->family == &dmma_family, lines);
    bool turing = !device_has(call->queue->device, FEATURE_MMA_80);
    return MMA_STAGES(bytes, line_bytes, lines, turing) * lines * line_bytes;
}

static pumice_status enqueue(const struct gemm_call *call, const pumice_kernel *kernel)
{
    mma_args launch = {call->work, .run = 1};
    TRY(repack(call, &launch.work));
    if (call->kernel->family == &dmma_family)
        plan_in_f64(call, &launch);
    launch.tiling = tiling_of(&launch.work);
    return gemm_launch(call->queue, kernel,
                       (struct launch){.blocks = (uint64_t)launch.work.tiles * launch.work.splits,
                                       .arguments = &launch,
                                       .argument_bytes = sizeof launch,
                                       .shared_bytes = shared_bytes(call)});
}

#define FAMILY(family, name, ...)     \
    {.modules = (family),             \
     .arithmetic = (name),            \
     .refusal = refusal,              \
     .variant = variant,              \
     .cost = cost,                    \
     .workspace_bytes = repack_bytes, \
     .load = repack_load,             \
     .enqueue = enqueue,              \
     __VA_ARGS__}

const struct gemm_family mma_family = FAMILY(FAMILY_GEMM_MMA, "mma", .resident = 3);
const struct gemm_family tf32_family = FAMILY(FAMILY_GEMM_TF32, "tf32", .resident = 3);
const struct gemm_family dmma_family =
    FAMILY(FAMILY_GEMM_DMMA, "dmma", .resident = 4, .reads_complex = true);
