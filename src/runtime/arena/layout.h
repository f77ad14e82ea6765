/* Placing buffers in one block so that those which live together do not overlap. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct buffer {
    int64_t bytes;       /* a multiple of the alignment, above 0 */
    int32_t first, last; /* the steps in which it lives */
    bool pipelined;      /* of the pipeline, whose buffers come in order; `first` counts them */
    int32_t index;       /* of its reservation */
    int64_t offset;      /* the result */
};

/* Sets every offset, reordering the buffers, and gives the size of the block. `spare` has room for
 * as many buffers. */
int64_t layout_buffers(struct buffer *buffers, struct buffer *spare, int count);

void layout_sort_by_offset(struct buffer *buffers, int count);
