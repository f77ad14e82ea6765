/* GEMM's public calls on complex types: check, and then go through the pieces of the product.
 *
 * A piece is up to two copies, a real product and an epilogue. The pieces are gone through once to
 * measure the workspace, so that whatever is refused is refused before C has changed. */
#include "ops/gemm/complex.h"

#include <inttypes.h>
#include <string.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"
#include "ops/gemm/tuning.h"
#include "runtime/memory.h"

static const char direct_name[] = "complex-direct";

enum pass { MEASURE, LOAD, RUN };

struct complex_call {
    struct launcher launcher;
    pumice_gemm_params params;
    struct complex_options options;
    complex_work work;
    const struct gemm_group *groups; /* or NULL; `work.count` of them */
    enum pass pass;
    char *workspace;
    int64_t workspace_bytes, pieces; /* as measured */
    pumice_plan *plan;               /* to describe the first piece in, or NULL */
};

/* ---- Checking ---- */

static pumice_status refuse(const pumice_gemm_params *p, const char *member)
{
    return FAILURE(PUMICE_UNSUPPORTED, "a product of %s takes no `%s`", type_name(p->type), member);
}

static pumice_status check_same_type(const pumice_gemm_params *p, const char *name,
                                     pumice_type type)
{
    if (type && type != p->type)
        return INVALID("`%s` is %s: it must be %s, as `type` is", name, type_name(type),
                       type_name(p->type));
    return PUMICE_OK;
}

static pumice_status check_members(const pumice_gemm_params *p, const pumice_gemm_batch *batch)
{
    TRY(check_same_type(p, "b_type", p->b_type));
    TRY(check_same_type(p, "c_type", p->c_type));
    TRY(check_same_type(p, "scalar_type", p->scalar_type));
    if (p->activation != PUMICE_IDENTITY)
        return refuse(p, "activation");
    if (p->a_scale || p->b_scale)
        return refuse(p, p->a_scale ? "a_scale" : "b_scale");
    return batch->ends ? refuse(p, "ends") : PUMICE_OK;
}

/* Sizes, strides and steps count elements, so a real product of the same shape has the same faults,
 * and is restated in the same way. */
static pumice_status check_shape(const struct complex_call *call, struct gemm_call *shape)
{
    pumice_gemm_params real = call->params, checked;
    double alpha =
        real.device_alpha || !real.alpha || *real.alpha != 0 || real.alpha_imaginary != 0;
    real.size = sizeof real;
    real.type = real.b_type = real.c_type = real.scalar_type = part_type(real.type);
    real.alpha = &alpha;
    real.alpha_imaginary = real.beta_imaginary = 0;
    real.conjugate_a = real.conjugate_b = false;
    *shape = (struct gemm_call){.queue = call->launcher.queue};
    return gemm_check(&real, &checked, shape);
}

static struct complex_matrices matrices_of(struct gemm_operand operand, int64_t step,
                                           bool conjugated)
{
    return (struct complex_matrices){operand.data, .stride = operand.stride, step,
                                     is_k_major(operand), conjugated};
}

/* Whether the kernel that is named, or else the best for a large product, reads complex operands.
 * TF32 is faster than those that do, and so is f32 on most cards. */
static bool reads_in_place(const struct gemm_call *shape, const char *name)
{
    const pumice_device *device = shape->queue->device;
    pumice_type part = shape->work.first.a.type;
    if (name)
        return dmma_takes_complex(device, part, name);
    bool suits = part == PUMICE_F64 || (!shape->tf32 && device->chip->f64_slowdown <= 2);
    return device_is_gpu(device) && suits && dmma_takes_complex(device, part, NULL);
}

static pumice_status start_call(pumice_queue *queue, const pumice_gemm_params *given,
                                struct complex_call *call)
{
    *call = (struct complex_call){{queue}};
    pumice_gemm_params *p = &call->params;
    pumice_gemm_batch batch = {0};
    TRY(struct_import(p, sizeof *p, given, "pumice_gemm_params"));
    if (p->batch)
        TRY(struct_import(&batch, sizeof batch, p->batch, "pumice_gemm_batch"));
    TRY(check_members(p, &batch));
    struct gemm_call shape;
    TRY(check_shape(call, &shape));
    TRY(pumice_device_supported(queue->device));

