#include <inttypes.h>

#include "base/number.h"
#include "base/thread_buffer.h"
#include "base/util.h"
#include "ops/gemm/gemm.h"

enum { MOST_GROUPS = 1 << 24 };

static pumice_status check_real(const char *name, pumice_type type)
{
    if (!is_plain_float(type))
        return INVALID("`%s` is %s: it must be f16, bf16, f32 or f64", name, type_name(type));
    return PUMICE_OK;
}

pumice_status gemm_check_types(pumice_type type, pumice_type c_type)
{
    TRY(check_real("type", type));
    pumice_type wide = type_info(type).accumulator;
    if (c_type != type && c_type != wide)
        return INVALID("`c_type` is %s: with %s operands it must be %s%s%s", type_name(c_type),
                       type_name(type), type_name(type), wide != type ? " or " : "",
                       wide != type ? type_name(wide) : "");
    return PUMICE_OK;
}

pumice_status gemm_check_options(pumice_precision precision, uint64_t flags)
{
    if ((unsigned)precision > PUMICE_KEEP_SUBNORMALS)
        return INVALID("`precision` is %d, which is not a pumice_precision", precision);
    if (flags & ~(uint64_t)PUMICE_BATCH_INVARIANT)
        return INVALID("`flags` is %#" PRIx64 ", which is no sum of pumice_gemm_flag values",
                       flags);
    return PUMICE_OK;
}

pumice_status gemm_check_real_scalars(pumice_type type, double alpha_imaginary,
                                      double beta_imaginary)
{
    if (alpha_imaginary != 0 || beta_imaginary != 0)
        return INVALID("`type` is %s, so alpha and beta can have no imaginary parts",
                       type_name(type));
    return PUMICE_OK;
}

static pumice_status check_all_types(pumice_gemm_params *p)
{
    if (!p->b_type)
        p->b_type = p->type;
    if (p->b_type != p->type || is_eight_bit(p->type)) {
        TRY(check_eight_bit_types(p));
    } else if (!is_plain_float(p->type)) {
        return INVALID(
            "`type` is %s: it must be f16, bf16, f32, f64, i8, an fp8 format, c32 or c64",
            type_name(p->type));
    } else {
        p->c_type = p->c_type ? p->c_type : p->type;
        TRY(gemm_check_types(p->type, p->c_type));
    }
    TRY(gemm_check_real_scalars(p->type, p->alpha_imaginary, p->beta_imaginary));
    if (!p->scalar_type)
        p->scalar_type = is_half(p->c_type) ? PUMICE_F32 : p->c_type;
    if (p->c_type != PUMICE_I32)
        return check_real("scalar_type", p->scalar_type);
    if (p->scalar_type != PUMICE_I32)
        return INVALID("`scalar_type` is %s: with `c_type` i32 it must be i32",
                       type_name(p->scalar_type));
    return PUMICE_OK;
}

static pumice_status check_kinds(pumice_gemm_params *p)
{
    TRY(check_all_types(p));
    if ((unsigned)p->layout > PUMICE_COLUMN_MAJOR)
        return INVALID("`layout` is %d, which is not a pumice_layout", p->layout);
    if ((unsigned)p->activation > PUMICE_GELU)
        return INVALID("`activation` is %d, which is not a pumice_activation", p->activation);
    TRY(gemm_check_options(p->precision, p->flags));
    if (p->device_alpha)
        TRY(check_vector("device_alpha", p->device_alpha, p->scalar_type, 1));
    return p->device_beta ? check_vector("device_beta", p->device_beta, p->scalar_type, 1)
                          : PUMICE_OK;
}

/* An operand that is never read may be NULL. */
static pumice_status check_operand(const char *name, struct gemm_operand *operand, int64_t lines,
                                   int64_t k, bool read)
{
    int64_t rows = is_k_major(*operand) ? lines : k, columns = is_k_major(*operand) ? k : lines;
    if (!read)
        operand->data = NULL;
    return check_matrix(name, operand->data, operand->type, read ? rows : 0, columns,
                        &operand->stride);
}

