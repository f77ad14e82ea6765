/* Loading fewer bytes than a register holds. They go straight to the register: a wide load of
 * narrow stores would have to wait until those had reached the cache. */
#pragma once

typedef uint64_t two_words __attribute__((vector_size(16)));
typedef float four_floats __attribute__((vector_size(16)));

/* A constant number of bytes, up to 8, and zeros after them. */
SIMD_INLINE two_words load_word(const void *from, size_t count)
{
    uint64_t word = 0;
    memcpy(&word, from, count);
    return (two_words){word};
}

/* From `piece` to twice as many bytes, by two loads that overlap. */
SIMD_INLINE uint64_t load_overlapped(const char *from, int count, int piece)
{
    uint64_t last = load_word(from + count - piece, (size_t)piece)[0];
    return load_word(from, (size_t)piece)[0] | last << 8 * (count - piece);
}

/* Fewer than 16 bytes, and zeros after them. Nothing past them is touched. */
SIMD_INLINE two_words load_few_bytes(const char *from, int count)
{
    if (count > 8)
        return (two_words){load_word(from, 8)[0],
                           load_word(from + count - 8, 8)[0] >> 8 * (16 - count)};
    if (count >= 4)
        return (two_words){load_overlapped(from, count, 4)};
    if (count >= 2)
        return (two_words){load_overlapped(from, count, 2)};
    return count ? load_word(from, 1) : (two_words){0};
}
