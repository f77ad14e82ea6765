#include "base/number.h"

#include <math.h>
#include <string.h>

const char *type_name(pumice_type type)
{
    return type_info(type).name;
}

pumice_type type_from_name(const char *name)
{
    FOR_EACH_TYPE (type)
        if (strcmp(name, type_name(type)) == 0)
            return type;
    return PUMICE_DEFAULT_TYPE;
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

static uint16_t f16_from_double(double value)
{
    return pumice_f16_from_float(round_to_odd(value));
}

static uint16_t bf16_from_double(double value)
{
    return pumice_bf16_from_float(round_to_odd(value));
}

static int8_t i8_from_double(double value)
{
    return (int8_t)fmax(fmin(rint(value), INT8_MAX), INT8_MIN);
}

#define FP8_CONVERSIONS(name, type)                              \
    static double name##_to_double(uint8_t bits)                 \
    {                                                            \
        return pumice_fp8_to_float(type, bits);                  \
    }                                                            \
    static uint8_t name##_from_double(double value)              \
    {                                                            \
        return pumice_fp8_from_float(type, round_to_odd(value)); \
    }

FP8_CONVERSIONS(e4m3, PUMICE_E4M3)
FP8_CONVERSIONS(e5m2, PUMICE_E5M2)
FP8_CONVERSIONS(e4m3fnuz, PUMICE_E4M3_FNUZ)
FP8_CONVERSIONS(e5m2fnuz, PUMICE_E5M2_FNUZ)

/* NOLINTBEGIN(bugprone-macro-parentheses): these take types' names and casts */
#define TYPE_GET_CASE(x, id, name, bits, digits, kind, accumulator, dtype, stored, dlpack, \
                      storage, to_double, from_double)                                     \
    case id: return to_double(((const storage *)array)[i]);
#define TYPE_SET_CASE(x, id, name, bits, digits, kind, accumulator, dtype, stored, dlpack, \
                      storage, to_double, from_double)                                     \
    case id: ((storage *)array)[i] = from_double(value); break;
/* NOLINTEND(bugprone-macro-parentheses) */

double element_get(const void *array, pumice_type type, int64_t i)
{
    switch (type) {
        TYPE_TABLE(TYPE_GET_CASE, )
    case PUMICE_DEFAULT_TYPE: break;
    }
    return NAN;
}

void element_set(void *array, pumice_type type, int64_t i, double value)
{
    switch (type) {
        TYPE_TABLE(TYPE_SET_CASE, )
    case PUMICE_DEFAULT_TYPE: break;
    }
}
