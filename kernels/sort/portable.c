/* A stable radix sort on any GPU, from the least significant digit. A pass over one digit takes two
 * launches, so that no block waits on another:
 *
 *     count_digits   a block makes the histogram of its share
 *     move_items     it adds up those of the shares before it, and scatters its own by tiles
 *
 * Where each segment is about a tile, sort_segments does all the passes in one launch.
 *
 * Where a step deals in digits, a thread takes each. The shared memory (LDS) of a move is
 *
 *     wave_counts   [waves][DIGITS]    8 KiB   each wave's count of a digit, then its first place
 *     distances     [DIGITS]           1 KiB   from an item's place in the tile to its new place
 *     room          [SORT_TILE]       16 KiB   each wave's lanes that have a digit; then the tile
 *                                              in order, so that its stores coalesce */
#include <pumice/kernel.h>

#include "kernels/block.h"
#include "kernels/nvidia/pdl.h"
#include "kernels/sort/args.h"

_Static_assert(PUMICE_BLOCK_THREADS == SORT_THREADS && SORT_THREADS == DIGITS, "a thread a digit");

enum { MOST_ROUNDS = SORT_TILE / SORT_THREADS };

PUMICE_INLINE struct sort_share share_of_block(const sort_args *args)
{
    const struct items *items = &args->items;
    if (args->shares)
        return *(const PUMICE_IN_GLOBAL struct sort_share *)&args->shares[pumice_block()];
    return (struct sort_share){share_of(items, (uint32_t)pumice_block()),
                               {0, item_count(items)},
                               {0, items->shares},
                               .keys = items->no_key};
}

/* One pass over one segment. Its digits are all about as wide, since narrower ones give longer runs
 * of stores. */
struct pass {
    const PUMICE_IN_GLOBAL uint64_t *from;
    PUMICE_IN_GLOBAL uint64_t *to;
    uint64_t first_key, keys;
    int payload_bits, shift;
    uint32_t last_digit;
};

PUMICE_INLINE struct pass pass_over(const sort_args *args, const struct sort_share *share, int pass)
{
    int passes = passes_for(share->keys), width = (bits_for(share->keys) + passes - 1) / passes;
    return (struct pass){(const PUMICE_IN_GLOBAL uint64_t *)input_of_pass(args, share->keys, pass),
                         (PUMICE_IN_GLOBAL uint64_t *)input_of_pass(args, share->keys, pass + 1),
                         share->first_key,
                         share->keys,
                         args->items.payload_bits,
                         pass * width,
                         (1U << width) - 1};
}

PUMICE_INLINE uint32_t digit_of(const struct pass *pass, uint64_t item)
{
    uint64_t key = (item >> pass->payload_bits) - pass->first_key;
    return (uint32_t)((key < pass->keys ? key : pass->keys) >> pass->shift) & pass->last_digit;
}

/* ---- Counting ---- */

/* How many of the items have this thread's digit. */
PUMICE_INLINE uint32_t count_of_digit(const struct pass *pass, struct share range)
{
    PUMICE_SHARED uint32_t counts[DIGITS];
    counts[pumice_thread()] = 0;
    pumice_barrier();
    PUMICE_NO_UNROLL
    for (uint32_t tile = range.begin + (uint32_t)pumice_thread(); tile < range.end;
         tile += SORT_TILE) {
        uint64_t items[MOST_ROUNDS];
        PUMICE_UNROLL
        for (uint32_t i = 0; i < MOST_ROUNDS; i++)
            items[i] =
                pass->from[tile + i * SORT_THREADS < range.end ? tile + i * SORT_THREADS : tile];
        PUMICE_UNROLL
        for (uint32_t i = 0; i < MOST_ROUNDS; i++)
            if (tile + i * SORT_THREADS < range.end)
                __atomic_fetch_add(&counts[digit_of(pass, items[i])], 1, __ATOMIC_RELAXED);
    }
    pumice_barrier();
    return counts[pumice_thread()];
}

PUMICE_INLINE uint32_t *count_of_share(const sort_args *args, uint32_t share)
{
    return args->items.counts + (size_t)share * DIGITS + pumice_thread();
}

/* That of the segment's first group. */
PUMICE_INLINE uint32_t *count_of_groups(const sort_args *args, const struct sort_share *share)
{
    uint32_t before = (uint32_t)args->pass * groups_before(args->share_count) +
                      groups_before(share->shares.begin);
    return args->group_counts + (size_t)before * DIGITS + pumice_thread();
}

