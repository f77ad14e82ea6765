/* The checks of a contraction's arguments. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/number.h"
#include "ops/checks.h"
#include "ops/contract/contraction.h"
#include "ops/gemm/gemm.h"

static pumice_status import_view(const pumice_view *given, enum tensor tensor, pumice_view *view)
{
    char name = "abc"[tensor];
    if (!given)
        return INVALID("`%c` is NULL", name);
    TRY(struct_import(view, sizeof *view, given, "pumice_view"));
    if (view->rank < 0 || view->rank > PUMICE_MOST_AXES || (view->rank && !view->shape))
        return INVALID("`%c` must have a `shape`, and a `rank` from 0 to %d, not %" PRId32, name,
                       PUMICE_MOST_AXES, view->rank);
    int64_t elements = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t size = view->shape[axis], stride = view->strides ? view->strides[axis] : 0;
        if (size < 0 || !extent_fits(elements, size, sizeof(double)) || stride == INT64_MIN ||
            !extent_fits(MAX(size, 1), llabs(stride), sizeof(double)))
            return INVALID("`%c` has a negative size, or reaches past 2^53 elements, in axis %d",
                           name, axis);
        elements *= MAX(size, 1);
    }
    return PUMICE_OK;
}

pumice_status contraction_read(const pumice_contract_params *given, struct contraction *job,
                               struct equation *equation)
{
    pumice_contract_params *p = &job->params;
    TRY(struct_import(p, sizeof *p, given, "pumice_contract_params"));
    if (!p->equation)
        return INVALID("`equation` is NULL");
    TRY(import_view(p->a, OF_A, &job->views[OF_A]));
    TRY(import_view(p->b, OF_B, &job->views[OF_B]));
    return equation_read(p->equation, job->views, equation);
}

pumice_status contraction_check_result(struct contraction *job, const struct equation *equation)
{
    const pumice_view *c = &job->views[OF_C];
    TRY(import_view(job->params.c, OF_C, &job->views[OF_C]));
    if (c->rank != equation->ranks[OF_C])
        return INVALID("`c` has %" PRId32 " axes, and the result %d", c->rank,
                       equation->ranks[OF_C]);
    for (int axis = 0; axis < c->rank; axis++) {
        int64_t size = equation->sizes[equation->labels[OF_C][axis]];
        if (c->shape[axis] != size)
            return INVALID("axis %d of `c` has the size %" PRId64 ", and the result's %" PRId64,
                           axis, c->shape[axis], size);
        if (size > 1 && c->strides && !c->strides[axis])
            return INVALID("axis %d of `c` has a stride of 0, so its elements overlap", axis);
    }
    return PUMICE_OK;
}

pumice_status contraction_check_data(const struct contraction *job, enum tensor tensor)
{
    return check_vector((const char[]){"abc"[tensor], '\0'}, job->views[tensor].data,
                        part_type(type_of(job, tensor)), 1);
}

static pumice_status check_types(const pumice_contract_params *p)
{
    if (!is_plain_float(part_type(p->type)))
        return INVALID("`type` is %s: it must be f16, bf16, f32, f64, c32 or c64",
                       type_name(p->type));
    if (is_complex(p->type) && p->c_type != p->type)
        return INVALID("`c_type` is %s: it must be %s, as `type` is", type_name(p->c_type),
                       type_name(p->type));
    if (is_complex(p->type))
        return PUMICE_OK;
    TRY(gemm_check_real_scalars(p->type, p->alpha_imaginary, p->beta_imaginary));
    return gemm_check_types(p->type, p->c_type);
}

pumice_status contraction_check_options(pumice_contract_params *params)
{
    params->c_type = params->c_type ? params->c_type : params->type;
    TRY(check_types(params));
    return gemm_check_options(params->precision, params->flags);
}
