/* A stable radix sort on any GPU, from the least significant digit. A pass over one digit takes
 * three launches, so that no block waits on another:
 *
 *     count_digits   a block makes the histogram of its share
 *     sum_counts     a block scans one digit's counts across the shares
 *     move_items     a block scatters its share, a tile at a time
 *
 * Where a step deals in digits, a thread takes each. The shared memory (LDS) of move_items is
 *
 *     wave_counts   [waves][DIGITS]   8 KiB    each wave's count of each digit, then its first
 * place distances     [DIGITS]          1 KiB    from an item's place in the tile to its place in
 * `to` sorted_tile   [TILE]            16 KiB   the tile in order, so that its stores coalesce */
#include <pumice/kernel.h>

#include "kernels/block.h"
#include "kernels/sort/args.h"

_Static_assert(PUMICE_BLOCK_THREADS == SORT_THREADS && SORT_THREADS == DIGITS, "a thread a digit");
_Static_assert(MOST_SHARES % SORT_THREADS == 0, "sum_counts gives each thread as many shares");

/* The items that a thread holds. A longer tile gives longer runs of stores, and takes more shared
 * memory: with 8, two blocks fit in the 64 KiB of the smallest GPUs. */
enum { MOST_ROUNDS = 8, TILE = MOST_ROUNDS * SORT_THREADS };

PUMICE_INLINE uint32_t digit_of(const sort_args *args, uint64_t item)
{
    return (uint32_t)(item >> args->shift) % DIGITS;
}

/* A digit has a count for each share, and after them their total. */
PUMICE_INLINE uint32_t *counts_of(const sort_args *args, int64_t digit)
{
    return args->items.counts + digit * (args->items.shares + 1);
}

PUMICE_KERNEL(count_digits, sort_args, args)
{
    PUMICE_SHARED uint32_t counts[DIGITS];
    struct share share = share_of(&args->items, (uint32_t)pumice_block());
    counts[pumice_thread()] = 0;
    pumice_barrier();
    for (uint32_t tile = share.begin + (uint32_t)pumice_thread(); tile < share.end; tile += TILE) {
        uint64_t items[MOST_ROUNDS];
        PUMICE_UNROLL
        for (uint32_t i = 0; i < MOST_ROUNDS; i++)
            items[i] =
                tile + i * SORT_THREADS < share.end ? args->items.data[tile + i * SORT_THREADS] : 0;
        PUMICE_UNROLL
        for (uint32_t i = 0; i < MOST_ROUNDS; i++)
            if (tile + i * SORT_THREADS < share.end)
                __atomic_fetch_add(&counts[digit_of(args, items[i])], 1, __ATOMIC_RELAXED);
    }
    pumice_barrier();
    counts_of(args, pumice_thread())[pumice_block()] = counts[pumice_thread()];
}

/* A block replaces each count of its digit by the sum of those before it. */
PUMICE_KERNEL(sum_counts, sort_args, args)
{
    enum { EACH = MOST_SHARES / SORT_THREADS };
    uint32_t *counts = counts_of(args, pumice_block()), first = (uint32_t)pumice_thread() * EACH;
    uint32_t mine[EACH], sum = 0;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < EACH; i++) {
        mine[i] = first + i < args->items.shares ? counts[first + i] : 0;
        sum += mine[i];
    }
    struct scan scan = block_scan(sum);
    PUMICE_UNROLL
    for (uint32_t i = 0; i < EACH; i++) {
        if (first + i < args->items.shares)
            counts[first + i] = scan.before;
        scan.before += mine[i];
    }
    if (pumice_thread() == 0)
        counts[args->items.shares] = scan.total;
}

/* Where the share's first item with this thread's digit goes. */
PUMICE_INLINE uint32_t first_place(const sort_args *args)
{
    const uint32_t *counts = counts_of(args, pumice_thread());
    uint32_t before = 0, total = 0;
    if (args->items.shares > FEW_SHARES) {
        before = counts[pumice_block()];
        total = counts[args->items.shares];
    } else {
        for (uint32_t share = 0; share < args->items.shares; share++) {
            before += share < pumice_block() ? counts[share] : 0;
            total += counts[share];
        }
    }
    return block_scan(total).before + before;
}

/* How many of the wave's items so far have this digit. One ballot for each bit finds the lanes that
 * share it, and the lowest of them keeps the wave's count. */