/* Checks a product of that shape. Unless it is `wanted`, its arrays may be NULL. */
static pumice_status check_product(const pumice_gemm_params *p, const pumice_gemm_group *shape,
                                   bool wanted, gemm_args *args)
{
    if (shape->m < 0 || shape->n < 0 || shape->k < 0)
        return INVALID("m, n and k are %" PRId64 ", %" PRId64 " and %" PRId64
                       ": none may be negative",
                       shape->m, shape->n, shape->k);
    bool by_rows = p->layout == PUMICE_ROW_MAJOR;
    double alpha = p->alpha && !p->device_alpha ? *p->alpha : 1;
    bool multiplies = wanted && shape->m && shape->n && shape->k && alpha != 0;

    struct gemm_operand a = {p->a, p->type, by_rows != p->transpose_a ? OP_K_MAJOR : OP_MN_MAJOR,
                             shape->lda};
    struct gemm_operand b = {p->b, p->b_type, by_rows == p->transpose_b ? OP_K_MAJOR : OP_MN_MAJOR,
                             shape->ldb};
    TRY(check_operand("a", &a, shape->m, shape->k, multiplies));
    TRY(check_operand("b", &b, shape->n, shape->k, multiplies));
    *args = (gemm_args){
        .m = by_rows ? shape->m : shape->n,
        .n = by_rows ? shape->n : shape->m,
        .k = multiplies ? shape->k : 0,
        .a = by_rows ? a : b,
        .b = by_rows ? b : a,
        .c = p->c,
        .ldc = shape->ldc,
        .bias = p->bias,
        .alpha = multiplies ? alpha : 0,
        .beta = p->beta,
        .c_type = p->c_type,
        .scalar_type = p->scalar_type,
        .activation = (enum activation)p->activation,
        .bias_by_row = !by_rows,
    };
    TRY(check_matrix("c", args->c, p->c_type, wanted ? args->m : 0, args->n, &args->ldc));
    return p->bias ? check_vector("bias", p->bias, p->c_type, shape->n) : PUMICE_OK;
}

/* Checks that `times` steps of that many elements stay in range. */
static pumice_status check_reach(const char *name, int64_t elements, int64_t times)
{
    if (elements < 0 || !extent_fits(times, elements, sizeof(double)))
        return INVALID("`%s` is %" PRId64 ": it must not be negative, or reach past 2^53 elements",
                       name, elements);
    return PUMICE_OK;
}

/* ---- Batches ---- */

static pumice_status check_steps(const pumice_gemm_params *p, const pumice_gemm_batch *batch,
                                 const gemm_args *args)
{
    TRY(check_reach("a_step", batch->a_step, batch->count));
    TRY(check_reach("b_step", batch->b_step, batch->count));
    TRY(check_reach("c_step", batch->c_step, batch->count));
    TRY(check_reach("bias_step", batch->bias_step, batch->count));
    if (!extent_fits(batch->count, args->m * args->n, pumice_type_bytes(p->c_type)))
        return INVALID("the batch's %" PRId64 " results pass 2^56 bytes", batch->count);
    bool divides_c = batch->ends && batch->ragged != PUMICE_RAGGED_K;
    if (!batch->indirect && !divides_c && batch->count > 1 && args->m && batch->c_step < args->n)
        return INVALID("`c_step` is %" PRId64 ", so the batch's results overlap", batch->c_step);
    if (batch->indirect && (batch->a_step || batch->b_step || batch->c_step))
        return INVALID("an indirect batch takes no `a_step`, `b_step` or `c_step`");
    uintptr_t lists = (uintptr_t)args->a.data | (uintptr_t)args->b.data | (uintptr_t)args->c;
    if (batch->indirect && lists % sizeof(void *))
        return INVALID("an indirect batch's `a`, `b` and `c` must be aligned as pointers are");
    return PUMICE_OK;
}

/* An operand of one line with no gaps may as well be called K-major. Then it is one row,
 * whose stride is free, and is given one that no kernel objects to. */
static void straighten(struct gemm_operand *operand, int64_t lines, int64_t k)
{
    if (lines == 1 && (is_k_major(*operand) || operand->stride == 1))
        operand->op = OP_K_MAJOR, operand->stride = round_up(k, 16);
}

/* A column of C with no gaps is as good as a row, and kernels are better at rows. */
static void favour_rows(gemm_work *work)
{
    gemm_args *args = &work->first;
    if (args->n == 1 && args->ldc == 1) {
        gemm_work old = *work;
        args->m = 1, args->n = args->ldc = old.first.m;
        args->a = old.first.b, work->a_step = old.b_step;
        args->b = old.first.a, work->b_step = old.a_step;
        args->bias_by_row = !args->bias_by_row;
    }
    straighten(&args->a, args->m, args->k);
    straighten(&args->b, args->n, args->k);
}

