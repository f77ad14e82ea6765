/* Converting between f32, f16 and bf16. */
#ifndef PUMICE_CONVERT_H
#define PUMICE_CONVERT_H

#include "pumice/queue.h"
#include "pumice/types.h"

typedef struct pumice_convert_params {
    size_t size;
    int64_t rows, columns;
    const void *from;
    void *to;
    int64_t from_stride, to_stride; /* elements from one row to the next; 0: `columns` */
    pumice_type from_type, to_type;
} pumice_convert_params;

/* Enqueues to[r][c] = from[r][c], rounded to nearest even. Pointers need only their element's
 * alignment: each access is as wide as its address allows. The two must not overlap. */
PUMICE_API pumice_status pumice_convert(pumice_queue *queue, const pumice_convert_params *params);

#endif
