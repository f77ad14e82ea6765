#include <inttypes.h>

#include "base/number.h"
#include "ops/gemm/gemm.h"

static pumice_status check_kinds(pumice_gemm_params *p)
{
    if (!is_float_or_half(p->type) && p->type != PUMICE_F64)
        return INVALID("`type` is %s: it must be f16, bf16, f32 or f64", type_name(p->type));
    if (!p->c_type)
        p->c_type = p->type;
    if (p->c_type != p->type && !(is_half(p->type) && p->c_type == PUMICE_F32))
        return INVALID("`c_type` is %s: with %s operands it must be %s%s", type_name(p->c_type),
                       type_name(p->type), type_name(p->type), is_half(p->type) ? " or f32" : "");
    if ((unsigned)p->layout > PUMICE_COLUMN_MAJOR)
        return INVALID("`layout` is %d, which is not a pumice_layout", p->layout);
    if ((unsigned)p->activation > PUMICE_RELU)
        return INVALID("`activation` is %d, which is not a pumice_activation", p->activation);
    if (p->m < 0 || p->n < 0 || p->k < 0)
        return INVALID("m, n and k are %" PRId64 ", %" PRId64 " and %" PRId64
                       ": none may be negative",
                       p->m, p->n, p->k);
    return PUMICE_OK;
}

/* An operand that is never read may be NULL. */
static pumice_status check_operand(const char *name, struct gemm_operand *operand, pumice_type type,
                                   int64_t lines, int64_t k, bool read)
{
    int64_t rows = operand->k_contiguous ? lines : k, columns = operand->k_contiguous ? k : lines;
    if (!read)
        operand->data = NULL;
    return check_matrix(name, operand->data, type, read ? rows : 0, columns, &operand->stride);
}

pumice_status gemm_check(const pumice_gemm_params *given, pumice_gemm_params *p, gemm_args *args)
{
    TRY(struct_import(p, sizeof *p, given, "pumice_gemm_params"));
    TRY(check_kinds(p));
    bool by_rows = p->layout == PUMICE_ROW_MAJOR;
    double alpha = p->alpha ? *p->alpha : 1;
    bool multiplies = p->m && p->n && p->k && alpha != 0;

    struct gemm_operand a = {p->a, p->lda, .k_contiguous = by_rows != p->transpose_a};
    struct gemm_operand b = {p->b, p->ldb, .k_contiguous = by_rows == p->transpose_b};
    TRY(check_operand("a", &a, p->type, p->m, p->k, multiplies));
    TRY(check_operand("b", &b, p->type, p->n, p->k, multiplies));
    *args = (gemm_args){
        .m = by_rows ? p->m : p->n,
        .n = by_rows ? p->n : p->m,
        .k = multiplies ? p->k : 0,
        .a = by_rows ? a : b,
        .b = by_rows ? b : a,
        .c = p->c,
        .ldc = p->ldc,
        .bias = p->bias,
        .alpha = multiplies ? alpha : 0,
        .beta = p->beta,
        .type = p->type,
        .c_type = p->c_type,
        .bias_by_row = !by_rows,
        .relu = p->activation == PUMICE_RELU,
    };
    TRY(check_matrix("c", args->c, p->c_type, args->m, args->n, &args->ldc));
    return p->bias ? check_vector("bias", p->bias, p->c_type, p->n) : PUMICE_OK;
}