    const gemm_work *work = &shape.work;
    const gemm_args *args = &work->first;
    bool swapped = args->bias_by_row, direct = p->kernel && strcmp(p->kernel, direct_name) == 0;
    if (direct && shape.invariant)
        return FAILURE(PUMICE_UNSUPPORTED, "kernel %s is not batch-invariant", direct_name);
    call->options = (struct complex_options){
        queue->device,   direct, p->kernel && !direct, reads_in_place(&shape, p->kernel),
        shape.invariant, swapped};
    call->groups = shape.groups;
    call->work = (complex_work){
        work->count,
        args->m,
        args->n,
        args->k,
        .a = matrices_of(args->a, work->a_step, swapped ? p->conjugate_b : p->conjugate_a),
        .b = matrices_of(args->b, work->b_step, swapped ? p->conjugate_a : p->conjugate_b),
        .c = {args->c, .stride = args->ldc, work->c_step},
        .bias = {args->bias, .step = work->bias_step},
        .alpha = {p->alpha ? *p->alpha : 1, p->alpha_imaginary},
        .beta = {p->beta, p->beta_imaginary},
        .device_alpha = p->device_alpha,
        .device_beta = p->device_beta,
        .part = part_type(p->type),
        .bias_by_row = swapped,
        .indirect = work->indirect,
    };
    return PUMICE_OK;
}

static pumice_status find_addresses(struct complex_call *call)
{
    pumice_device *device = call->launcher.queue->device;
    complex_work *work = &call->work;
    TRY(memory_for_kernels(device, call->options.swapped ? "b" : "a", &work->a.data));
    TRY(memory_for_kernels(device, call->options.swapped ? "a" : "b", &work->b.data));
    TRY(memory_for_kernels(device, "c", &work->c.data));
    TRY(memory_for_kernels(device, "bias", &work->bias.data));
    TRY(memory_for_kernels(device, "device_alpha", &work->device_alpha));
    return memory_for_kernels(device, "device_beta", &work->device_beta);
}

/* ---- One piece ---- */

/* A batch of real matrices. */
struct real_matrices {
    void *data;
    int64_t stride, step;
};

static void *first_element(const complex_work *work, const struct complex_matrices *matrices)
{
    if (!matrices->data)
        return NULL;
    return (char *)matrices->data + matrices->at * 2 * pumice_type_bytes(work->part);
}

/* The buffer, in the workspace, or if there is none the matrices as they lie. */
static struct real_matrices place(const complex_work *work, const struct complex_buffer *buffer,
                                  const struct complex_matrices *matrices,
                                  struct bump_allocator *room)
{
    if (!buffer->layers)
        return (struct real_matrices){first_element(work, matrices), 2 * matrices->stride,
                                      2 * matrices->step};
    int64_t step = buffer->rows * buffer->stride;
    return (struct real_matrices){
        bump_allocate(room, buffer->layers * step, (size_t)pumice_type_bytes(work->part)),
        buffer->stride, buffer->layers > 1 ? step : 0};
}

/* Whether the real product is C itself, and alpha goes into the expanded B, or to the kernel that
 * needs none. */
static bool folds_alpha(const complex_work *work, const struct complex_plan *plan)
{
    return !plan->buffers[SUMS].layers && work->alpha.im != 0;
}

static struct complex_scalar factor_of(const complex_work *work, const struct complex_plan *plan)
{
    return folds_alpha(work, plan) ? work->alpha : (struct complex_scalar){1};
}

