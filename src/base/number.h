/* Elements whose type is known only at run time. For reference loops and checks, not for speed. */
#pragma once

#include <stdbool.h>

#include "pumice/types.h"

/* "f16", "i64" and so on. */
const char *type_name(pumice_type type);

/* The type with that name, or PUMICE_DEFAULT_TYPE. */
pumice_type type_from_name(const char *name);

/* By pumice_quantization. NULL ends them. */
extern const char *const quantization_names[];

static inline bool is_half(pumice_type type)
{
    return type == PUMICE_F16 || type == PUMICE_BF16;
}

/* Whether fp32 holds every value of the type: f16, bf16 or f32. */
static inline bool is_float_or_half(pumice_type type)
{
    return is_half(type) || type == PUMICE_F32;
}

double element_get(const void *array, pumice_type type, int64_t i);

/* Stores `value`, rounded once, to nearest even. */
void element_set(void *array, pumice_type type, int64_t i, double value);
