/* Sorting 64-bit items by their keys, and finding the runs of equal keys.
 *
 *     an item:   | key | payload: `payload_bits` | */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SORT_INLINE static inline __attribute__((always_inline, unused))

enum {
    SORT_THREADS = 256,
    DIGIT_BITS = 8, /* so that a block has a thread for each value of a digit */
    DIGITS = 1 << DIGIT_BITS,
    MOST_SHARES = 1024, /* enough to fill a large GPU, and few enough for one block to scan */
    FEW_SHARES = 32,    /* so few that each block adds up their counts itself, to save a launch */
};

/* The items are cut into `shares` equal ranges, and a block or a CPU task goes through each. */
struct items {
    uint64_t *data;
    const uint32_t *count; /* in device memory; NULL: `capacity` */
    uint32_t *counts;      /* room for DIGITS x (shares + 1) */
    uint64_t no_key;       /* above every key; it marks an item that stands for nothing */
    uint32_t capacity, shares;
    int32_t payload_bits;
};

typedef struct {
    struct items items;
    uint64_t *to;
    int32_t shift; /* of this pass's digit */
} sort_args;

struct share {
    uint32_t begin, end;
};

SORT_INLINE uint64_t make_item(const struct items *items, uint64_t key, uint32_t payload)
{
    return key << items->payload_bits | payload;
}

SORT_INLINE uint64_t key_at(const struct items *items, uint32_t at)
{
    return items->data[at] >> items->payload_bits;
}

SORT_INLINE uint32_t payload_at(const struct items *items, uint32_t at)
{
    return (uint32_t)(items->data[at] & ((UINT64_C(1) << items->payload_bits) - 1));
}

/* Choosing between the two members would take an argument's address, which old PTX does in local
 * memory. */
SORT_INLINE uint32_t item_count(const struct items *items)
{
    uint32_t count = items->count ? *items->count : UINT32_MAX;
    return count < items->capacity ? count : items->capacity;
}

SORT_INLINE struct share share_of(const struct items *items, uint32_t number)
{
    uint32_t count = item_count(items), step = items->shares * SORT_THREADS;
    uint32_t length = (count + step - 1) / step * SORT_THREADS, begin = number * length;
    begin = begin < count ? begin : count;
    return (struct share){begin, count - begin < length ? count : begin + length};
}

/* These two are for sorted items. */

SORT_INLINE bool starts_run(const struct items *items, uint32_t at)
{
    uint64_t key = key_at(items, at);
    return key != items->no_key && (at == 0 || key != key_at(items, at - 1));
}

SORT_INLINE bool ends_run(const struct items *items, uint32_t at)
{
    uint64_t key = key_at(items, at);
    return key != items->no_key && (at + 1 == item_count(items) || key != key_at(items, at + 1));
}
