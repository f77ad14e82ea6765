/* Element types, and scalar conversions for the floats of 16 and 8 bits. Usable in kernels too. */
#ifndef PUMICE_TYPES_H
#define PUMICE_TYPES_H

#include <stddef.h>
#include <stdint.h>

typedef enum pumice_type {
    PUMICE_DEFAULT_TYPE = 0, /* each member that allows it says what it stands for */
    PUMICE_F32 = 1,
    PUMICE_F16 = 2, /* IEEE 754 binary16 */
    PUMICE_BF16 = 3,
    PUMICE_F64 = 4,
    PUMICE_I32 = 5,
    PUMICE_I64 = 6,
    PUMICE_U8 = 7, /* the bytes of quantized rows */
    PUMICE_I8 = 8,
    /* fp8, by its bits of exponent and of mantissa. The first two are the Open Compute Project's.
     * The FNUZ ones are the MI300's, and have no infinity, no negative zero, and one NaN. */
    PUMICE_E4M3 = 9,       /* up to 448, with no infinity */
    PUMICE_E5M2 = 10,      /* up to 57,344: the high byte of an f16 */
    PUMICE_E4M3_FNUZ = 11, /* up to 240 */
    PUMICE_E5M2_FNUZ = 12, /* up to 57,344 */
    /* Complex numbers: the real part, then the imaginary. They need only a part's alignment. */
    PUMICE_C32 = 13, /* two f32 */
    PUMICE_C64 = 14, /* two f64 */
} pumice_type;

/* FBGEMM's row-wise formats: a value is its code times the row's scale, plus the row's bias. Of two
 * 4-bit codes, the first has a byte's low bits. */
typedef enum pumice_quantization {
    PUMICE_NOT_QUANTIZED = 0,
    PUMICE_INT8_FUSED = 1, /* the codes, then the scale and the bias in f32 */
    PUMICE_INT4_FUSED = 2, /* the codes, then the scale and the bias in f16 */
    PUMICE_INT8_TBE = 3,   /* the scale and the bias in f16, then the codes */
    PUMICE_INT4_TBE = 4,   /* likewise */
} pumice_quantization;

/* The bytes in one element, or 0 if `type` names none. */
static inline int pumice_type_bytes(pumice_type type)
{
    switch (type) {
    case PUMICE_U8:
    case PUMICE_I8:
    case PUMICE_E4M3:
    case PUMICE_E5M2:
    case PUMICE_E4M3_FNUZ:
    case PUMICE_E5M2_FNUZ: return 1;
    case PUMICE_F16:
    case PUMICE_BF16:      return 2;
    case PUMICE_F32:
    case PUMICE_I32:       return 4;
    case PUMICE_F64:
    case PUMICE_I64:
    case PUMICE_C32:       return 8;
    case PUMICE_C64:       return 16;
    default:               return 0;
    }
}

static inline uint32_t pumice_float_bits(float value)
{
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float pumice_float_from_bits(uint32_t bits)
{
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float pumice_bf16_to_float(uint16_t bits)
{
    return pumice_float_from_bits((uint32_t)bits << 16);
}

/* Rounds to nearest, ties to even. A NaN stays a NaN. */
static inline uint16_t pumice_bf16_from_float(float value)
{
    uint32_t bits = pumice_float_bits(value);
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : rounded) >> 16);
}

static inline float pumice_f16_to_float(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, magnitude = bits & 0x7fff;
    if (magnitude < 0x400) /* subnormal: a count of 2^-24 */
        return pumice_float_from_bits(sign | pumice_float_bits((float)magnitude / 16777216.0F));
    uint32_t bias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    return pumice_float_from_bits(sign | ((magnitude << 13) + (bias << 23)));
}

/* Rounds to nearest, ties to even; from 65520 up that is infinity. A NaN stays a NaN. */
static inline uint16_t pumice_f16_from_float(float value)
{
    uint32_t bits = pumice_float_bits(value);
    uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
    if (magnitude > 0x7f800000)
        return (uint16_t)(sign | 0x7e00);
    if (magnitude >= 0x47800000)
        return (uint16_t)(sign | 0x7c00);
    if (magnitude < 0x38800000) { /* subnormal: floats near 0.5 are 2^-24 apart, so adding rounds */
        uint32_t sum = pumice_float_bits(pumice_float_from_bits(magnitude) + 0.5F);
        return (uint16_t)(sign | (sum - 0x3f000000));
    }
    uint32_t rebiased = magnitude - ((uint32_t)(127 - 15) << 23);
    return (uint16_t)(sign | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13);
}

/* `type` is one of the four fp8 formats. Every value is exact in f32, f16 and bf16. */
static inline float pumice_fp8_to_float(pumice_type type, uint8_t bits)
{
    uint32_t is_fnuz = type == PUMICE_E4M3_FNUZ || type == PUMICE_E5M2_FNUZ;
    uint32_t mantissa = type == PUMICE_E4M3 || type == PUMICE_E4M3_FNUZ ? 3 : 2;
    uint32_t bias = (64U >> mantissa) - 1 + is_fnuz;
    uint32_t sign = (uint32_t)(bits & 0x80) << 24, magnitude = bits & 0x7f;
    if (is_fnuz ? bits == 0x80 : magnitude > (type == PUMICE_E4M3 ? 0x7eU : 0x7cU))
        return pumice_float_from_bits(0x7fc00000);
    if (type == PUMICE_E5M2 && magnitude == 0x7c)
        return pumice_float_from_bits(sign | 0x7f800000);
    if (magnitude >> mantissa == 0) /* subnormal: a count of the least value */
        return (float)magnitude * pumice_float_from_bits(sign | (128 - bias - mantissa) << 23);
    return pumice_float_from_bits(sign | ((magnitude << (23 - mantissa)) + ((127 - bias) << 23)));
}

/* Rounds to nearest, ties to even. A finite value past the format's range becomes its largest. A
 * NaN stays a NaN, and an infinity becomes one in the formats that have none. */
static inline uint8_t pumice_fp8_from_float(pumice_type type, float value)
{
    uint32_t is_fnuz = type == PUMICE_E4M3_FNUZ || type == PUMICE_E5M2_FNUZ;
    uint32_t mantissa = type == PUMICE_E4M3 || type == PUMICE_E4M3_FNUZ ? 3 : 2,
             cut = 23 - mantissa;
    uint32_t bias = (64U >> mantissa) - 1 + is_fnuz;
    uint32_t largest = is_fnuz ? 0x7f : type == PUMICE_E4M3 ? 0x7e : 0x7b;
    uint32_t bits = pumice_float_bits(value), sign = bits >> 24 & 0x80, code = bits & 0x7fffffff;
    if (type == PUMICE_E5M2 && code == 0x7f800000)
        return (uint8_t)(sign | 0x7c);
    if (code >= 0x7f800000)
        return (uint8_t)(is_fnuz ? 0x80 : sign | 0x7f);
    if (code < (128 - bias) << 23) { /* subnormal: floats near `base` are the least value apart */
        uint32_t base = (128 - bias + cut) << 23;
        code =
            pumice_float_bits(pumice_float_from_bits(code) + pumice_float_from_bits(base)) - base;
    } else {
        code -= (127 - bias) << 23;
        code = (code + (1U << (cut - 1)) - 1 + (code >> cut & 1)) >> cut;
    }
    return (uint8_t)(is_fnuz && !code ? 0 : sign | (code < largest ? code : largest));
}

#endif
