/* Moving and converting 1, 2, 4 or 8 values of global memory at a time.
 *
 * Moved one at a time, halves reach half a GPU's bandwidth, and a quarter of the link's when they
 * lie on the host. These calls move them as one 32-, 64- or 128-bit access. `type` is f16, bf16 or
 * f32; give it, and every count, as a constant.
 *
 * The plain calls need an address that is a multiple of the access. Those ending in `_any` need
 * only the element's alignment, and use the widest accesses that the real address allows. */
#ifndef PUMICE_KERNEL_VECTOR_H
#define PUMICE_KERNEL_VECTOR_H

/* clang's vectors, which take arithmetic, and indices as arrays do. */
typedef uint32_t pumice_u32x2 __attribute__((ext_vector_type(2)));
typedef uint32_t pumice_u32x4 __attribute__((ext_vector_type(4)));
typedef float pumice_f32x2 __attribute__((ext_vector_type(2)));
typedef float pumice_f32x4 __attribute__((ext_vector_type(4)));
typedef float pumice_f32x8 __attribute__((ext_vector_type(8)));
typedef _Float16 pumice_f16x2 __attribute__((ext_vector_type(2)));

/* ---- Bits ---- */

/* One load of 1, 2, 4, 8 or 16 bytes, into the low end of the result. The rest is zero. */
PUMICE_INLINE pumice_u32x4 pumice_load_bits(const void *from, int bytes)
{
    const PUMICE_IN_GLOBAL void *global = (const PUMICE_IN_GLOBAL void *)from;
    pumice_u32x4 bits = 0;
    switch (bytes) {
    case 1:  bits.x = *(const PUMICE_IN_GLOBAL uint8_t *)global; break;
    case 2:  bits.x = *(const PUMICE_IN_GLOBAL uint16_t *)global; break;
    case 4:  bits.x = *(const PUMICE_IN_GLOBAL uint32_t *)global; break;
    case 8:  bits.xy = *(const PUMICE_IN_GLOBAL pumice_u32x2 *)global; break;
    default: bits = *(const PUMICE_IN_GLOBAL pumice_u32x4 *)global; break;
    }
    return bits;
}

/* One store of the low 1, 2, 4, 8 or 16 bytes. */
PUMICE_INLINE void pumice_store_bits(void *to, int bytes, pumice_u32x4 bits)
{
    PUMICE_IN_GLOBAL void *global = (PUMICE_IN_GLOBAL void *)to;
    switch (bytes) {
    case 1:  *(PUMICE_IN_GLOBAL uint8_t *)global = (uint8_t)bits.x; break;
    case 2:  *(PUMICE_IN_GLOBAL uint16_t *)global = (uint16_t)bits.x; break;
    case 4:  *(PUMICE_IN_GLOBAL uint32_t *)global = bits.x; break;
    case 8:  *(PUMICE_IN_GLOBAL pumice_u32x2 *)global = bits.xy; break;
    default: *(PUMICE_IN_GLOBAL pumice_u32x4 *)global = bits; break;
    }
}

/* Returns `address`, as a value that the compiler cannot relate to any other. Without it the
 * accesses on the branches of an `_any` call are merged, into the narrowest of them. */
PUMICE_INLINE char *pumice_opaque(const void *address)
{
    char *copy = (char *)address;
#if defined(__NVPTX__)
    __asm__("" : "+l"(copy));
#elif defined(__AMDGCN__)
    __asm__("" : "+v"(copy));
#endif
    return copy;
}

/* `bytes` in all, as loads of `piece` bytes. */
PUMICE_INLINE pumice_u32x4 pumice_load_pieces(const void *from, int bytes, int piece)
{
    const char *start = pumice_opaque(from);
    pumice_u32x4 bits = 0;
    PUMICE_UNROLL
    for (int at = 0; at < bytes; at += piece) {
        pumice_u32x4 part = pumice_load_bits(start + at, piece);
        bits[at / 4] |= part.x << at % 4 * 8;
        if (piece == 8)
            bits[at / 4 + 1] = part.y;
    }
    return bits;
}

