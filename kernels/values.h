/* Stores aligned vectors of f32, f16 or bf16, where the type is known only at run time. `count` is
 * a constant, and `first` an element's place in the row. */
#pragma once

#include <pumice/kernel.h>

#include "kernels/float_types.h"

PUMICE_INLINE void store_values(char *row, pumice_type type, uint64_t first, int count,
                                pumice_f32x8 values)
{
    DISPATCH_FLOAT_TYPE(
        type, to,
        pumice_store(pumice_opaque(row + pumice_type_bytes(to) * first), to, count, values));
}