PUMICE_INLINE uint32_t rank_in_wave(uint32_t digit, PUMICE_IN_SHARED uint32_t *counts)
{
    uint64_t peers = UINT64_MAX >> (64 - pumice_wave_size());
    PUMICE_UNROLL
    for (int bit = 0; bit < DIGIT_BITS; bit++) {
        uint64_t ones = pumice_ballot(digit >> bit & 1);
        peers &= digit >> bit & 1 ? ones : ~ones;
    }
    uint32_t below = lanes_below_in(peers), earlier = 0;
    if (below == 0)
        earlier = __atomic_fetch_add(&counts[digit], __builtin_popcountll(peers), __ATOMIC_RELAXED);
    return pumice_shuffle(earlier, __builtin_ctzll(peers)) + below;
}

PUMICE_SHARED uint32_t wave_counts[MOST_WAVES][DIGITS];
PUMICE_SHARED uint32_t distances[DIGITS];
PUMICE_SHARED uint64_t sorted_tile[TILE];

/* Turns the waves' counts into their first places in the tile, and moves `*next` past the tile. */
PUMICE_INLINE void place_digits(uint32_t *next)
{
    int digit = pumice_thread();
    uint32_t total = 0;
    for (int wave = 0; wave < waves_in_block(); wave++)
        total += wave_counts[wave][digit];
    uint32_t place = block_scan(total).before;
    distances[digit] = *next - place;
    *next += total;
    for (int wave = 0; wave < waves_in_block(); wave++) {
        uint32_t count = wave_counts[wave][digit];
        wave_counts[wave][digit] = place;
        place += count;
    }
}

/* A tile is sorted in shared memory first, so that its stores come in runs. Each wave takes a
 * stretch of it, in rounds. A short tile is filled out with items that sort last. */
PUMICE_INLINE void move_tile(const sort_args *args, const uint64_t *from, uint32_t count,
                             uint32_t *next)
{
    int rounds = (int)((count + SORT_THREADS - 1) / SORT_THREADS), wave = pumice_wave();
    uint64_t items[MOST_ROUNDS];
    uint32_t ranks[MOST_ROUNDS];
    PUMICE_UNROLL
    for (int i = 0; i < MOST_ROUNDS; i++) {
        uint32_t at = (uint32_t)((wave * rounds + i) * pumice_wave_size() + pumice_lane());
        items[i] = i < rounds && at < count ? from[at] : UINT64_MAX;
    }
    for (int each = 0; each < waves_in_block(); each++)
        wave_counts[each][pumice_thread()] = 0;
    pumice_barrier();
    PUMICE_UNROLL
    for (int i = 0; i < MOST_ROUNDS; i++)
        ranks[i] = i < rounds ? rank_in_wave(digit_of(args, items[i]), wave_counts[wave]) : 0;
    pumice_barrier();
    place_digits(next);
    pumice_barrier();
    PUMICE_UNROLL
    for (int i = 0; i < MOST_ROUNDS; i++)
        if (i < rounds)
            sorted_tile[wave_counts[wave][digit_of(args, items[i])] + ranks[i]] = items[i];
    pumice_barrier();
    for (uint32_t at = (uint32_t)pumice_thread(); at < count; at += SORT_THREADS)
        args->to[at + distances[digit_of(args, sorted_tile[at])]] = sorted_tile[at];
}

PUMICE_KERNEL(move_items, sort_args, args)
{
    struct share share = share_of(&args->items, (uint32_t)pumice_block());
    if (share.begin == share.end)
        return;
    uint32_t next = first_place(args);
    for (uint32_t at = share.begin; at < share.end; at += TILE)
        move_tile(args, args->items.data + at, share.end - at < TILE ? share.end - at : TILE,
                  &next);
}

/* Leaves in `counts` the number of runs that start in each share. */
PUMICE_KERNEL(count_runs, sort_args, args)
{
    struct share share = share_of(&args->items, (uint32_t)pumice_block());
    uint32_t runs = 0;
    for (uint32_t at = share.begin + (uint32_t)pumice_thread(); at < share.end; at += SORT_THREADS)
        runs += starts_run(&args->items, at);
    runs = block_scan(runs).total;
    if (pumice_thread() == 0)
        args->items.counts[pumice_block()] = runs;
}
