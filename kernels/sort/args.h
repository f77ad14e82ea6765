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
    /* What a block sorts at once. A longer tile gives longer runs of stores, and takes more shared
     * memory: with 8 items a thread, two blocks fit in the 64 KiB of the smallest GPUs. */
    SORT_TILE = 8 * SORT_THREADS,
    MOST_SHARES = 1024, /* enough to fill a large GPU */
    GROUP_SHARES = 32,  /* so few that a block adds up their counts itself */
};

/* The items are cut into `shares` equal ranges, and a block or a CPU task goes through each. */
struct items {
    uint64_t *data;
    const uint32_t *count; /* in device memory; NULL: `capacity` */
    uint32_t *counts;      /* DIGITS for each share */
    uint64_t no_key;       /* above every key; it marks an item that stands for nothing */
    uint32_t capacity, shares;
    int32_t payload_bits;
};

struct share {
    uint32_t begin, end;
};

/* A GPU can sort segments of the items, each by itself. A segment with few keys takes few passes.
 */
struct sort_share {
    _Alignas(16) struct share items;
    struct share segment; /* the items of the segment that it is part of */
    struct share shares;  /* that segment's */
    uint64_t first_key, keys;
};

typedef struct {
    struct items items; /* `data` gets the result */
    uint64_t *spare;
    struct sort_share *shares; /* NULL: there is one segment, in the shares of `items` */
    uint32_t share_count;
    /* The sums of `counts` over groups of shares, for each pass. They start as zeros. */
    uint32_t *group_counts;
    uint32_t group_count_words;
    int32_t pass;
} sort_args;

/* Only a segment of more than GROUP_SHARES has groups, and then at most one for every half of that.
 */
SORT_INLINE uint32_t groups_before(uint32_t share)
{
    return share / (GROUP_SHARES / 2);
}

/* Items without a key sort as `keys`, after the rest of their segment. */
SORT_INLINE int bits_for(uint64_t keys)
{
    return 64 - __builtin_clzll(keys | 1);
}

SORT_INLINE int passes_for(uint64_t keys)
{
    return (bits_for(keys) + DIGIT_BITS - 1) / DIGIT_BITS;
}

/* Each pass moves a segment to the other buffer, so it starts in the one that makes it end in
 * `data`. The arithmetic is for the sake of old PTX: see item_count. */
SORT_INLINE uint64_t *input_of_pass(const sort_args *args, uint64_t keys, int pass)
{
    uintptr_t data = (uintptr_t)args->items.data, odd = (uintptr_t)(passes_for(keys) - pass) % 2;
    return (uint64_t *)(data + odd * ((uintptr_t)args->spare - data));
}

SORT_INLINE uint64_t make_item(const struct items *items, uint64_t key, uint32_t payload)
{
    return key << items->payload_bits | payload;
}

SORT_INLINE uint64_t key_of(const struct items *items, uint64_t item)
{
    return item >> items->payload_bits;
}

SORT_INLINE uint32_t payload_of(const struct items *items, uint64_t item)
{
    return (uint32_t)(item & ((UINT64_C(1) << items->payload_bits) - 1));
}

SORT_INLINE uint64_t key_at(const struct items *items, uint32_t at)
{
    return key_of(items, items->data[at]);
}

SORT_INLINE uint32_t payload_at(const struct items *items, uint32_t at)
{
    return payload_of(items, items->data[at]);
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