PUMICE_INLINE void pumice_store_pieces(void *to, int bytes, int piece, pumice_u32x4 bits)
{
    char *start = pumice_opaque(to);
    PUMICE_UNROLL
    for (int at = 0; at < bytes; at += piece) {
        pumice_u32x4 part = {bits[at / 4] >> at % 4 * 8, piece == 8 ? bits[at / 4 + 1] : 0, 0, 0};
        pumice_store_bits(start + at, piece, part);
    }
}

/* Up to 16 bytes from an address that is a multiple of `element`, which is 1, 2, 4 or 8. */
PUMICE_INLINE pumice_u32x4 pumice_load_bits_any(const void *from, int bytes, int element)
{
    uintptr_t address = (uintptr_t)from;
    if (bytes <= element || address % bytes == 0)
        return pumice_load_bits(from, bytes);
    if (bytes > 8 && (element == 8 || address % 8 == 0))
        return pumice_load_pieces(from, bytes, 8);
    if (bytes > 4 && (element == 4 || address % 4 == 0))
        return pumice_load_pieces(from, bytes, 4);
    if (bytes > 2 && (element == 2 || address % 2 == 0))
        return pumice_load_pieces(from, bytes, 2);
    return pumice_load_pieces(from, bytes, 1);
}

PUMICE_INLINE void pumice_store_bits_any(void *to, int bytes, int element, pumice_u32x4 bits)
{
    uintptr_t address = (uintptr_t)to;
    if (bytes <= element || address % bytes == 0)
        pumice_store_bits(to, bytes, bits);
    else if (bytes > 8 && (element == 8 || address % 8 == 0))
        pumice_store_pieces(to, bytes, 8, bits);
    else if (bytes > 4 && (element == 4 || address % 4 == 0))
        pumice_store_pieces(to, bytes, 4, bits);
    else if (bytes > 2 && (element == 2 || address % 2 == 0))
        pumice_store_pieces(to, bytes, 2, bits);
    else
        pumice_store_pieces(to, bytes, 1, bits);
}

/* ---- Conversions ---- */

/* The two f16 or bf16 values in a word. */
PUMICE_INLINE pumice_f32x2 pumice_unpack_pair(pumice_type type, uint32_t word)
{
    if (type == PUMICE_BF16)
        return __builtin_bit_cast(pumice_f32x2, ((pumice_u32x2){word << 16, word & 0xffff0000}));
#if defined(__NVPTX__) || defined(__AMDGCN__)
    return __builtin_convertvector(__builtin_bit_cast(pumice_f16x2, word), pumice_f32x2);
#else
    return (pumice_f32x2){pumice_f16_to_float((uint16_t)word), pumice_f16_to_float(word >> 16)};
#endif
}

/* Two values as f16 or bf16, rounded to nearest even. */
PUMICE_INLINE uint32_t pumice_pack_pair(pumice_type type, float low, float high)
{
#if defined(__NVPTX__) && PUMICE_TARGET_SM >= 80
    if (type == PUMICE_BF16) {
        uint32_t word;
        __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
        return word;
    }
#endif
    if (type == PUMICE_BF16)
        return pumice_bf16_from_float(low) | (uint32_t)pumice_bf16_from_float(high) << 16;
#if defined(__NVPTX__) || defined(__AMDGCN__)
    return __builtin_bit_cast(uint32_t,
                              __builtin_convertvector(((pumice_f32x2){low, high}), pumice_f16x2));
#else
    return pumice_f16_from_float(low) | (uint32_t)pumice_f16_from_float(high) << 16;
#endif
}

PUMICE_INLINE pumice_f32x8 pumice_join(pumice_f32x4 low, pumice_f32x4 high)
{
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
}

