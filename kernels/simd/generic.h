/* simd.h for any processor, in the compiler's own 128-bit vectors. */
#pragma once

#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 16
#define CONVERTS_IN_VECTORS 0
#define FOR_THIS_ISA(name) name##_generic

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));

SIMD_INLINE floats load_floats(const void *from, pumice_type type)
{
    floats values = {0};
    if (type == PUMICE_F32)
        memcpy(&values, from, sizeof values);
    else
        for (int i = 0; i < 4; i++)
            values[i] = value_at(from, type, i);
    return values;
}

SIMD_INLINE void store_floats(void *to, pumice_type type, floats values)
{
    uint16_t *halves = to;
    switch (type) {
    case PUMICE_F32: memcpy(to, &values, sizeof values); break;
    case PUMICE_F16:
        for (int i = 0; i < 4; i++)
            halves[i] = pumice_f16_from_float(values[i]);
        break;
    case PUMICE_BF16:
        for (int i = 0; i < 4; i++)
            halves[i] = pumice_bf16_from_float(values[i]);
        break;
    case OTHER_TYPES: __builtin_unreachable();
    }
}

SIMD_INLINE floats greater_of(floats a, floats b)
{
    for (int i = 0; i < 4; i++)
        b[i] = a[i] > b[i] ? a[i] : b[i];
    return b;
}

SIMD_INLINE floats load_codes(const void *from, int bits)
{
    const uint8_t *bytes = from;
    floats codes = {0};
    for (int i = 0; i < 4; i++)
        codes[i] = (float)(bits == 8 ? bytes[i] : bytes[i / 2] >> i % 2 * 4 & 15);
    return codes;
}

SIMD_INLINE floats square_roots(floats values)
{
    for (int i = 0; i < 4; i++)
        values[i] = __builtin_sqrtf(values[i]);
    return values;
}

SIMD_INLINE four_floats load_two_halves(const void *from)
{
    uint16_t halves[2];
    memcpy(halves, from, sizeof halves);
    return (four_floats){pumice_f16_to_float(halves[0]), pumice_f16_to_float(halves[1])};
}

SIMD_INLINE floats load_bytes(const void *from, int count)
{
    return (floats)load_few_bytes(from, count);
}
