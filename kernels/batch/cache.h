/* A set-associative cache of rows, in device memory.
 *
 * A row can lie in any of the WAYS lines of one set, and evicts the least recently used. Time is
 * counted in calls. A line that several batches have used ages more slowly, so that rows which come
 * only once do not push it out.
 *
 * A call first stamps the lines that it finds, and only then claims others, so it never loses a
 * line that it needs. A row whose set has no other line stays out of the cache. */
#pragma once

#include "kernels/embed/bags.h"

enum { WAYS = 8 }; /* so that a set's tags and stamps are 64 bytes */

/* A line's stamp:   | the call that last needed it: 29 bits | uses, up to 3: 2 | dirty: 1 | */
enum { DIRTY = 1, ONE_USE = 2, USES = 3 * ONE_USE, TICK = 8 };

/* All zeros is empty. */
struct cache_set {
    _Alignas(64) uint32_t tags[WAYS]; /* the row, plus one */
    uint32_t stamps[WAYS];            /* when it was last needed, its USES, and DIRTY */
};

struct cache {
    struct cache_set *sets; /* NULL if there is no cache */
    char *lines;
    uint32_t set_count;
    int32_t row_bytes; /* a line is this, rounded up to 16 */
};

/* What the caches of one store have in common. */
struct cache_totals {
    uint64_t hits, misses, filled, written;
    uint32_t clock;
};

struct line {
    uint32_t set;
    int way; /* negative if there is no such line */
};

/* Copies an object that is aligned to 16 bytes, in accesses that wide. An assignment would move it
 * a member at a time. */
BAG_INLINE void copy_wide(void *to, const void *from, size_t bytes)
{
    typedef uint32_t quad __attribute__((vector_size(16), may_alias));
    for (size_t i = 0; i < bytes / sizeof(quad); i++)
        ((quad *)to)[i] = ((const quad *)from)[i];
}

BAG_INLINE int64_t line_pitch(int32_t row_bytes)
{
    return ((int64_t)row_bytes + 15) / 16 * 16;
}

BAG_INLINE char *line_address(const struct cache *cache, struct line line)
{
    return cache->lines + ((int64_t)line.set * WAYS + line.way) * line_pitch(cache->row_bytes);
}

BAG_INLINE uint32_t *line_stamp(const struct cache *cache, struct line line)
{
    return &cache->sets[line.set].stamps[line.way];
}

/* Multiples of the golden ratio spread any range of rows evenly, so a cache holds all of one that
 * is a little smaller than itself. */
BAG_INLINE uint32_t set_of_row(const struct cache *cache, int64_t row)
{
    uint32_t fraction = (uint32_t)((uint64_t)row * UINT64_C(0x9e3779b97f4a7c15) >> 32);
    return (uint32_t)((uint64_t)fraction * cache->set_count >> 32);
}

BAG_INLINE struct line find_line(const struct cache *cache, int64_t row)
{
    struct line line = {0, -1};
    if (!cache->sets)
        return line;
    line.set = set_of_row(cache, row);
    _Alignas(16) uint32_t tags[WAYS];
    copy_wide(tags, cache->sets[line.set].tags, sizeof tags);
    for (int way = 0; way < WAYS; way++)
        line.way = tags[way] == row + 1 ? way : line.way;
    return line;
}

BAG_INLINE uint32_t age_of(uint32_t stamp, uint32_t now)
{
    return now - stamp / TICK * TICK;
}

/* Threads that race here all store the same value. `use` is ONE_USE, or 0 for a prefetch. */
BAG_INLINE void touch_line(const struct cache *cache, struct line line, uint32_t now, uint32_t use)
{
    uint32_t *stamp = line_stamp(cache, line), old = *stamp;
    if (age_of(old, now))
        __atomic_store_n(stamp, now + old % TICK + ((old & USES) == USES ? 0 : use),
                         __ATOMIC_RELAXED);
}

/* The line with the greatest is evicted. One that is empty, or has been used only once, ages 64
 * times as fast as one that has been used three times. Between them lie a line with two uses, and
 * one with none, which was prefetched and is about to have one. */
BAG_INLINE uint64_t weighted_age(uint32_t stamp, uint32_t now)
{
    uint32_t uses = stamp & USES;
    return (uint64_t)age_of(stamp, now) * (uses == ONE_USE || !stamp ? 64 : uses == USES ? 1 : 4);
}

/* Takes the oldest line that this call does not need, leaving its tag and contents to the caller.
 */
BAG_INLINE struct line claim_line(const struct cache *cache, int64_t row, uint32_t now,
                                  uint32_t use, bool *dirty)
{
    struct line line = {set_of_row(cache, row)};
    uint32_t *stamps = cache->sets[line.set].stamps, oldest;
    do {
        line.way = -1;
        oldest = now;
        for (int way = 0; way < WAYS; way++) {
            uint32_t stamp = __atomic_load_n(&stamps[way], __ATOMIC_RELAXED);
            if (weighted_age(stamp, now) > weighted_age(oldest, now)) {
                line.way = way;
                oldest = stamp;
            }
        }
    } while (line.way >= 0 &&
             !__atomic_compare_exchange_n(&stamps[line.way], &oldest, now + use, false,
                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    *dirty = oldest & DIRTY;
    return line;
}