static pumice_status check_ends(const pumice_gemm_params *p, const pumice_gemm_batch *batch,
                                gemm_work *work)
{
    const gemm_args *args = &work->first;
    if ((unsigned)batch->ragged > PUMICE_RAGGED_K)
        return INVALID("`ragged` is %d, which is not a pumice_ragged", batch->ragged);
    if (batch->indirect)
        return INVALID("an indirect batch takes no `ends`");
    if (batch->count > MOST_GROUPS ||
        (p->m | p->n | p->k | args->a.stride | args->b.stride | args->ldc) > INT32_MAX)
        return INVALID(
            "with `ends`, `count` must be at most 2^24, and m, n, k and the strides below 2^31");
    if ((batch->ragged != PUMICE_RAGGED_N && batch->a_step) ||
        (batch->ragged != PUMICE_RAGGED_M && batch->b_step) ||
        (batch->ragged != PUMICE_RAGGED_K && batch->c_step))
        return INVALID(
            "`ends` divide %c, so %s must be 0", "mnk" [batch->ragged], (const char *[]) {
                "`a_step` and `c_step`", "`b_step` and `c_step`", "`a_step` and `b_step`"
            }[batch->ragged]);
    TRY(check_vector("ends", batch->ends, PUMICE_I32, batch->count));
    bool divides_rows = (batch->ragged == PUMICE_RAGGED_M) == (p->layout == PUMICE_ROW_MAJOR);
    enum ragged axis = batch->ragged == PUMICE_RAGGED_K ? RAGGED_K
                       : divides_rows                   ? RAGGED_M
                                                        : RAGGED_N;
    if (!work->count || (axis == RAGGED_K && !args->k)) /* a plain batch does the same */
        return PUMICE_OK;
    work->ends = (struct gemm_ends){batch->ends, (int32_t)batch->count, axis};
    work->count += axis != RAGGED_K;
    return PUMICE_OK;
}

/* A single product is a batch of one. */
static pumice_status check_batch(const pumice_gemm_params *p, struct gemm_call *call)
{
    pumice_gemm_batch batch = {.count = 1};
    if (p->batch)
        TRY(struct_import(&batch, sizeof batch, p->batch, "pumice_gemm_batch"));
    if (batch.count < 0)
        return INVALID("the batch's `count` is %" PRId64 ": it must not be negative", batch.count);
    gemm_work *work = &call->work;
    gemm_args *args = &work->first;
    TRY(check_product(p, &(pumice_gemm_group){0, p->m, p->n, p->k, p->lda, p->ldb, p->ldc},
                      batch.count > 0, args));
    if (p->batch && batch.count)
        TRY(check_steps(p, &batch, args));
    bool by_rows = p->layout == PUMICE_ROW_MAJOR;
    work->count = args->m && args->n ? batch.count : 0;
    work->a_step = by_rows ? batch.a_step : batch.b_step;
    work->b_step = by_rows ? batch.b_step : batch.a_step;
    work->c_step = batch.c_step;
    work->bias_step = batch.bias_step;
    work->indirect = batch.indirect;
    if (work->count == 1)
        work->a_step = work->b_step = work->c_step = 0;
    if (batch.ends)
        TRY(check_ends(p, &batch, work));
    if (p->a_scale || p->b_scale || p->type == PUMICE_I8)
        TRY(check_scales(p, work));
    enum ragged axis = work->ends.axis;
    if (!axis)
        favour_rows(work);
    double area = (double)args->m * (double)args->n;
    call->outputs = axis == RAGGED_M || axis == RAGGED_N ? area : (double)work->count * area;
    call->products = (axis ? area : call->outputs) * (double)args->k;
    return PUMICE_OK;
}

/* ---- Groups ---- */

