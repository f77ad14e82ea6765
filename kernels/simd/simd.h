/* Vectors of floats for the CPU's kernels, in the widest extension that the compiler's flags allow.
 *
 * Each extension's header supplies VECTOR_BYTES, VECTOR_REGISTERS, CONVERTS_IN_VECTORS (0 if narrow
 * types are widened a lane at a time), the type `floats`, and:
 *
 *     floats load_floats(const void *from, pumice_type type)     widens LANES values
 *     void   store_floats(void *to, pumice_type type, floats)    rounds to nearest even
 *     floats load_codes(const void *from, int bits)              LANES numbers of 8 or 4 bits
 *     floats square_roots(floats values)
 *     floats load_bytes(const void *from, int count)             fewer than VECTOR_BYTES, and zeros
 *     four_floats load_two_halves(const void *from)              widens two f16, and zeros
 *     floats greater_of(floats a, floats b)                      a > b ? a : b
 *     FOR_THIS_ISA(name)                                         name_generic, _avx2 or _avx512
 *
 * No pointer needs more than its element's alignment. An extension with non-temporal stores, which
 * write a whole cache line without reading it first, also defines CAN_STREAM and:
 *
 *     void   stream_floats(void *to, pumice_type type, floats)   `to` is aligned to what is stored
 *     void   end_streams(void)                                   orders them before later stores */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "kernels/float_types.h"

#if defined(SIMD_COMPACT)
#define SIMD_INLINE static __attribute__((noinline, unused))
#define SIMD_UNROLL
#else
#define SIMD_INLINE static inline __attribute__((always_inline, unused))
#define SIMD_UNROLL _Pragma("GCC unroll 32")
#endif

#include "kernels/simd/bytes.h"

#if defined(PUMICE_ISA_AVX512)
#include "kernels/simd/avx512.h"
#elif defined(PUMICE_ISA_AVX2)
#include "kernels/simd/avx2.h"
#elif defined(__aarch64__)
#include "kernels/simd/neon.h"
#else
#include "kernels/simd/generic.h"
#endif

enum { LANES = VECTOR_BYTES / sizeof(float) };

#if !defined(CAN_STREAM)
#define CAN_STREAM 0
#define stream_floats store_floats
SIMD_INLINE void end_streams(void)
{
}
#endif

/* Copies fewer than VECTOR_BYTES bytes, an even number, without a call. */
SIMD_INLINE void copy_short(char *to, const char *from, int bytes)
{
    SIMD_UNROLL
    for (int piece = VECTOR_BYTES / 2; piece >= 2; piece /= 2)
        if (bytes & piece) {
            memcpy(to, from, (size_t)piece);
            to += piece;
            from += piece;
        }
}

/* The first `count` lanes only, fewer than LANES. Nothing past them is touched. */
SIMD_INLINE floats load_some(const void *from, pumice_type type, int count)
{
    floats padded = load_bytes(from, count * pumice_type_bytes(type));
    return load_floats(&padded, type);
}

SIMD_INLINE void store_some(void *to, pumice_type type, floats values, int count)
{
    floats padded = {0};
    store_floats(&padded, type, values);
    copy_short(to, (const char *)&padded, count * pumice_type_bytes(type));
}
