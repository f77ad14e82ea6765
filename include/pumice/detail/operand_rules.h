/* What the library, the command and the Python package all tell from a product's arrays: the type
 * of the result, and how an array of scales fits its operand. It is no part of the public
 * interface, and is not installed. */
#pragma once

#include <pumice/detail/type_table.h>
#include <pumice/gemm.h>

/* Whether pumice_gemm takes the pair. */
static inline bool types_multiply(pumice_type a, pumice_type b)
{
    return (a == b && type_info(a).accumulator) || (is_fp8(a) && is_fp8(b)) ||
           (is_half(a) && is_eight_bit(b)) || (is_eight_bit(a) && is_half(b));
}

/* The result's type, unless another is asked for. */
static inline pumice_type product_type(pumice_type a, pumice_type b, bool is_scaled)
{
    if (is_eight_bit(a) && is_eight_bit(b))
        return is_scaled ? PUMICE_F32 : type_info(a).accumulator;
    return is_eight_bit(a) ? b : a;
}

static inline int64_t scale_blocks(int64_t size)
{
    return (size + SCALE_BLOCK - 1) / SCALE_BLOCK;
}

/* One axis of an array. */
struct scale_axis {
    int64_t size, stride;
};

/* Fills in all but `data` and `step`, for an operand of `lines` by `k`. False if it does not fit.
 * An axis with a stride of 0 repeats one factor. */
static inline bool scale_fits(struct scale_axis by_line, struct scale_axis by_k, int64_t lines,
                              int64_t k, pumice_gemm_scale *scale)
{
    *scale = (pumice_gemm_scale){.size = sizeof *scale};
    if (by_line.size > 1 && by_line.stride) {
        scale->lines = by_line.size == lines ? 1 : SCALE_BLOCK;
        scale->line_stride = by_line.stride;
    }
    if (by_k.size > 1 && by_k.stride) {
        scale->depth = SCALE_BLOCK;
        scale->depth_stride = by_k.stride;
    }
    return (by_line.size == 1 || by_line.size == lines || by_line.size == scale_blocks(lines)) &&
           (by_k.size == 1 || by_k.size == scale_blocks(k));
}
