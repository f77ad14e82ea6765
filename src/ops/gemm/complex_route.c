/* A complex product as a real one, after Van Zee's "1m" method.
 *
 * A K-major operand is, as it lies, a real matrix with 2k values in each line. If each value of the
 * other operand is expanded to a 2 x 2 real matrix, their real product has both parts of each
 * result. With B expanded that is C as it lies, too. An MN-major operand is a real matrix with
 * twice the lines, so two of them give the four products of parts, for a last step to combine.
 *
 * Every such route does the 4 m n k multiplications of the plain loop, and is as accurate. They
 * differ in what they copy, so the one that moves the fewest bytes is taken. NVIDIA's f64 tensor
 * cores need no copy at all, as their kernel expands the values in its registers. */
#include "base/util.h"
#include "ops/gemm/complex.h"

enum {
    MOST_OUTPUTS = 1 << 30,         /* of one launch, as kernels number them in 32 bits */
    MOST_INVARIANT_DEPTH = 1 << 18, /* of a piece whose k must be cut alike in every call */
    MOST_DEPTH_IN_PLACE = 1 << 29,  /* as the kernel counts parts in 32 bits */
    CUT_UNIT = 128,                 /* a cut falls between tiles, if it can */
};

static double outputs_of(const complex_work *work)
{
    return (double)work->count * (double)work->m * (double)work->n;
}

static double bytes_of(const complex_work *work, const struct complex_buffer *buffer)
{
    return (double)buffer->layers * (double)buffer->rows * (double)buffer->stride *
           pumice_type_bytes(work->part);
}

/* Long rows start on cache lines, and short ones are aligned as the fastest kernels need. */
static int64_t stride_for(const complex_work *work, int64_t parts)
{
    int64_t bytes = pumice_type_bytes(work->part);
    return round_up(parts, (parts * bytes < KIB ? 16 : 128) / bytes);
}

/* A copy lies the way that its operand does, so no step transposes. */
static struct complex_buffer copy_of(const complex_work *work,
                                     const struct complex_matrices *operand, int64_t lines,
                                     enum copy_form form)
{
    int64_t rows = operand->k_major ? lines : work->k, columns = operand->k_major ? work->k : lines;
    return (struct complex_buffer){operand->step || work->indirect ? work->count : 1,
                                   form == INTERLEAVED ? rows : 2 * rows,
                                   stride_for(work, form == PLANAR ? columns : 2 * columns), form};
}

/* An operand whose parts are to alternate `along_k`, or else along its lines. */
static struct complex_buffer arranged(const complex_work *work,
                                      const struct complex_matrices *operand, int64_t lines,
                                      bool along_k)
{
    if ((bool)operand->k_major != along_k)
        return copy_of(work, operand, lines, PLANAR);
    return work->indirect ? copy_of(work, operand, lines, INTERLEAVED) : (struct complex_buffer){0};
}

/* Whether the real epilogue can finish C. A complex alpha goes into the expanded operand. */
static bool suits_real_epilogue(const complex_work *work)
{
    return !work->indirect && !work->device_alpha && !work->device_beta && work->beta.im == 0 &&
           !(work->bias.data && work->bias_by_row);
}

static struct complex_plan plan_for(const complex_work *work, enum complex_route route,
                                    bool invariant)
{
    struct complex_plan plan = {route};
    plan.buffers[COPY_OF_A] = route == EXPAND_A ? copy_of(work, &work->a, work->m, EXPANDED)
                                                : arranged(work, &work->a, work->m, route != SPLIT);
    plan.buffers[COPY_OF_B] = route == EXPAND_B ? copy_of(work, &work->b, work->n, EXPANDED)
                                                : arranged(work, &work->b, work->n, route != SPLIT);
    if (route != EXPAND_B || invariant || !suits_real_epilogue(work))
        plan.buffers[SUMS] =
            (struct complex_buffer){work->count, route == EXPAND_B ? work->m : 2 * work->m,
                                    stride_for(work, route == EXPAND_A ? work->n : 2 * work->n)};
    return plan;
}

static struct complex_plan plan_in_place(const complex_work *work)
{
    struct complex_plan plan = plan_for(work, EXPAND_B, false);
    plan.in_place = true;
    plan.buffers[COPY_OF_A] = plan.buffers[COPY_OF_B] = (struct complex_buffer){0};
    return plan;
}

/* In bytes. A buffer is written and read, and a step costs as much as some traffic would. */
static double cost_of(const complex_work *work, const struct complex_plan *plan, bool on_gpu)
{
    double cost = 0;
    for (int i = 0; i < COMPLEX_BUFFERS; i++)
        if (plan->buffers[i].layers)
            cost += 2 * bytes_of(work, &plan->buffers[i]) + (double)(on_gpu ? 4 * MIB : KIB);
    return cost;
}

/* A GPU's direct kernel is one launch and copies nothing, but has a fraction of the tuned kernels'
 * rate, and at most a block for each sum. The limits are where the two break even on an H200. */
