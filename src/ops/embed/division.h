/* How a launch that pools is divided among blocks. The host knows only the bags' average length, so
 * these are guesses, tuned on an H100. No bit of the result depends on them. */
#pragma once

#include "kernels/embed/args.h"

/* What a launch's tables come to. A strip is what one group of lanes pools of one bag. */
struct pooling_work {
    int64_t tables, bags, most_bags;
    double strips;
    int64_t least_strips;     /* in a row */
    int64_t most_long_strips; /* likewise, as a long bag's rows are cut */
    int64_t direct_lanes;     /* that a row needs in direct.c, or 0 if that cannot serve */
};

struct division {
    int64_t tile_strips;    /* that a block pools */
    int64_t tile_positions; /* that it takes without pooling */
    struct long_bags long_bags;
    bool weighs_tables; /* see kernels/embed/shares.h */
    bool scans_last;    /* no bag is likely to be long */
    bool is_direct;     /* direct.c takes the place of the tiles */
};

/* `resident` is how many blocks the GPU runs at once. */
struct division divide_pooling(const struct bags *bags, const struct pooling_work *work,
                               int64_t resident);