PUMICE_INLINE bool has_groups(const struct sort_share *share)
{
    return share->shares.end - share->shares.begin > GROUP_SHARES;
}

PUMICE_KERNEL(count_digits, sort_args, args)
{
    pdl_begin();
    struct sort_share share = share_of_block(args);
    if (share.shares.end - share.shares.begin < 2 || args->pass >= passes_for(share.keys))
        return;
    struct pass pass = pass_over(args, &share, args->pass);
    uint32_t count = count_of_digit(&pass, share.items), block = (uint32_t)pumice_block();
    *count_of_share(args, block) = count;
    size_t group = (block - share.shares.begin) / GROUP_SHARES;
    if (has_groups(&share) && count)
        __atomic_fetch_add(count_of_groups(args, &share) + group * DIGITS, count, __ATOMIC_RELAXED);
}

/* Sums the first `mine` of `all` counts, which are DIGITS apart, and all of them. */
PUMICE_INLINE struct scan sum_counts(const uint32_t *counts, uint32_t mine, uint32_t all)
{
    enum { AT_ONCE = 16 };
    struct scan sums = {0};
    PUMICE_NO_UNROLL
    for (uint32_t first = 0; first < all; first += AT_ONCE) {
        uint32_t loaded[AT_ONCE];
        PUMICE_UNROLL
        for (uint32_t i = 0; i < AT_ONCE; i++)
            loaded[i] = first + i < all ? counts[(size_t)(first + i) * DIGITS] : 0;
        PUMICE_UNROLL
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            sums.before += first + i < mine ? loaded[i] : 0;
            sums.total += loaded[i];
        }
    }
    return sums;
}

/* How many items of the segment have this thread's digit, in the shares before and in all. */
PUMICE_INLINE struct scan counts_in_segment(const sort_args *args, const struct sort_share *share)
{
    uint32_t block = (uint32_t)pumice_block(), mine = block - share->shares.begin;
    uint32_t all = share->shares.end - share->shares.begin, in_group = mine % GROUP_SHARES;
    struct scan sums = sum_counts(count_of_share(args, block - in_group), in_group,
                                  has_groups(share) ? in_group : all);
    if (!has_groups(share))
        return sums;
    struct scan groups =
        sum_counts(count_of_groups(args, share), mine / GROUP_SHARES, (all - 1) / GROUP_SHARES + 1);
    return (struct scan){groups.before + sums.before, groups.total};
}

/* ---- Moving ---- */

PUMICE_SHARED uint32_t wave_counts[MOST_WAVES][DIGITS];
PUMICE_SHARED uint32_t distances[DIGITS];
PUMICE_SHARED union {
    lane_bits lanes_with[MOST_WAVES][DIGITS];
    uint64_t sorted[SORT_TILE];
} room;

/* How many of the wave's items so far have this digit. The lanes that share it find one another by
 * setting their bits in its word, and the lowest of them keeps the wave's count. */
PUMICE_INLINE uint32_t rank_in_wave(uint32_t digit, int wave)
{
    __atomic_fetch_or(&room.lanes_with[wave][digit], (lane_bits)1 << pumice_lane(),
                      __ATOMIC_RELAXED);
    wave_barrier();
    lane_bits peers = room.lanes_with[wave][digit];
    uint32_t earlier = wave_counts[wave][digit], below = lanes_below_in(peers);
    wave_barrier();
    if (below == 0) {
        room.lanes_with[wave][digit] = 0;
        wave_counts[wave][digit] = earlier + count_lanes(peers);
    }
    wave_barrier();
    return earlier + below;
}

/* Turns the waves' counts into their first places in the tile, and moves `*next` past the tile. A
 * tile that is a whole segment finds its digits' places here, and `*next` is only where it begins.
 */
PUMICE_INLINE void place_digits(uint32_t *next, bool is_segment)
{
    int digit = pumice_thread();
    uint32_t total = 0;
    for (int wave = 0; wave < waves_in_block(); wave++)
        total += wave_counts[wave][digit];
    uint32_t place = block_scan(total).before;
    distances[digit] = is_segment ? *next : *next - place;
    *next += total;
    for (int wave = 0; wave < waves_in_block(); wave++) {
        uint32_t count = wave_counts[wave][digit];
        wave_counts[wave][digit] = place;
        place += count;
    }
}