static pumice_status select_real(const struct complex_call *call, const complex_work *work,
                                 const struct complex_plan *plan,
                                 const struct real_matrices matrices[COMPLEX_BUFFERS],
                                 struct complex_operands *operands, struct gemm_call *real)
{
    const struct real_matrices *a = &matrices[COPY_OF_A], *b = &matrices[COPY_OF_B],
                               *c = &matrices[SUMS];
    bool is_c = !plan->buffers[SUMS].layers;
    pumice_gemm_batch batch = {sizeof batch, work->count, a->step,
                               b->step,      c->step,     2 * work->bias.step};
    pumice_gemm_params checked,
        params = {
            .size = sizeof params,
            .m = plan->route == EXPAND_B ? work->m : 2 * work->m,
            .n = plan->route == EXPAND_A ? work->n : 2 * work->n,
            .k = plan->route == SPLIT ? work->k : 2 * work->k,
            .type = work->part,
            .transpose_a = !work->a.k_major,
            .transpose_b = work->b.k_major,
            .a = a->data,
            .b = b->data,
            .c = c->data,
            .lda = a->stride,
            .ldb = b->stride,
            .ldc = c->stride,
            .alpha = is_c && !folds_alpha(work, plan) ? &work->alpha.re : NULL,
            .beta = is_c ? work->beta.re : 0,
            .bias = is_c ? first_element(work, &work->bias) : NULL,
            .precision = call->params.precision,
            .batch = &batch,
            .flags = call->params.flags,
        };
    *real = (struct gemm_call){.queue = call->launcher.queue};
    TRY(gemm_check(&params, &checked, real));
    struct complex_scalar factor = factor_of(work, plan);
    *operands =
        (struct complex_operands){work->a.conjugated, work->b.conjugated, factor.re, factor.im};
    real->interleaved = plan->in_place ? operands : NULL;
    return gemm_select(real, call->params.kernel, call->plan);
}

static pumice_status copy_operand(const struct complex_call *call, const complex_work *work,
                                  const struct complex_plan *plan, int which, void *to)
{
    const struct complex_buffer *buffer = &plan->buffers[which];
    const struct complex_matrices *from = which == COPY_OF_A ? &work->a : &work->b;
    int64_t lines = which == COPY_OF_A ? work->m : work->n;
    if (!buffer->layers)
        return PUMICE_OK;
    return complex_copy(
        &call->launcher,
        &(complex_copy_args){
            *from, to, buffer->stride, .factor = factor_of(work, plan),
            .layers = (uint32_t)buffer->layers, .rows = (uint32_t)(from->k_major ? lines : work->k),
            .columns = (uint32_t)(from->k_major ? work->k : lines), .form = buffer->form,
            .part = work->part, .indirect = work->indirect != 0,
            .other_conjugated = (which == COPY_OF_A ? work->b : work->a).conjugated});
}

/* Only the first piece is described. */
static void describe(struct complex_call *call, const struct complex_plan *route)
{
    pumice_plan *plan = call->plan;
    call->plan = NULL;
    if (plan && route->route == DIRECT) {
        plan->kernel = direct_name;
        text_append(plan->reason, sizeof plan->reason, "complex dot products, with no copies");
    } else if (plan) {
        char real[sizeof plan->reason];
        memcpy(real, plan->reason, sizeof real);
        plan->reason[0] = '\0';
        text_append(plan->reason, sizeof plan->reason, "%s",
                    route->in_place ? "complex operands, read in place" : "a real product");
        for (int i = COPY_OF_A; i <= COPY_OF_B; i++)
            if (route->buffers[i].layers)
                text_append(plan->reason, sizeof plan->reason, ", with %c %s",
                            "AB"[i ^ call->options.swapped],
                            route->buffers[i].form == EXPANDED ? "expanded" : "copied");
        text_append(plan->reason, sizeof plan->reason, "%s; %s",
                    route->buffers[SUMS].layers ? ", into the workspace" : "", real);
    }
}

/* Its large frame stays out of do_pieces's. */
__attribute__((noinline)) static pumice_status
do_piece(struct complex_call *call, const complex_work *work, const struct complex_plan *plan)
{
    call->pieces += call->pass == MEASURE;
    if (plan->route == DIRECT) {
        describe(call, plan);
        return call->pass == MEASURE ? PUMICE_OK : complex_direct(&call->launcher, work);
    }
    struct bump_allocator room = {call->workspace};
    const struct complex_matrices *given[] = {&work->a, &work->b, &work->c};
    struct real_matrices matrices[COMPLEX_BUFFERS];
    for (int i = 0; i < COMPLEX_BUFFERS; i++)
        matrices[i] = place(work, &plan->buffers[i], given[i], &room);
    struct complex_operands operands;
    struct gemm_call real;
    TRY(select_real(call, work, plan, matrices, &operands, &real));
    if (call->pass == MEASURE) {
        describe(call, plan);
        call->workspace_bytes =
            MAX(call->workspace_bytes, room.bytes + gemm_workspace_bytes(&real));
        return PUMICE_OK;
    }
    for (int i = COPY_OF_A; i <= COPY_OF_B; i++)
        TRY(copy_operand(call, work, plan, i, matrices[i].data));
    if (call->pass == RUN)
        shape_log(&real);
    TRY(call->pass == RUN ? gemm_enqueue(&real, call->workspace + room.bytes) : gemm_load(&real));
    if (!plan->buffers[SUMS].layers)
        return PUMICE_OK;
    const struct real_matrices *sums = &matrices[SUMS];
    return complex_finish(&call->launcher, &(complex_finish_args){*work, sums->data, sums->stride,
                                                                  sums->step, plan->route});
}

