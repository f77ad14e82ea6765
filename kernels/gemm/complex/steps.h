/* The arithmetic of a complex product's steps, element by element, for the GPUs and the CPU.
 *
 * The includer defines `real`, the type to compute in. `part` is the type in memory, and callers
 * pass a constant. */
#pragma once

#include "kernels/gemm/complex/args.h"

#define STEP static inline __attribute__((always_inline, unused))

struct number {
    real re, im;
};

typedef float float_pair __attribute__((vector_size(8)));
typedef double double_pair __attribute__((vector_size(16)));

STEP real part_at(const void *array, pumice_type part, int64_t at)
{
    return part == PUMICE_F32 ? (real)((const float *)array)[at]
                              : (real)((const double *)array)[at];
}

STEP void set_part(void *array, pumice_type part, int64_t at, real value)
{
    if (part == PUMICE_F32)
        ((float *)array)[at] = (float)value;
    else
        ((double *)array)[at] = (double)value;
}

/* A caller's array may be aligned only as a part is. The `aligned` functions move both at once. */
STEP bool holds_pairs(const void *array, pumice_type part)
{
    return (uintptr_t)array % (part == PUMICE_F32 ? sizeof(float_pair) : sizeof(double_pair)) == 0;
}

STEP struct number number_at(const void *array, pumice_type part, int64_t at)
{
    return (struct number){part_at(array, part, 2 * at), part_at(array, part, 2 * at + 1)};
}

STEP struct number aligned_number_at(const void *array, pumice_type part, int64_t at)
{
    if (part == PUMICE_F32) {
        float_pair pair = ((const float_pair *)array)[at];
        return (struct number){pair[0], pair[1]};
    }
    double_pair pair = ((const double_pair *)array)[at];
    return (struct number){(real)pair[0], (real)pair[1]};
}

STEP void set_aligned_number(void *array, pumice_type part, int64_t at, struct number value)
{
    if (part == PUMICE_F32)
        ((float_pair *)array)[at] = (float_pair){(float)value.re, (float)value.im};
    else
        ((double_pair *)array)[at] = (double_pair){value.re, value.im};
}

/* Comes between the load of an argument and a load that may replace it. Otherwise clang makes one
 * load of the two, and copies the arguments to a GPU's scratch memory to have their address. */
#ifdef PUMICE_UNROLL
#define KEEP_LOADS_APART() __asm__ volatile("" ::: "memory")
#else
#define KEEP_LOADS_APART()
#endif

STEP void *matrix_of(const struct complex_matrices *matrices, pumice_type part, bool indirect,
                     int64_t item)
{
    char *first = (char *)matrices->data;
    KEEP_LOADS_APART();
    if (indirect)
        first = ((char *const *)first)[item];
    return first + (matrices->at + item * matrices->step) * 2 * pumice_type_bytes(part);
}

STEP real negated_if(bool condition, real value)
{
    return condition ? -value : value;
}

/* A real factor leaves an infinite part to itself, and makes no NaN of the other. */
STEP struct number scaled(struct number value, struct number by)
{
    if (by.im == 0)
        return (struct number){value.re * by.re, value.im * by.re};
    return (struct number){value.re * by.re - value.im * by.im,
                           value.re * by.im + value.im * by.re};
}

/* ---- Before the real product ---- */

/* `from` is the stored row, and `to` the first of the one or two rows that it becomes. */
STEP void copy_element(const complex_copy_args *args, pumice_type part, enum copy_form form,
                       const void *from, void *to, int64_t column)
{
    struct number value = number_at(from, part, column);
    if (form == INTERLEAVED) {
        set_aligned_number(to, part, column, value);
    } else if (form == PLANAR) {
        set_part(to, part, column, value.re);
        set_part(to, part, args->to_stride + column, value.im);
    } else {
        value.im = negated_if(args->from.conjugated, value.im);
        /* What the other operand's real part is multiplied by, and what its imaginary part is. */
        struct number x =
            scaled(value, (struct number){(real)args->factor.re, (real)args->factor.im});
        struct number y = {negated_if(!args->other_conjugated, x.im),
                           negated_if(args->other_conjugated, x.re)};
        bool k_major = args->from.k_major;
        set_aligned_number(to, part, column, (struct number){x.re, k_major ? y.re : x.im});
        set_aligned_number(to, part, args->to_stride / 2 + column,
                           (struct number){k_major ? x.im : y.re, y.im});
    }
}