/* The 8 halves or 4 floats in 128 bits. */
PUMICE_INLINE pumice_f32x8 pumice_unpack(pumice_type type, pumice_u32x4 bits)
{
    if (type == PUMICE_F32)
        return pumice_join(__builtin_bit_cast(pumice_f32x4, bits), 0);
    pumice_f32x8 values = 0;
    values.s01 = pumice_unpack_pair(type, bits.x);
    values.s23 = pumice_unpack_pair(type, bits.y);
    values.s45 = pumice_unpack_pair(type, bits.z);
    values.s67 = pumice_unpack_pair(type, bits.w);
    return values;
}

PUMICE_INLINE pumice_u32x4 pumice_pack(pumice_type type, pumice_f32x8 v)
{
    if (type == PUMICE_F32)
        return __builtin_bit_cast(pumice_u32x4, (pumice_f32x4)v.lo);
    return (pumice_u32x4){pumice_pack_pair(type, v.s0, v.s1), pumice_pack_pair(type, v.s2, v.s3),
                          pumice_pack_pair(type, v.s4, v.s5), pumice_pack_pair(type, v.s6, v.s7)};
}

/* ---- Values ---- */

/* `count` values, from an address that is a multiple of `alignment`. 8 floats take two loads. */
PUMICE_INLINE pumice_f32x8 pumice_load_aligned(const void *from, pumice_type type, int count,
                                               int alignment)
{
    int bytes = count * pumice_type_bytes(type);
    if (bytes <= 16)
        return pumice_unpack(type, pumice_load_bits_any(from, bytes, alignment));
    pumice_u32x4 low = pumice_load_bits_any(from, 16, alignment);
    pumice_u32x4 high = pumice_load_bits_any((const char *)from + 16, 16, alignment);
    return pumice_join(pumice_unpack(type, low).lo, pumice_unpack(type, high).lo);
}

PUMICE_INLINE void pumice_store_aligned(void *to, pumice_type type, int count, int alignment,
                                        pumice_f32x8 values)
{
    int bytes = count * pumice_type_bytes(type);
    pumice_store_bits_any(to, bytes < 16 ? bytes : 16, alignment, pumice_pack(type, values));
    if (bytes > 16)
        pumice_store_bits_any((char *)to + 16, 16, alignment, pumice_pack(type, values.s45674567));
}

/* Loads `count` values of `type`, widened to floats, into the low end of the result. */
PUMICE_INLINE pumice_f32x8 pumice_load(const void *from, pumice_type type, int count)
{
    return pumice_load_aligned(from, type, count, 16);
}

/* Stores the first `count` values, rounded to the nearest of `type`. */
PUMICE_INLINE void pumice_store(void *to, pumice_type type, int count, pumice_f32x8 values)
{
    pumice_store_aligned(to, type, count, 16, values);
}

/* Copies halves without converting them, so that every bit survives. */
PUMICE_INLINE void pumice_copy_halves(void *to, const void *from, int count)
{
    pumice_store_bits(to, 2 * count, pumice_load_bits(from, 2 * count));
}

/* As pumice_load, from any address that is aligned to an element. */
PUMICE_INLINE pumice_f32x8 pumice_load_any(const void *from, pumice_type type, int count)
{
    return pumice_load_aligned(from, type, count, pumice_type_bytes(type));
}

/* As pumice_store, to any address that is aligned to an element. */
PUMICE_INLINE void pumice_store_any(void *to, pumice_type type, int count, pumice_f32x8 values)
{
    pumice_store_aligned(to, type, count, pumice_type_bytes(type), values);
}

/* As pumice_copy_halves, between any addresses that are aligned to a half. */
PUMICE_INLINE void pumice_copy_halves_any(void *to, const void *from, int count)
{
    pumice_store_bits_any(to, 2 * count, 2, pumice_load_bits_any(from, 2 * count, 2));
}

#endif
