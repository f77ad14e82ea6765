/* Quads of an operand whose loads have been started. Nothing waits for them until they are used, so
 * a thread can have many on their way. */
#pragma once

#include "kernels/gemm/tile.h"

/* The values stay in the registers that they are loaded into: `packed`, or else `apart`. */
struct pending_quad {
    uint32_t packed __attribute__((ext_vector_type(ELEMENT_BYTES)));
    element apart[4];
};

/* Four values, `step` apart, of which only the first `count` exist. The rest are zero. With
 * `whole`, a constant, they are an aligned quad, and all exist or none does. */
PUMICE_INLINE struct pending_quad start_quad(const element *first, int64_t step, int count,
                                             bool whole)
{
    struct pending_quad pending = {0};
    if (whole && count > 0) {
        quad values = *(const PUMICE_IN_GLOBAL quad *)first;
        __builtin_memcpy(&pending.packed, &values, sizeof values);
    }
    PUMICE_UNROLL
    for (int i = 0; i < 4; i++)
        if (!whole && i < count)
            pending.apart[i] = ((const PUMICE_IN_GLOBAL element *)first)[i * step];
    return pending;
}

PUMICE_INLINE real4 await_quad(struct pending_quad pending, bool whole)
{
    quad values = {pending.apart[0], pending.apart[1], pending.apart[2], pending.apart[3]};
    if (whole)
        __builtin_memcpy(&values, &pending.packed, sizeof values);
    return widen(values);
}
