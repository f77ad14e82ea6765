#include "base/number.h"

#include <math.h>
#include <string.h>

#include "base/util.h"

static const char *const names[] = {
    [PUMICE_F32] = "f32", [PUMICE_F16] = "f16", [PUMICE_BF16] = "bf16", [PUMICE_F64] = "f64",
    [PUMICE_I32] = "i32", [PUMICE_I64] = "i64", [PUMICE_U8] = "u8",
};

const char *const quantization_names[] = {"none",     "int8_fused", "int4_fused",
                                          "int8_tbe", "int4_tbe",   NULL};

const char *type_name(pumice_type type)
{
    if (type == PUMICE_DEFAULT_TYPE)
        return "unset";
    return pumice_type_bytes(type) ? names[type] : "unknown";
}

pumice_type type_from_name(const char *name)
{
    for (int type = 1; type < COUNT_OF(names); type++)
        if (strcmp(name, names[type]) == 0)
            return (pumice_type)type;
    return PUMICE_DEFAULT_TYPE;
}

double element_get(const void *array, pumice_type type, int64_t i)
{
    switch (type) {
    case PUMICE_F16:  return pumice_f16_to_float(((const uint16_t *)array)[i]);
    case PUMICE_BF16: return pumice_bf16_to_float(((const uint16_t *)array)[i]);
    case PUMICE_F32:  return ((const float *)array)[i];
    case PUMICE_U8:   return ((const uint8_t *)array)[i];
    case PUMICE_I32:  return ((const int32_t *)array)[i];
    case PUMICE_I64:  return (double)((const int64_t *)array)[i];
    default:          return ((const double *)array)[i];
    }
}

/* Rounds an inexact value to its odd neighbour. Rounding that to a half then gives what rounding
 * the double would have, where going by the nearest float could create a false tie. */
static float round_to_odd(double value)
{
    float nearest = (float)value;
    if (nearest == value || !isfinite(nearest) || pumice_float_bits(nearest) & 1)
        return nearest;
    return nextafterf(nearest, value > nearest ? INFINITY : -INFINITY);
}

void element_set(void *array, pumice_type type, int64_t i, double value)
{
    switch (type) {
    case PUMICE_F16:  ((uint16_t *)array)[i] = pumice_f16_from_float(round_to_odd(value)); break;
    case PUMICE_BF16: ((uint16_t *)array)[i] = pumice_bf16_from_float(round_to_odd(value)); break;
    case PUMICE_F32:  ((float *)array)[i] = (float)value; break;
    case PUMICE_U8:   ((uint8_t *)array)[i] = (uint8_t)value; break;
    case PUMICE_I32:  ((int32_t *)array)[i] = (int32_t)value; break;
    case PUMICE_I64:  ((int64_t *)array)[i] = (int64_t)value; break;
    default:          ((double *)array)[i] = value; break;
    }
}