static pumice_status check_group(const pumice_gemm_params *p, int64_t index, gemm_args *args,
                                 struct gemm_group *entry)
{
    pumice_gemm_group group;
    const char *given = (const char *)p->groups + (size_t)index * p->groups[0].size;
    TRY(struct_import(&group, sizeof group, given, "pumice_gemm_group"));
    if (group.size != p->groups[0].size)
        return INVALID("its `size` is %zu, and the first group's %zu", group.size,
                       p->groups[0].size);
    TRY(check_product(p, &group, true, args));
    TRY(check_reach("a_offset", group.a_offset, 1));
    TRY(check_reach("b_offset", group.b_offset, 1));
    TRY(check_reach("c_offset", group.c_offset, 1));
    TRY(check_reach("bias_offset", group.bias_offset, 1));
    if ((group.m | group.n | group.k | args->a.stride | args->b.stride | args->ldc |
         group.bias_offset) > INT32_MAX)
        return INVALID("its m, n, k, strides and `bias_offset` must be below 2^31");
    bool by_rows = p->layout == PUMICE_ROW_MAJOR;
    *entry = (struct gemm_group){(int32_t)args->m,
                                 (int32_t)args->n,
                                 (int32_t)args->k,
                                 (int32_t)args->a.stride,
                                 (int32_t)args->b.stride,
                                 (int32_t)args->ldc,
                                 .bias_at = (int32_t)group.bias_offset,
                                 .a_at = by_rows ? group.a_offset : group.b_offset,
                                 .b_at = by_rows ? group.b_offset : group.a_offset,
                                 .c_at = group.c_offset};
    return PUMICE_OK;
}

/* Groups with an empty C are left out of the table. */
static pumice_status check_groups(const pumice_gemm_params *p, struct gemm_call *call)
{
    if (p->batch || p->m || p->n || p->k || p->lda || p->ldb || p->ldc)
        return INVALID("with `groups`, `batch` must be NULL, and m, n, k, lda, ldb and ldc 0");
    if (p->group_count < 0 || p->group_count > MOST_GROUPS)
        return INVALID("`group_count` is %" PRId64 ": it must be from 0 to 2^24", p->group_count);
    if (!p->groups)
        return INVALID("`group_count` is %" PRId64 ", and `groups` is NULL", p->group_count);
    gemm_work *work = &call->work;
    TRY(check_product(p, &(pumice_gemm_group){0}, false, &work->first));
    char *buffer =
        thread_buffer(HOST_ARGUMENT_BYTES + (size_t)p->group_count * sizeof *call->groups);
    if (!buffer)
        return OUT_OF_HOST_MEMORY();
    work->groups = call->groups = (struct gemm_group *)(buffer + HOST_ARGUMENT_BYTES);
    int64_t m = 0, n = 0;
    for (int64_t i = 0; i < p->group_count; i++) {
        gemm_args args;
        pumice_status status = check_group(p, i, &args, &call->groups[work->count]);
        if (status != PUMICE_OK)
            return FAILURE(status, "group %" PRId64 ": %s", i, pumice_last_error());
        if (!args.m || !args.n)
            continue;
        work->count++;
        call->outputs += (double)args.m * (double)args.n;
        call->products += (double)args.m * (double)args.n * (double)args.k;
        m = MAX(m, args.m);
        n = MAX(n, args.n);
        if (args.k > work->first.k)
            work->first = args;
    }
    work->first.m = m;
    work->first.n = n;
    return check_scales(p, work);
}

pumice_status gemm_check(const pumice_gemm_params *given, pumice_gemm_params *p,
                         struct gemm_call *call)
{
    TRY(struct_import(p, sizeof *p, given, "pumice_gemm_params"));
    TRY(check_kinds(p));
    call->tf32 = p->type == PUMICE_F32 && p->precision == PUMICE_ALLOW_TF32;
    const pumice_device *device = call->queue->device;
    pumice_type type = is_half(p->b_type) ? p->b_type : p->type;
    bool may_flush = (type == PUMICE_F16 && device_has(device, FEATURE_FLUSHES_F16)) ||
                     (type == PUMICE_BF16 && device_has(device, FEATURE_FLUSHES_BF16));
    call->avoids_flush = may_flush && p->precision == PUMICE_KEEP_SUBNORMALS;
    call->invariant = p->flags & PUMICE_BATCH_INVARIANT;
    call->work =
        (gemm_work){.device_alpha = p->device_alpha, .device_beta = p->device_beta, .splits = 1};
    return p->groups || p->group_count ? check_groups(p, call) : check_batch(p, call);
}
