/* The checks for operands of 8 bits: which types go together, and the scales. */
#include <inttypes.h>
#include <math.h>

#include "base/number.h"
#include "base/util.h"
#include "ops/gemm/gemm.h"
#include "pumice/detail/operand_rules.h"

/* No sum of this many products of int8 can pass 2^31. */
enum { DEEPEST_INTEGER_SUM = (1 << 17) - 1 };

static bool is_int32(double value)
{
    return value == rint(value) && value >= INT32_MIN && value <= INT32_MAX;
}

static pumice_status check_integer_results(const pumice_gemm_params *p)
{
    if (p->type != PUMICE_I8 || p->b_type != PUMICE_I8 || p->a_scale || p->b_scale)
        return INVALID("`c_type` is i32, which takes two operands of i8 and no scales");
    double alpha = p->alpha && !p->device_alpha ? *p->alpha : 1,
           beta = p->device_beta ? 0 : p->beta;
    if (!is_int32(alpha) || !is_int32(beta))
        return INVALID(
            "alpha and beta are %g and %g: with `c_type` i32 both must be 32-bit integers", alpha,
            beta);
    if (p->activation == PUMICE_GELU)
        return INVALID("`activation` is GELU, which needs a `c_type` of floats, not i32");
    return PUMICE_OK;
}

pumice_status check_eight_bit_types(pumice_gemm_params *p)
{
    pumice_type half = is_half(p->type)     ? p->type
                       : is_half(p->b_type) ? p->b_type
                                            : PUMICE_DEFAULT_TYPE;
    bool integers = p->type == PUMICE_I8 && p->b_type == PUMICE_I8;
    if (!types_multiply(p->type, p->b_type))
        return INVALID("A is %s and B is %s: they must be of one type, or both fp8, or one of 8 "
                       "bits and the other f16 or bf16",
                       type_name(p->type), type_name(p->b_type));
    if (!p->c_type)
        p->c_type = product_type(p->type, p->b_type, p->a_scale || p->b_scale);
    if (p->c_type == PUMICE_I32)
        return check_integer_results(p);
    if (half)
        return gemm_check_types(half, p->c_type);
    if (!is_float_or_half(p->c_type))
        return INVALID("`c_type` is %s: with operands of 8 bits it must be f16, bf16%s",
                       type_name(p->c_type), integers ? ", f32 or i32" : " or f32");
    return PUMICE_OK;
}

/* `by_line` is the axis that runs across the operand's lines. */
static pumice_status import_scale(const pumice_gemm_scale *given, const gemm_work *work,
                                  struct gemm_operand *operand, enum ragged by_line)
{
    pumice_gemm_scale scale;
    TRY(struct_import(&scale, sizeof scale, given, "pumice_gemm_scale"));
    if (!is_eight_bit(operand->type))
        return INVALID("its operand is %s, and only one of 8 bits takes a scale",
                       type_name(operand->type));
    if (work->groups)
        return INVALID("`groups` take no scales, though a batch with `ends` does");
    if ((scale.lines != 0 && scale.lines != 1 && scale.lines != SCALE_BLOCK) ||
        (scale.depth != 0 && scale.depth != SCALE_BLOCK))
        return INVALID("`lines` and `depth` are %" PRId64 " and %" PRId64
                       ": the first must be 0, 1 or 128, and the second 0 or 128",
                       scale.lines, scale.depth);
    if ((work->ends.axis == by_line && scale.lines > 1) ||
        (work->ends.axis == RAGGED_K && scale.depth))
        return INVALID("it has blocks of 128 along the size that `ends` divide");
    int64_t k = work->first.k;
    if (!scale.line_stride && !scale.depth_stride)
        scale.line_stride = scale.depth ? divide_up(k, SCALE_BLOCK) : 1, scale.depth_stride = 1;
    if ((uint64_t)(scale.line_stride | scale.depth_stride | scale.step) > INT32_MAX)
        return INVALID("its strides and its step must be from 0 to 2^31 - 1");
    if (!k || !work->count) /* it is never read */
        return PUMICE_OK;
    TRY(check_vector("data", scale.data, PUMICE_F32, 1));
    operand->scale =
        (struct gemm_scale){scale.data, scale.lines ? (int32_t)scale.line_stride : 0,
                            scale.depth && k > SCALE_BLOCK ? (int32_t)scale.depth_stride : 0,
                            (int32_t)scale.step, scale.lines == 1 ? 0 : SCALE_BLOCK_BITS};
    if (!operand->scale.line_stride)
        operand->scale.line_bits = SCALE_BLOCK_BITS;
    return PUMICE_OK;
}

pumice_status check_scales(const pumice_gemm_params *p, gemm_work *work)
{
    gemm_args *args = &work->first;
    bool by_rows = p->layout == PUMICE_ROW_MAJOR;
    const pumice_gemm_scale *a = by_rows ? p->a_scale : p->b_scale,
                            *b = by_rows ? p->b_scale : p->a_scale;
    if (a)
        TRY(WITH_CONTEXT(import_scale(a, work, &args->a, RAGGED_M), "`%c_scale`",
                         by_rows ? 'a' : 'b'));
    if (b)
        TRY(WITH_CONTEXT(import_scale(b, work, &args->b, RAGGED_N), "`%c_scale`",
                         by_rows ? 'b' : 'a'));
    if (sums_are_integers(args) && args->c_type != PUMICE_I32 && args->k > DEEPEST_INTEGER_SUM)
        return INVALID("k is %" PRId64 ", and a sum of more than %d products of i8 could wrap: cut "
                       "k into parts, or give a scale a `depth`",
                       args->k, DEEPEST_INTEGER_SUM);
    return PUMICE_OK;
}
