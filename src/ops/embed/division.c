#include "ops/embed/division.h"

#include <math.h>

#include "base/util.h"

enum {
    GROUPS = POOL_THREADS / GROUP_LANES, /* in a block */
    SCANNED = SCANNED_PER_THREAD * POOL_THREADS,
    MOST_COPIES = 4,     /* of a scanner: a long bag of 128 columns has as many strips */
    MOST_CHUNK_BITS = 5, /* a wave's offsets are then one access */
};

static int64_t within(double value, int64_t least, int64_t most)
{
    return value < (double)least ? least : value < (double)most ? (int64_t)value : most;
}

/* A launch, as the GPU sees it. */
struct load {
    double length;      /* of the average bag */
    double strips_each; /* for each group that the GPU runs at once */
    int64_t resident;   /* blocks */
    bool is_even;       /* the bags divide the indices, so the tables are most likely alike */
    bool is_ragged;     /* the batch does not, as it would if each table's bags had one length */
};

/* Weighing costs each block a microsecond, and gains nothing where tiles are already the smallest.
 */
static bool is_worth_weighing(const struct pooling_work *work, struct load load)
{
    return work->tables > 2 && work->tables <= MOST_WEIGHED_TABLES && load.length > 1 &&
           load.strips_each >= 14 && !load.is_even;
}

/* A block balances its waves the better, the more strips each group gets. But unless tables are
 * weighed, one's bags may be ten times as long as the average, and its blocks must not outlast the
 * rest of the launch. Bags of one entry go eight to a round, and so want full tiles. */
static int64_t strips_of_tile(const struct pooling_work *work, struct load load, bool weighs)
{
    if (load.length <= 1)
        return GROUPS * within(load.strips_each, GROUP_LANES / 2, GROUP_LANES);
    if (load.is_even && load.strips_each > 1 &&
        load.strips_each <= 2) /* one turn, not one and a bit */
        return INT64_C(2) * GROUPS;
    if (load.is_even)
        return GROUPS * within(MIN(load.strips_each / 3.5, 96 / load.length), 1, GROUP_LANES);
    double blocks_in_turn = weighs ? 4 : 7, strips = load.strips_each / blocks_in_turn;
    if (load.is_ragged && work->tables > MOST_WEIGHED_TABLES && load.strips_each >= 1)
        strips = MAX(strips, load.strips_each < 8 ? 3 : 4); /* so many tables even out */
    return GROUPS * within(MIN(strips, 128 / load.length), 1, GROUP_LANES);
}

/* A block spends more on each row than a group does, and microseconds on each bag. So the longer
 * the launch, the longer the bags that it leaves to groups. It also leaves them bags of the usual
 * length, if there are enough to keep half of the groups busy. */
static int64_t least_long_length(struct load load)
{
    double least = 100 + 12 * sqrt(load.strips_each * load.length);
    return within(MAX(least, load.strips_each >= 0.5 ? 2 * load.length : 0), 1, INT32_MAX / 2);
}

static bool expects_long_bags(struct load load)
{
    return 2 * load.length >= (double)least_long_length(load);
}

static struct long_bags divide_long_bags(const struct bags *bags, const struct pooling_work *work,
                                         struct load load, int64_t least)
{
    int64_t all = work->tables * work->most_bags;
    int64_t longest = bags->offsets ? bags->index_count : bags->bag_length;
    bool one_hot = bags->index_count == bags->bag_count && bags->bag_count <= INT32_MAX;
    if (longest < least || one_hot || all > INT32_MAX)
        return (struct long_bags){UINT32_MAX};

    /* Each copy reads the offsets again, which must stay little beside the rows. */
    int64_t copies = within(load.length / 2, 1, MIN(work->most_long_strips, MOST_COPIES));
    int64_t blocks = load.resident * (expects_long_bags(load) ? 8 : 1);
    int64_t scanners = within(load.length * (double)work->bags / (double)least, 1,
                              MAX(1, MIN(blocks / copies, all)));
    /* An odd number, so that a sample's bags in different tables go to different scanners. */
    scanners = MAX(scanners, divide_up(all, SCANNED)) | 1;

    /* Chunks are as long as still gives every scanner one of each table. A scanner with many bags
     * takes at least four together, since their offsets come in one sector. */
    uint32_t chunk_bits = all > 64 * scanners ? 2 : 0;
    while (chunk_bits < MOST_CHUNK_BITS && scanners << (chunk_bits + 1) <= work->most_bags)
        chunk_bits++;
    return (struct long_bags){(uint32_t)least, (uint32_t)scanners, (uint32_t)copies, chunk_bits};
}

/* Tiles are better for bags of one, which share rounds there, and for longer bags that are too few
 * to fill the GPU, since a lane there loads twice the rows at once. */
static bool is_better_direct(const struct pooling_work *work, struct load load)
{
    return work->direct_lanes && load.length > 1 && !expects_long_bags(load) &&
           load.length <= 24 + 32 * load.strips_each;
}

/* Some ragged bags are likely to be long, and more of them count as such, since direct.c is slower
 * on any one bag. */
static struct division divide_directly(const struct bags *bags, const struct pooling_work *work,
                                       struct load load)
{
    int64_t least = least_long_length(load);
    if (load.is_ragged)
        least = MAX(least * 7 / 10, (int64_t)(2 * load.length));
    return (struct division){GROUPS, .long_bags = divide_long_bags(bags, work, load, least),
                             .scans_last = !load.is_ragged, .is_direct = true};
}

struct division divide_pooling(const struct bags *bags, const struct pooling_work *work,
                               int64_t resident)
{
    if (!bags->pooled) /* a round for each group */
        return (struct division){
            GROUPS, GROUP_LANES * MAX(1, GROUPS / work->least_strips), {UINT32_MAX}};
    struct load load = {(double)bags->index_count / (double)bags->bag_count,
                        work->strips / (double)(resident * GROUPS), resident,
                        bags->index_count % bags->bag_count == 0,
                        bags->index_count % work->most_bags != 0};
    if (is_better_direct(work, load))
        return divide_directly(bags, work, load);
    bool weighs = is_worth_weighing(work, load);
    return (struct division){
        strips_of_tile(work, load, weighs),
        .long_bags = divide_long_bags(bags, work, load, least_long_length(load)),
        .weighs_tables = weighs, .scans_last = load.is_even && !expects_long_bags(load)};
}
