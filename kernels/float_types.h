/* Choosing among f32, f16 and bf16 at run time, on any processor. These are the types of tables,
 * outputs and conversions, and the host has refused any other before a kernel runs.
 *
 * No switch over them has a `default`, so a new element type fails to compile until it is either
 * handled or listed in OTHER_TYPES. */
#pragma once

#include "pumice/detail/type_table.h"

/* For `case OTHER_TYPES:`, which never runs. In code for a GPU it shares another type's arm, since
 * PTX keeps the test for an arm that is marked unreachable. */
/* clang-format off */
#define OTHER_TYPES PUMICE_F64: case NOT_PLAIN_FLOATS

/* Runs a statement in which `constant` names the value of `type`. The statement is compiled once
 * for each type, so the inline functions that it calls are specialised for that type. */
#define DISPATCH_FLOAT_TYPE(type, constant, ...)                                                \
    do {                                                                                        \
        switch (type) {                                                                         \
        case PUMICE_F16:  { const pumice_type constant = PUMICE_F16;  __VA_ARGS__; continue; }  \
        case PUMICE_BF16: { const pumice_type constant = PUMICE_BF16; __VA_ARGS__; continue; }  \
        case PUMICE_F32:                                                                        \
        case OTHER_TYPES: break;                                                                \
        }                                                                                       \
        const pumice_type constant = PUMICE_F32;                                                \
        __VA_ARGS__;                                                                            \
    } while (0)
/* clang-format on */

/* pumice_type_bytes, in one comparison. Where it gives 2, value_at and stochastic rounding go on to
 * tell only f16 from bf16. */
static inline __attribute__((always_inline)) int float_bytes(pumice_type type)
{
    switch (type) {
    case PUMICE_F32:  return 4;
    case PUMICE_F16:
    case PUMICE_BF16:
    case OTHER_TYPES: break;
    }
    return 2;
}

/* One element of a row, for loops that are not worth vectors. */
static inline __attribute__((always_inline)) float value_at(const void *row, pumice_type type,
                                                            int64_t column)
{
    if (float_bytes(type) == 4)
        return ((const float *)row)[column];
    uint16_t bits = ((const uint16_t *)row)[column];
    return type == PUMICE_F16 ? pumice_f16_to_float(bits) : pumice_bf16_to_float(bits);
}
