/* The best layout is NP-hard to find in general. Two are tried, and the smaller is kept:
 *
 * - Largest first: each buffer takes the tightest gap among the placed buffers that it lives with.
 * - The same, after the pipeline's buffers have been put at alternate ends of a band as wide as
 *   their largest adjacent pair. No layout of a pipeline is smaller than that band. */
#include "runtime/arena/layout.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int by_size(const void *left, const void *right)
{
    const struct buffer *a = left, *b = right;
    if (a->bytes != b->bytes)
        return compare(b->bytes, a->bytes);
    return a->first != b->first ? compare(a->first, b->first) : compare(a->index, b->index);
}

static int by_offset(const void *left, const void *right)
{
    const struct buffer *a = left, *b = right;
    return compare(a->offset, b->offset);
}

void layout_sort_by_offset(struct buffer *buffers, int count)
{
    if (count)
        qsort(buffers, (size_t)count, sizeof *buffers, by_offset);
}

/* `placed` is in the order of offsets. */
static int64_t tightest_gap(const struct buffer *placed, int count, const struct buffer *buffer)
{
    int64_t end = 0, best = -1, best_gap = INT64_MAX;
    for (const struct buffer *other = placed; other < placed + count; other++) {
        if (other->first > buffer->last || other->last < buffer->first)
            continue;
        int64_t gap = other->offset - end;
        if (gap >= buffer->bytes && gap < best_gap) {
            best = end;
            best_gap = gap;
        }
        end = MAX(end, other->offset + other->bytes);
    }
    return best < 0 ? end : best;
}

/* Places the buffers after the first `fixed`, and gives the end of the highest. */
static int64_t place_largest_first(struct buffer *buffers, int fixed, int count)
{
    layout_sort_by_offset(buffers, fixed);
    qsort(buffers + fixed, (size_t)(count - fixed), sizeof *buffers, by_size);
    int64_t end = 0;
    for (int placed = fixed; placed < count; placed++) {
        struct buffer next = buffers[placed];
        next.offset = tightest_gap(buffers, placed, &next);
        int at = placed;
        while (at > 0 && buffers[at - 1].offset > next.offset)
            at--;
        memmove(&buffers[at + 1], &buffers[at], (size_t)(placed - at) * sizeof next);
        buffers[at] = next;
        end = MAX(end, next.offset + next.bytes);
    }
    return end;
}

/* Gives the width of the band. */
static int64_t place_pipeline(struct buffer *pipeline, int count)
{
    int64_t band = 0;
    for (int i = 0; i < count; i++) {
        bool adjacent = i > 0 && pipeline[i - 1].last == pipeline[i].first;
        band = MAX(band, pipeline[i].bytes + (adjacent ? pipeline[i - 1].bytes : 0));
    }
    for (int i = 0; i < count; i++)
        pipeline[i].offset = pipeline[i].first % 2 ? band - pipeline[i].bytes : 0;
    return band;
}

/* Copies the buffers with the pipeline's first, and counts those. */
static int pipeline_first(struct buffer *to, const struct buffer *from, int count)
{
    int pipelined = 0;
    for (int i = 0; i < count; i++)
        if (from[i].pipelined)
            to[pipelined++] = from[i];
    for (int i = 0, at = pipelined; i < count; i++)
        if (!from[i].pipelined)
            to[at++] = from[i];
    return pipelined;
}

int64_t layout_buffers(struct buffer *buffers, struct buffer *spare, int count)
{
    int pipelined = pipeline_first(spare, buffers, count);
    if (!pipelined)
        return place_largest_first(buffers, 0, count);
    int64_t band = place_pipeline(spare, pipelined);
    int64_t around = place_largest_first(spare, pipelined, count);
    int64_t plain = around > band ? place_largest_first(buffers, 0, count) : INT64_MAX;
    if (plain < around)
        return plain;
    memcpy(buffers, spare, (size_t)count * sizeof *buffers);
    return MAX(band, around);
}
