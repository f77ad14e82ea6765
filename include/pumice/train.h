/* Training embedding tables: the backward pass of pumice_embed, and optimizers. */
#ifndef PUMICE_TRAIN_H
#define PUMICE_TRAIN_H

#include "pumice/embed.h"

/* A sparse gradient, which is a list of entries. Each names a table and a row, and holds a gradient
 * for that row. The arrays and the count are in memory that kernels can use. */
typedef struct pumice_sparse_gradient {
    size_t size;
    int64_t capacity; /* entries; a batch adds at most one for each index */
    int64_t *count;   /* entries in use; zero it to start */
    int32_t *tables;  /* each entry's table, the first if features share it; may be NULL with one */
    int64_t *rows;
    float *values;      /* entry i has as many as its table has columns, from values[i * stride] */
    int64_t stride;     /* 0: the columns of the widest table */
    double *values_f64; /* replaces `values` for f64 tables */
} pumice_sparse_gradient;

/* How `weight_decay`, d, acts on the rows that an update uses. It goes with every optimizer. */
typedef enum pumice_decay_mode {
    PUMICE_DECAY_DECOUPLED = 0, /* w -= rate d w, beside the optimizer's own step, as in AdamW */
    PUMICE_DECAY_L2 = 1,        /* g + d w stands for g, in the optimizer's state too */
} pumice_decay_mode;

/* Set two of `gradient`, `sparse`, `optimizer` and `coalesced` to say what the call does:
 *
 *     gradient, optimizer   updates the tables
 *     gradient, sparse      appends an entry for each row used, by table and then by row
 *     sparse, optimizer     updates the tables with the sum of the entries, and zeroes the count
 *     sparse, coalesced     appends that sum to `coalesced`, as above, and zeroes the count
 *
 * So gradients can be inspected, or accumulated over several batches. `gradient` may also be set
 * alone, to get only `weight_gradients`.
 *
 * f64 tables have no optimizer, no coalescing and no norm. Their sparse gradient gets an entry for
 * each index, in the order of the indices. One that is left out has row -1, and zeros. */
typedef struct pumice_backward_params {
    size_t size;
    /* The forward call, of at most 2,048 tables and 2^31 - 1 indices. Its output and workspace are
     * ignored. Without `gradient`, only its tables and its kernel are used. */
    const pumice_embed_params *forward;

    const void *gradient;      /* the output's gradient, shaped like the output */
    int64_t gradient_stride;   /* elements from one row to the next; 0: no gaps */
    pumice_type gradient_type; /* a float type; default: the output's */

    pumice_optimizer optimizer;
    float learning_rate;
    float epsilon; /* 0: 1e-8 */
    /* Unless NULL, replaces `learning_rate` with a value that the device reads in the queue's
     * order, so that it can change between a graph's replays. */
    const float *device_learning_rate;

    const pumice_sparse_gradient *sparse;
    float *weight_gradients; /* NULL, or a result for each index, from before the update */

    /* NULL, to use the queue's scratch, or device memory of at least the size that the plan gives,
     * aligned to 256 bytes. */
    void *workspace;
    uint64_t workspace_bytes;

    double beta1, beta2; /* Adam's, from 0 to below 1; if both are 0: 0.9 and 0.999 */
    float weight_decay;
    pumice_decay_mode decay_mode;
    /* Unless 0, each element of `gradient` is clamped to this magnitude as it is read, before
     * weights and sums, as FBGEMM's `gradient_clipping` does. */
    float max_gradient;

    /* For loss scaling, and for clipping by the norm. Each is NULL, or a value that the device
     * reads or writes in the queue's order. The first two need an optimizer. */
    const float *gradient_scale; /* multiplies each row's summed gradient */
    const float *skip_update; /* unless 0, no table or state changes; `sparse` is still emptied */
    /* Receives the 2-norm of all the entries in the list that the call appends to. That is the
     * gradient's norm only if the list was empty before, since a row may otherwise have two
     * entries. */
    float *norm;
    const pumice_sparse_gradient *coalesced; /* shares no memory with `sparse` */

    double *weight_gradients_f64; /* replaces `weight_gradients` for f64 tables */

    /* With `gradient` and `sparse` alone, this replaces all that `sparse` holds by an entry for
     * each index, in their order. Nothing is sorted, and the host knows the count, so
     * `sparse->count` may be NULL. An index that is in no bag gets zeros. After a bad index or
     * offset, every entry is row 0 and zeros. It takes one table and an f32 gradient, and no
     * padding, skipped indices or max pooling. */
    bool entry_per_index;
} pumice_backward_params;

/* Enqueues the backward pass. The same input on the same device gives the same bits, wherever the
 * tables lie. The tables must not be quantized, and any two must either have the same `data` or not
 * overlap. With max pooling a column's gradient goes to the first entry that holds its greatest
 * value.
 *
 * A bad index or offset, or a sparse gradient without room, goes to the queue's error record. Then
 * no table, state or sparse gradient changes. After a bad index or offset, the weights' gradients
 * are zero. An index that the forward call's policy skips is no error, and trains nothing. */
PUMICE_API pumice_status pumice_embed_backward(pumice_queue *queue,
                                               const pumice_backward_params *params);

/* As pumice_embed_plan and pumice_embed_prepare. */
PUMICE_API pumice_status pumice_embed_backward_plan(pumice_queue *queue,
                                                    const pumice_backward_params *params,
                                                    pumice_plan *plan);
PUMICE_API pumice_status pumice_embed_backward_prepare(pumice_queue *queue,
                                                       const pumice_backward_params *params);

#endif
