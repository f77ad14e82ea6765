#include "backends/cpu/bytes.h"

#include <string.h>

#include "base/cpu_count.h"
#include "base/pool.h"
#include "base/util.h"

/* A task moves this much: long enough to pay for handing it out, short enough to share a 2 MiB
 * copy among 16 threads. */
#define PIECE ((uint64_t)(128 * KIB))

/* Pieces cut the rows as if they lay end to end. */
static void copy_piece(const void *context, int64_t piece, int thread_index)
{
    (void)thread_index;
    const struct copy *copy = context;
    uint64_t start = (uint64_t)piece * PIECE;
    uint64_t left = MIN(PIECE, copy->rows * copy->row_bytes - start);
    for (uint64_t row = start / copy->row_bytes, at = start % copy->row_bytes; left; row++) {
        uint64_t bytes = MIN(left, copy->row_bytes - at);
        memcpy((char *)copy->to + row * copy->to_pitch + at,
               (const char *)copy->from + row * copy->from_pitch + at, bytes);
        left -= bytes;
        at = 0;
    }
}

void host_copy(const struct copy *copy)
{
    int64_t pieces = divide_up((int64_t)(copy->rows * copy->row_bytes), (int64_t)PIECE);
    pool_run(MOST_THREADS, pieces, copy_piece, copy);
}