static bool is_best_direct(const complex_work *work, const pumice_device *device)
{
    enum { CPU_PRODUCTS = 64, UNIT_PRODUCTS = 4096, DEEP = 8192 };
    double outputs = outputs_of(work), products = outputs * (double)work->k;
    if (!device_runs_kernels(device))
        return products <= CPU_PRODUCTS * (double)work->count || (work->m == 1 && work->n == 1);
    double units = device->chip->compute_units, tiny = work->part == PUMICE_F32 ? 16384 : 4096;
    if (work->k > DEEP && outputs < 16 * units)
        return false;
    return MIN(work->m, work->n) == 1 ||
           products <= MAX(UNIT_PRODUCTS * units, tiny * (double)work->count);
}

/* A batch-invariant call always expands the caller's B, as that decides the order of the sums. */
struct complex_plan complex_route(const complex_work *work, const struct complex_options *options)
{
    if (!work->k || options->direct)
        return (struct complex_plan){DIRECT};
    if (options->invariant)
        return plan_for(work, options->swapped ? EXPAND_A : EXPAND_B, true);
    if (!options->not_direct && is_best_direct(work, options->device))
        return (struct complex_plan){DIRECT};
    if (options->in_place && !work->indirect && work->k <= MOST_DEPTH_IN_PLACE)
        return plan_in_place(work);
    bool on_gpu = device_is_gpu(options->device);
    struct complex_plan best = plan_for(work, EXPAND_B, false);
    for (enum complex_route route = EXPAND_A; route <= SPLIT; route++) {
        struct complex_plan plan = plan_for(work, route, false);
        if (cost_of(work, &plan, on_gpu) < cost_of(work, &best, on_gpu))
            best = plan;
    }
    return best;
}

/* ---- Pieces, which bound the workspace ---- */

/* The CPU that stands in for a GPU has so little that its tests reach the cuts. */
static int64_t most_bytes(const pumice_device *device)
{
    return device_is_gpu(device) ? 512 * MIB : device_runs_kernels(device) ? 128 * KIB : 32 * MIB;
}

enum axis { NO_AXIS, BATCH, ALONG_M, ALONG_N, ALONG_K };

/* The cut is through the largest buffer. */
static enum axis axis_to_cut(const complex_work *work, const struct complex_options *options,
                             const struct complex_plan *plan)
{
    if (options->invariant && work->k > MOST_INVARIANT_DEPTH)
        return ALONG_K;
    if (outputs_of(work) > MOST_OUTPUTS)
        return work->count > 1 ? BATCH : work->m > work->n ? ALONG_M : ALONG_N;
    double total = 0;
    int largest = 0;
    for (int i = 0; i < COMPLEX_BUFFERS; i++) {
        total += bytes_of(work, &plan->buffers[i]);
        if (bytes_of(work, &plan->buffers[i]) > bytes_of(work, &plan->buffers[largest]))
            largest = i;
    }
    if (total <= (double)most_bytes(options->device))
        return NO_AXIS;
    if (plan->buffers[largest].layers > 1)
        return BATCH;
    if (largest == SUMS)
        return work->m > work->n ? ALONG_M : ALONG_N;
    int64_t lines = largest == COPY_OF_A ? work->m : work->n;
    if (work->k > lines && !options->invariant)
        return ALONG_K;
    return lines == 1 ? NO_AXIS : largest == COPY_OF_A ? ALONG_M : ALONG_N;
}

/* Returns the first half's size. */
static int64_t halve(int64_t *first, int64_t *second)
{
    int64_t half = divide_up(*first, 2);
    *first = half > CUT_UNIT ? round_up(half, CUT_UNIT) : half;
    *second -= *first;
    return *first;
}

static void skip(struct complex_matrices *operand, int64_t lines, int64_t k)
{
    operand->at += operand->k_major ? lines * operand->stride + k : k * operand->stride + lines;
}

static void skip_items(struct complex_matrices *matrices, bool indirect, int64_t items)
{
    matrices->at += items * matrices->step;
    if (indirect && matrices->data)
        matrices->data = (void *const *)matrices->data + items;
}

bool complex_cut(const complex_work *work, const struct complex_options *options,
                 const struct complex_plan *plan, complex_work halves[2])
{
    enum axis axis = axis_to_cut(work, options, plan);
    if (axis == NO_AXIS)
        return false;
    complex_work *first = &halves[0], *second = &halves[1];
    *first = *second = *work;
    if (axis == BATCH) {
        int64_t items = halve(&first->count, &second->count);
        skip_items(&second->a, work->indirect, items);
        skip_items(&second->b, work->indirect, items);
        skip_items(&second->c, work->indirect, items);
        skip_items(&second->bias, false, items);
    } else if (axis == ALONG_M) {
        skip(&second->a, halve(&first->m, &second->m), 0);
        second->c.at += first->m * work->c.stride;
        second->bias.at += work->bias_by_row ? first->m : 0;
    } else if (axis == ALONG_N) {
        skip(&second->b, halve(&first->n, &second->n), 0);
        second->c.at += first->n;
        second->bias.at += work->bias_by_row ? 0 : first->n;
    } else {
        skip(&second->a, 0, halve(&first->k, &second->k));
        skip(&second->b, 0, first->k);
        second->beta = (struct complex_scalar){1};
        second->device_beta = second->bias.data = NULL;
    }
    return true;
}