/* A tile is sorted in shared memory first, so that its stores come in runs. Each wave takes a
 * stretch of it, in rounds. A short tile is filled out with items that sort last. */
PUMICE_INLINE void move_tile(const struct pass *pass, uint32_t first, uint32_t count,
                             uint32_t *next, bool is_segment)
{
    int rounds = (int)((count + SORT_THREADS - 1) / SORT_THREADS), wave = pumice_wave();
    uint32_t mine = (uint32_t)(wave * rounds * pumice_wave_size() + pumice_lane());
    uint64_t items[MOST_ROUNDS];
    uint32_t places[MOST_ROUNDS]; /* the digit, above the rank among the wave's items with it */
    PUMICE_UNROLL
    for (int i = 0; i < MOST_ROUNDS; i++) {
        uint32_t at = mine + (uint32_t)(i * pumice_wave_size());
        items[i] = i < rounds && at < count ? pass->from[first + at] : 0;
    }
    pumice_barrier(); /* the last tile has been stored */
    for (int each = 0; each < waves_in_block(); each++) {
        wave_counts[each][pumice_thread()] = 0;
        room.lanes_with[each][pumice_thread()] = 0;
    }
    pumice_barrier();
    PUMICE_UNROLL
    for (int i = 0; i < MOST_ROUNDS; i++) {
        bool present = mine + (uint32_t)(i * pumice_wave_size()) < count;
        uint32_t digit = present ? digit_of(pass, items[i]) : DIGITS - 1;
        places[i] = i < rounds ? digit << 16 | rank_in_wave(digit, wave) : 0;
    }
    pumice_barrier();
    place_digits(next, is_segment);
    pumice_barrier();
    PUMICE_UNROLL
    for (int i = 0; i < MOST_ROUNDS; i++)
        if (i < rounds)
            room.sorted[wave_counts[wave][places[i] >> 16] + (places[i] & 0xffff)] = items[i];
    pumice_barrier();
    _Pragma("unroll 4") for (uint32_t at = (uint32_t)pumice_thread(); at < count;
                             at += SORT_THREADS)
        pass->to[at + distances[digit_of(pass, room.sorted[at])]] = room.sorted[at];
}

/* Moves a range of a segment. A block that has all of the segment counts its digits itself. */
PUMICE_INLINE void move_range(const sort_args *args, const struct sort_share *share,
                              struct share range, int number, bool has_all)
{
    struct pass pass = pass_over(args, share, number);
    bool one_tile = has_all && range.end - range.begin <= SORT_TILE;
    uint32_t next = share->segment.begin;
    if (!one_tile) {
        struct scan counts = has_all ? (struct scan){0, count_of_digit(&pass, range)}
                                     : counts_in_segment(args, share);
        next += block_scan(counts.total).before + counts.before;
    }
    PUMICE_NO_UNROLL
    for (uint32_t at = range.begin; at < range.end; at += SORT_TILE)
        move_tile(&pass, at, range.end - at < SORT_TILE ? range.end - at : SORT_TILE, &next,
                  one_tile);
}

PUMICE_KERNEL(move_items, sort_args, args)
{
    pdl_begin();
    struct sort_share share = share_of_block(args);
    if (share.items.begin < share.items.end && args->pass < passes_for(share.keys))
        move_range(args, &share, share.items, args->pass,
                   share.shares.end - share.shares.begin == 1);
}

/* The block of each segment's first share sorts all of it. */
PUMICE_KERNEL(sort_segments, sort_args, args)
{
    pdl_begin();
    struct sort_share share = share_of_block(args);
    if (share.segment.begin == share.segment.end || pumice_block() != share.shares.begin)
        return;
    PUMICE_NO_UNROLL
    for (int pass = 0; pass < passes_for(share.keys); pass++) {
        move_range(args, &share, share.segment, pass, true);
        pumice_barrier();
    }
}

/* Leaves in `counts` the number of runs that start in each share. */
PUMICE_KERNEL(count_runs, sort_args, args)
{
    pdl_begin();
    struct share share = share_of(&args->items, (uint32_t)pumice_block());
    uint32_t runs = 0;
    for (uint32_t at = share.begin + (uint32_t)pumice_thread(); at < share.end; at += SORT_THREADS)
        runs += starts_run(&args->items, at);
    runs = block_scan(runs).total;
    if (pumice_thread() == 0)
        args->items.counts[pumice_block()] = runs;
}
