/* Training embedding tables: the backward pass of pumice_embed, and optimizers. */
#ifndef PUMICE_TRAIN_H
#define PUMICE_TRAIN_H

#include "pumice/embed.h"

/* Rows of the tables' gradient. The arrays and the count are in memory that kernels can use. */
typedef struct pumice_sparse_gradient {
    size_t size;
    int64_t capacity; /* entries; a batch adds at most one for each index */
    int64_t *count;   /* entries in use; zero it to start */
    int32_t *tables;  /* each entry's table, the first if features share it; may be NULL with one */
    int64_t *rows;
    float *values;  /* entry i has as many as its table has columns, from values[i * stride] */
    int64_t stride; /* 0: the columns of the widest table */
} pumice_sparse_gradient;

/* Two of `gradient`, `sparse` and `optimizer` say what is done:
 *
 *     gradient, optimizer   updates the tables
 *     gradient, sparse      appends an entry for each row used, by table and then by row
 *     sparse, optimizer     updates the tables with the sum of the entries, and zeroes the count
 *
 * So gradients can be inspected, or accumulated over several batches. `gradient` may also come
 * alone, for the sake of `weight_gradients`. */
typedef struct pumice_backward_params {
    size_t size;
    /* The forward call, of at most 2,048 tables and 2^31 - 1 indices. Its output and workspace are
     * ignored. Without `gradient`, only its tables and kernel count. */
    const pumice_embed_params *forward;

    const void *gradient;      /* of the loss by the output, and shaped like it */
    int64_t gradient_stride;   /* elements from one row to the next; 0: no gaps */
    pumice_type gradient_type; /* f32, f16 or bf16; default: the output's */

    pumice_optimizer optimizer;
    float learning_rate;
    float epsilon; /* 0: 1e-8 */
    /* Unless NULL, replaces `learning_rate` with a value that the device reads in the queue's
     * order, so that it can change between a graph's replays. */
    const float *device_learning_rate;

    const pumice_sparse_gradient *sparse;
    float *weight_gradients; /* NULL, or a result for each index, from before the update */

    /* Device memory aligned to 256 bytes, of at least the plan's size. NULL: the queue's scratch.
     */
    void *workspace;
    uint64_t workspace_bytes;
} pumice_backward_params;

/* Enqueues the backward pass. The same input on the same device gives the same bits, wherever the
 * tables lie. Tables are not quantized, and either share `data` or do not overlap. With max pooling
 * a column's gradient goes to the first entry that holds its greatest value.
 *
 * A bad index or offset, or a sparse gradient without room, goes to the queue's error record. Then
 * no table, state or sparse gradient changes. After a bad index or offset, the weights' gradients
 * are zero. */
PUMICE_API pumice_status pumice_embed_backward(pumice_queue *queue,
                                               const pumice_backward_params *params);

/* As pumice_embed_plan and pumice_embed_prepare. */
PUMICE_API pumice_status pumice_embed_backward_plan(pumice_queue *queue,
                                                    const pumice_backward_params *params,
                                                    pumice_plan *plan);
PUMICE_API pumice_status pumice_embed_backward_prepare(pumice_queue *queue,
                                                       const pumice_backward_params *params);

#endif
