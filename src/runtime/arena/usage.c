#include "runtime/arena/usage.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/mutex.h"
#include "base/util.h"

enum { MOST_NAMES = 1 << 20 };

static int by_name(const void *left, const void *right)
{
    const struct name_usage *a = left, *b = right;
    return strcmp(a->name, b->name);
}

struct name_usage *usage_find(const struct usage_stats *stats, const char *name)
{
    struct name_usage **found = tfind(&(struct name_usage){name}, &stats->by_name, by_name);
    return found ? *found : NULL;
}

static pumice_status make_room(struct usage_stats *stats)
{
    if (stats->count < stats->room)
        return PUMICE_OK;
    if (stats->count == MOST_NAMES)
        return INVALID("an arena keeps the usage of at most %d names: reuse them", MOST_NAMES);
    int room = MAX(16, 2 * stats->room);
    struct name_usage **names = realloc(stats->names, (size_t)room * sizeof(struct name_usage *));
    if (!names)
        return OUT_OF_HOST_MEMORY();
    stats->names = names;
    stats->room = room;
    return PUMICE_OK;
}

static pumice_status add_name(struct usage_stats *stats, const char *name,
                              struct name_usage **usage)
{
    TRY(make_room(stats));
    size_t name_bytes = strlen(name) + 1;
    struct name_usage *added = calloc(1, sizeof *added + name_bytes);
    if (added)
        added->name = memcpy(added + 1, name, name_bytes);
    if (!added || !tsearch(added, &stats->by_name, by_name)) {
        free(added);
        return OUT_OF_HOST_MEMORY();
    }
    *usage = stats->names[stats->count++] = added;
    return PUMICE_OK;
}

pumice_status usage_find_or_add(struct usage_stats *stats, const char *name,
                                struct name_usage **usage)
{
    if ((*usage = usage_find(stats, name)))
        return PUMICE_OK;
    fork_block();
    pumice_status status = add_name(stats, name, usage);
    fork_unblock();
    return status;
}

/* Before a step, deaths come first. */
static int by_time(const void *left, const void *right)
{
    const struct usage_change *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static void apply(struct watermark *mark, uint64_t plan, int64_t bytes)
{
    if (mark->plan != plan)
        *mark = (struct watermark){.plan = plan, .peak = mark->peak};
    mark->live += bytes;
    mark->plan_peak = MAX(mark->plan_peak, mark->live);
    mark->peak = MAX(mark->peak, mark->live);
}

void usage_record(struct usage_stats *stats, struct usage_change *changes, int count)
{
    stats->plan++;
    if (!count)
        return;
    qsort(changes, (size_t)count, sizeof *changes, by_time);
    for (const struct usage_change *change = changes; change < changes + count; change++) {
        apply(&change->usage->by_class[change->memory_class], stats->plan, change->bytes);
        apply(&stats->total.by_class[change->memory_class], stats->plan, change->bytes);
    }
}

void usage_read(const struct usage_stats *stats, const struct watermark *mark, uint64_t *bytes,
                uint64_t *peak_bytes)
{
    *bytes = mark->plan == stats->plan ? (uint64_t)mark->plan_peak : 0;
    *peak_bytes = (uint64_t)mark->peak;
}

void usage_destroy(struct usage_stats *stats)
{
    tdestroy(stats->by_name, free);
    free(stats->names);
}
