/* Elementwise products, sums and copies of tensors, on any GPU. They are worked out in TYPE, which
 * is f32 or f64.
 *
 * The time goes in moving the tensors. The host has put first the axis along which their elements
 * are neighbours, so neighbouring threads take neighbouring places. A thread has SWEEP_UNROLL
 * places at a time, and starts all their loads before it uses any. */
#include "kernels/contract/args.h"
#include "kernels/element.h"
#include "kernels/float_types.h"
#include "kernels/nvidia/pdl.h"

typedef TYPE_STORAGE(TYPE) real;
typedef real partial_sum;

#include "kernels/parts.h"

_Static_assert(PUMICE_BLOCK_THREADS == SWEEP_THREADS, "the host plans for this many");
_Static_assert(SWEEP_UNROLL == 4, "reduce adds so many products");

#define FOR_EACH_PLACE(i, count) \
    PUMICE_UNROLL                \
    for (int i = 0; (i) < (count); (i)++) // NOLINT(bugprone-macro-parentheses)

struct place {
    uint32_t number;
    bool exists;
    int64_t offsets[TENSORS];
};

/* Moves `count` places, a constant, along the axes by their numbers. */
PUMICE_INLINE void locate(const sweep_args *args, struct axis_range range, struct place *places,
                          int count)
{
    PUMICE_NO_UNROLL
    for (int i = range.first; i < range.end; i++) {
        const struct swept_axis *axis = &args->axes[i];
        FOR_EACH_PLACE(at, count)
        {
            uint32_t coordinate = coordinate_on(axis, &places[at].number);
            FOR_EACH_PLACE(tensor, TENSORS)
            places[at].offsets[tensor] += coordinate * axis->steps[tensor];
        }
    }
}

PUMICE_INLINE bool is_narrow(const sweep_args *args, enum tensor tensor)
{
    return TYPE == PUMICE_F32 && float_bytes(args->types[tensor]) == 2;
}

/* A half waits, as its bits, in the place of a float. */
PUMICE_INLINE real start_load(const sweep_args *args, enum tensor tensor, const struct place *place)
{
    int64_t at = place->offsets[tensor];
    if (!place->exists)
        return 0;
    if (is_narrow(args, tensor))
        return pumice_float_from_bits(((const PUMICE_IN_GLOBAL uint16_t *)args->data[tensor])[at]);
    return ((const PUMICE_IN_GLOBAL real *)args->data[tensor])[at];
}

PUMICE_INLINE real value_of(const sweep_args *args, enum tensor tensor, real loaded)
{
    if (!is_narrow(args, tensor))
        return loaded;
    uint32_t bits = pumice_float_bits((float)loaded);
    return args->types[tensor] == PUMICE_F16 ? pumice_unpack_pair(PUMICE_F16, bits).x
                                             : pumice_unpack_pair(PUMICE_BF16, bits).x;
}

PUMICE_INLINE void multiply(const sweep_args *args, const struct place *places, real *products)
{
    real b[SWEEP_UNROLL];
    FOR_EACH_PLACE(i, SWEEP_UNROLL)
    products[i] = start_load(args, OF_A, &places[i]);
    if (args->data[OF_B]) {
        FOR_EACH_PLACE(i, SWEEP_UNROLL)
        b[i] = start_load(args, OF_B, &places[i]);
        FOR_EACH_PLACE(i, SWEEP_UNROLL)
        products[i] = value_of(args, OF_A, products[i]) * value_of(args, OF_B, b[i]);
    } else {
        FOR_EACH_PLACE(i, SWEEP_UNROLL)
        products[i] = value_of(args, OF_A, products[i]);
    }
}

PUMICE_INLINE void finish(const sweep_args *args, const struct place *place, real value)
{
    if (!place->exists)
        return;
    value *= (real)args->alpha;
    if ((real)args->beta != 0)
        value += (real)args->beta * value_of(args, OF_C, start_load(args, OF_C, place));
    int64_t at = place->offsets[OF_C];
    if (!is_narrow(args, OF_C))
        ((PUMICE_IN_GLOBAL real *)args->data[OF_C])[at] = value;
    else
        ((PUMICE_IN_GLOBAL uint16_t *)args->data[OF_C])[at] =
            (uint16_t)(args->types[OF_C] == PUMICE_F16
                           ? pumice_pack_pair(PUMICE_F16, (float)value, 0)
                           : pumice_pack_pair(PUMICE_BF16, (float)value, 0));
}

/* For results of one term each. */
PUMICE_KERNEL(elementwise, sweep_args, args)
{
    if (pumice_block() >= args->blocks)
        return;
    struct place places[SWEEP_UNROLL];
    FOR_EACH_PLACE(i, SWEEP_UNROLL)
    {
        uint32_t number =
            (uint32_t)((pumice_block() * SWEEP_UNROLL + i) * SWEEP_THREADS + pumice_thread());
        places[i] = (struct place){number, number < args->results.count};
    }
    locate(args, args->results, places, SWEEP_UNROLL);
    pdl_wait();
    real products[SWEEP_UNROLL];
    multiply(args, places, products);
    pdl_launch_dependents();
    FOR_EACH_PLACE(i, SWEEP_UNROLL)
    finish(args, &places[i], products[i]);
}

/* A result's terms are dealt to its parts, a thread each. Those are then added in pairs. */
PUMICE_KERNEL(reduce, sweep_args, args)
{
    if (pumice_block() >= (int64_t)args->blocks * args->splits)
        return;
    uint32_t bits = args->part_bits, parts = 1U << bits, across = SWEEP_THREADS >> bits;
    uint32_t thread = (uint32_t)pumice_thread(), block = (uint32_t)pumice_block(),
             split = block / args->blocks;
    uint32_t part = args->along_terms ? thread & (parts - 1) : thread * parts / SWEEP_THREADS;
    uint32_t number = (block - split * args->blocks) * across +
                      (args->along_terms ? thread >> bits : thread & (across - 1));
    struct place result = {
        number, number < args->results.count, {[OF_C] = (int64_t)split * args->results.count}};
    locate(args, args->results, &result, 1);
    uint32_t first = split * args->split_terms, left = args->terms.count - first;
    uint32_t end =
        result.exists ? first + (left < args->split_terms ? left : args->split_terms) : 0;

    pdl_wait();
    real sum = 0;
    PUMICE_NO_UNROLL
    for (uint32_t term = first + part; term < end; term += SWEEP_UNROLL * parts) {
        struct place places[SWEEP_UNROLL];
        FOR_EACH_PLACE(i, SWEEP_UNROLL)
        {
            uint32_t own = term + (uint32_t)i * parts;
            places[i] =
                (struct place){own, own < end, {result.offsets[OF_A], result.offsets[OF_B]}};
        }
        locate(args, args->terms, places, SWEEP_UNROLL);
        real products[SWEEP_UNROLL];
        multiply(args, places, products);
        sum += (products[0] + products[1]) + (products[2] + products[3]);
    }
    pdl_launch_dependents();
    sum = add_parts(sum, (int)part, (int)parts, args->along_terms ? 1 : (int)across);
    if (part == 0)
        finish(args, &result, sum);
}
