/* Reading a bag's entries on a GPU. */
#pragma once

#include <pumice/kernel.h>

#include "kernels/embed/bags.h"

struct entry {
    pumice_u32x2 index; /* as it was loaded, so that nothing waits for it yet */
    float weight;
};

PUMICE_INLINE uintptr_t address_of_index(const struct bags *bags, int64_t position)
{
    return (uintptr_t)bags->indices + ((uint64_t)position << (2 + bags->wide_indices));
}

PUMICE_INLINE struct entry read_entry(const struct bags *bags, int64_t position, bool present)
{
    struct entry entry = {0, 1};
    const PUMICE_IN_GLOBAL uint32_t *words =
        (const PUMICE_IN_GLOBAL uint32_t *)address_of_index(bags, position);
    if (present)
        entry.index.x = words[0];
    if (present && bags->wide_indices)
        entry.index.y = words[1];
    if (present && bags->weights)
        entry.weight = ((const PUMICE_IN_GLOBAL float *)bags->weights)[position];
    return entry;
}

PUMICE_INLINE int64_t index_of(const struct bags *bags, struct entry entry)
{
    return bags->wide_indices ? __builtin_bit_cast(int64_t, entry.index) : (int32_t)entry.index.x;
}