STEP const void *row_to_copy(const complex_copy_args *args, pumice_type part, int64_t layer,
                             int64_t row)
{
    return (const char *)matrix_of(&args->from, part, args->indirect, layer) +
           row * args->from.stride * 2 * pumice_type_bytes(part);
}

/* `line` counts the rows of all layers. */
STEP void *copy_of_row(const complex_copy_args *args, pumice_type part, int64_t line)
{
    return (char *)args->to +
           line * (args->form == INTERLEAVED ? 1 : 2) * args->to_stride * pumice_type_bytes(part);
}

/* ---- Sums ---- */

/* The four sums of products of parts. Conjugation changes only how they are put together. */
struct part_sums {
    real re_re, re_im, im_re, im_im;
};

STEP void add_product(struct part_sums *sums, struct number a, struct number b)
{
    sums->re_re += a.re * b.re, sums->re_im += a.re * b.im;
    sums->im_re += a.im * b.re, sums->im_im += a.im * b.im;
}

STEP struct number put_together(const complex_work *work, struct part_sums sums)
{
    bool a = work->a.conjugated, b = work->b.conjugated;
    return (struct number){sums.re_re + negated_if(a == b, sums.im_im),
                           negated_if(b, sums.re_im) + negated_if(a, sums.im_re)};
}

STEP int64_t line_step(const struct complex_matrices *operand)
{
    return operand->k_major ? operand->stride : 1;
}

STEP int64_t k_step(const struct complex_matrices *operand)
{
    return operand->k_major ? 1 : operand->stride;
}

/* An element of A B, from the real product. */
STEP struct number sum_at(const complex_finish_args *args, pumice_type part, int64_t item,
                          int64_t row, int64_t column)
{
    int64_t stride = args->sums_stride;
    int64_t at = item * args->sums_step + row * (args->route == EXPAND_B ? 1 : 2) * stride;
    if (args->route == EXPAND_A)
        return (struct number){part_at(args->sums, part, at + column),
                               part_at(args->sums, part, at + stride + column)};
    struct number top = aligned_number_at(args->sums, part, at / 2 + column);
    if (args->route == EXPAND_B)
        return top;
    struct number bottom = aligned_number_at(args->sums, part, (at + stride) / 2 + column);
    return put_together(&args->work, (struct part_sums){top.re, top.im, bottom.re, bottom.im});
}

/* ---- The epilogue: C = alpha A B + beta C + bias ---- */

struct complex_epilogue {
    struct number alpha, beta;
    void *c;
    const void *bias;
};

STEP struct number scalar_of(pumice_type part, struct complex_scalar on_host, const void *on_device)
{
    struct number value = {(real)on_host.re, (real)on_host.im};
    KEEP_LOADS_APART();
    return on_device ? number_at(on_device, part, 0) : value;
}

STEP struct complex_epilogue epilogue_for(const complex_work *work, pumice_type part, int64_t item)
{
    return (struct complex_epilogue){scalar_of(part, work->alpha, work->device_alpha),
                                     scalar_of(part, work->beta, work->device_beta),
                                     matrix_of(&work->c, part, work->indirect, item),
                                     work->bias.data ? matrix_of(&work->bias, part, false, item)
                                                     : (void *)0};
}

STEP void finish_element(const complex_work *work, pumice_type part,
                         const struct complex_epilogue *epilogue, int64_t row, int64_t column,
                         struct number sum)
{
    int64_t at = row * work->c.stride + column;
    struct number value = {0, 0};
    if (work->k && (epilogue->alpha.re != 0 || epilogue->alpha.im != 0))
        value = scaled(sum, epilogue->alpha);
    if (epilogue->beta.re != 0 || epilogue->beta.im != 0) {
        struct number old = scaled(number_at(epilogue->c, part, at), epilogue->beta);
        value.re += old.re, value.im += old.im;
    }
    if (epilogue->bias) {
        struct number bias = number_at(epilogue->bias, part, work->bias_by_row ? row : column);
        value.re += bias.re, value.im += bias.im;
    }
    if (holds_pairs(epilogue->c, part)) {
        set_aligned_number(epilogue->c, part, at, value);
    } else {
        set_part(epilogue->c, part, 2 * at, value.re);
        set_part(epilogue->c, part, 2 * at + 1, value.im);
    }
}
