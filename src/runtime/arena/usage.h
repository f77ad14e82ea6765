/* Usage statistics: for each name that an arena has been given, and for all together, the most
 * bytes that were live at once. */
#pragma once

#include "runtime/memory.h"

/* The bytes of one name in one class of memory. */
struct watermark {
    uint64_t plan; /* the plan that `live` and `plan_peak` are about */
    int64_t live, plan_peak, peak;
};

struct name_usage {
    const char *name;
    struct watermark by_class[MEMORY_CLASSES];
};

struct usage_stats {
    struct name_usage total;
    struct name_usage **names; /* in the order of their first use */
    int count, room;
    void *by_name; /* a tree, for tfind */
    uint64_t plan; /* the latest that was recorded */
};

/* Bytes that come to life before a step or, if negative, die before it. */
struct usage_change {
    int64_t step, bytes;
    struct name_usage *usage;
    pumice_memory_class memory_class;
};

/* The usage of that name, or NULL. */
struct name_usage *usage_find(const struct usage_stats *stats, const char *name);

pumice_status usage_find_or_add(struct usage_stats *stats, const char *name,
                                struct name_usage **usage);

/* Records a plan, given its changes in any order. It sorts them. */
void usage_record(struct usage_stats *stats, struct usage_change *changes, int count);

/* The most that was live in the latest plan, and in any. */
void usage_read(const struct usage_stats *stats, const struct watermark *mark, uint64_t *bytes,
                uint64_t *peak_bytes);

void usage_destroy(struct usage_stats *stats);