/* ---- All the pieces ---- */

// NOLINTNEXTLINE(misc-no-recursion): each level halves a size
static pumice_status do_pieces(struct complex_call *call, const complex_work *work)
{
    struct complex_plan plan = complex_route(work, &call->options);
    complex_work halves[2];
    if (!complex_cut(work, &call->options, &plan, halves))
        return do_piece(call, work, &plan);
    TRY(do_pieces(call, &halves[0]));
    return do_pieces(call, &halves[1]);
}

static pumice_status do_pass(struct complex_call *call, enum pass pass, void *workspace)
{
    call->pass = pass;
    call->launcher.dry_run = pass != RUN;
    call->workspace =
        workspace ? workspace : (char *)WORKSPACE_ALIGNMENT; /* only its alignment counts */
    if (!call->groups)
        return call->work.count ? do_pieces(call, &call->work) : PUMICE_OK;
    for (const struct gemm_group *group = call->groups; group < call->groups + call->work.count;
         group++) {
        complex_work work = call->work;
        work.count = 1, work.m = group->m, work.n = group->n, work.k = group->k;
        work.a.stride = group->lda, work.b.stride = group->ldb, work.c.stride = group->ldc;
        work.a.at = group->a_at, work.b.at = group->b_at, work.c.at = group->c_at;
        work.bias.at = group->bias_at;
        TRY(do_pieces(call, &work));
    }
    return PUMICE_OK;
}

static pumice_status do_pass_in_workspace(struct complex_call *call, enum pass pass)
{
    pumice_queue *queue = call->launcher.queue;
    struct workspace workspace = {call->params.workspace, call->params.workspace_bytes};
    TRY(workspace_begin(queue, &workspace, call->workspace_bytes));
    return workspace_end(queue, &workspace, do_pass(call, pass, workspace.memory));
}

pumice_status complex_gemm(pumice_queue *queue, const pumice_gemm_params *given)
{
    struct complex_call call;
    TRY(start_call(queue, given, &call));
    if (!call.work.count)
        return PUMICE_OK;
    if (device_is_gpu(queue->device))
        TRY(find_addresses(&call));
    TRY(do_pass(&call, MEASURE, NULL));
    TRY(queue_lock(queue));
    return queue_unlock(queue, do_pass_in_workspace(&call, RUN));
}

pumice_status complex_plan(pumice_queue *queue, const pumice_gemm_params *given, pumice_plan *plan)
{
    struct complex_call call;
    pumice_plan ours = {.kernel = direct_name};
    TRY(start_call(queue, given, &call));
    call.plan = &ours;
    TRY(do_pass(&call, MEASURE, NULL));
    if (!call.pieces)
        text_append(ours.reason, sizeof ours.reason, "C is empty");
    if (call.pieces > 1)
        text_append(ours.reason, sizeof ours.reason, "; that is the first of %" PRId64 " pieces",
                    call.pieces);
    ours.workspace_bytes = (uint64_t)call.workspace_bytes;
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}

pumice_status complex_prepare(pumice_queue *queue, const pumice_gemm_params *given)
{
    struct complex_call call;
    TRY(start_call(queue, given, &call));
    TRY(do_pass(&call, MEASURE, NULL));
    if (call.params.workspace)
        return do_pass(&call, LOAD, NULL);
    TRY(queue_lock(queue));
    return queue_unlock(queue, do_pass_in_workspace(&call, LOAD));
}
