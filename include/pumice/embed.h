/* Embedding bags: gather rows of tables, and pool each bag's rows into one. */
#ifndef PUMICE_EMBED_H
#define PUMICE_EMBED_H

#include "pumice/plan.h"
#include "pumice/queue.h"
#include "pumice/types.h"

/* Sums are kept in fp32, in the order of the indices, and rounded once. An empty bag gives zeros
 * in every mode. */
typedef enum pumice_pooling {
    PUMICE_POOL_SUM = 0,
    PUMICE_POOL_MEAN = 1, /* the sum, divided by the number of rows in it */
    PUMICE_POOL_MAX = 2,  /* by column; as in PyTorch, only a greater value replaces the first */
    PUMICE_POOL_NONE = 3, /* one output row for each index; the tables must be equally wide */
} pumice_pooling;

/* The optimizers of pumice_embed_backward. Below, w is a row, and g is its gradient, which is
 * summed in fp32 over all the row's uses and applied once. Rows that are not used do not change,
 * nor does their state. All state starts as zeros.
 *
 * For Adagrad, m is the table's `optimizer_state`. Adam's m and v are its `exp_avg` and
 * `exp_avg_sq`, and t is its `step`, which every update of the table advances first:
 *
 *     m = beta1 m + (1 - beta1) g
 *     v = beta2 v + (1 - beta2) g^2
 *     w -= rate (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + epsilon)
 *
 * An f16 or bf16 table is rounded to nearest, unless it has a `random_state`. It is then rounded
 * stochastically, so that small updates add up. That state is one word in memory that kernels can
 * write. Start it at any seed, and each update advances it. */
typedef enum pumice_optimizer {
    PUMICE_NO_OPTIMIZER = 0,
    PUMICE_SGD = 1,     /* w -= rate g */
    PUMICE_ADAGRAD = 2, /* m += g^2; w -= rate g / (sqrt(m) + epsilon); rows x columns of m */
    PUMICE_ROWWISE_ADAGRAD = 3, /* likewise, with one m for each row, and the row's mean of g^2 */
    PUMICE_ADAM = 4,            /* rows x columns of m and of v */
    PUMICE_PARTIAL_ROWWISE_ADAM = 5, /* with one v for each row, and the row's mean of g^2 */
} pumice_optimizer;

/* What is done about an index that is neither a row of its table nor its padding index. */
typedef enum pumice_index_policy {
    PUMICE_RAISE_BAD_INDICES = 0, /* it goes to the queue's error record, and nothing is trained */
    PUMICE_SKIP_BAD_INDICES = 1,  /* it is counted, and left out as padding is */
} pumice_index_policy;

/* Rows of a host table that are kept in device memory. A store makes it: see pumice/store.h. */
typedef struct pumice_cache pumice_cache;

/* Describes a table. If several features read one table, each has its own pumice_table, with the
 * same `data`. */
typedef struct pumice_table {
    size_t size;
    void *data; /* in device, pinned or unified memory; only an optimizer writes to it */
    int64_t rows, columns;
    int64_t stride;   /* elements from one row to the next; 0: no gaps */
    pumice_type type; /* f32, f16, bf16 or f64; if quantized, u8, which is then the default */
    /* Entries equal to `padding_index`, which may lie outside the table, are left out. */
    bool has_padding;
    int64_t padding_index;
    pumice_quantization quantization; /* the format of its rows, if they are quantized */

    /* For pumice_embed_backward. */
    pumice_optimizer optimizer; /* the one that the state is for; if set, others are refused */
    float *optimizer_state;     /* Adagrad's sums of squares */
    uint64_t *random_state;     /* NULL, or the state for stochastic rounding */

    pumice_cache *cache; /* NULL, or the table's own; those of one call come from one store */

    /* Adam's state, in memory that kernels can use. */
    float *exp_avg, *exp_avg_sq;
    int64_t *step; /* one word, which no other table shares */
} pumice_table;

/* Settings for one entry of a call's `tables`, which replace the call's own. */
typedef struct pumice_feature {
    size_t size;
    int64_t batch;          /* its bags, which follow those of the feature before it */
    pumice_pooling pooling; /* sum, mean and max may mix; no pooling is for all or for none */

    /* Bag b is pooled to output[output_offset + b * output_stride], and its gradient is read from
     * the same place in the gradient. No two bags may overlap there, and gaps are not written.
     *
     * If one feature has a stride, all must, and the call's `output_stride` must be 0. If both
     * members are 0 in every feature, the bags lie side by side, in as many rows as the greatest
     * batch. */
    int64_t output_offset, output_stride;
} pumice_feature;

/* A lookup in many tables, laid out as in FBGEMM. One array holds all indices, table by table, and
 * bag b of table t is
 *
 *     indices[offsets[t * batch + b] .. offsets[t * batch + b + 1])
 *
 * Output row b holds that sample's bags side by side, in the order of the tables. */
typedef struct pumice_embed_params {
    size_t size;
    const pumice_table *tables; /* on the host; read before the call returns */
    int64_t table_count;
    int64_t batch; /* bags for each table */

    const void *indices; /* each counts from its own table's first row */
    int64_t index_count;
    /* table_count * batch + 1 entries. With one fewer, as PyTorch has it, the last bag runs to
     * `index_count`. With NULL, all bags have the same length. */
    const void *offsets;
    int64_t offset_count;
    pumice_type index_type;  /* i32 or i64 */
    pumice_type offset_type; /* i32 or i64; default: `index_type` */
    const float *weights;    /* NULL, or a factor for each index; for sum and mean */

    void *output;            /* `batch` rows; without pooling, `index_count` rows */
    int64_t output_stride;   /* elements from one row to the next; 0: no gaps */
    pumice_type output_type; /* a float type; default: the first table's, or f32 */
    pumice_pooling pooling;

    const char *kernel; /* NULL, or a name from pumice_embed_kernel, to force that kernel */

    /* NULL, to use the queue's scratch, or device memory of at least the size that the plan gives,
     * aligned to 256 bytes. */
    void *workspace;
    uint64_t workspace_bytes;

    /* NULL, or one for each table, on the host. They replace `batch` and `pooling`. Features with
     * max pooling ignore their `weights`. */
    const pumice_feature *features;

    pumice_index_policy index_policy; /* a bad offset is an error under either */
    /* NULL, or a count in device memory, to which pumice_embed adds the indices that it skips. The
     * backward pass skips the same ones, and does not count them again. */
    int64_t *skipped;

    /* f64 is for checking other results, and is not fast. If one table is f64 then all are, and so
     * are the sums, the output and its gradient. These weights then replace `weights`. */
    const double *weights_f64;

    /* pumice_embed reports a first offset other than 0, as PyTorch does. */
    bool offsets_start_at_zero;
    /* Without pooling, the rows of indices before the first offset and from the last are zeroed.
     * Otherwise they are not written. It costs a small launch. */
    bool zeroes_unused_rows;
} pumice_embed_params;

/* Enqueues the lookup. On a GPU, one launch serves up to 2,048 tables of a type, whatever their
 * widths. With more than 47, their descriptions must be on the device, where the first call or
 * pumice_embed_prepare puts them. A launch serves only 47 if the call is captured before that, or
 * if the features' batches differ. Tables of one width may take a second, for their long bags.
 *
 * Every index and offset is checked as it is used. A bad index adds nothing to its bag, and a bag
 * with a bad offset is empty; both go to the queue's error record. Nothing outside the arrays is
 * read, and no input is changed. Without pooling, only the offsets between tables are read.
 *
 * Unless the batch is small, the rows that it needs of host tables are first fetched into the
 * workspace, once each and in the order of their addresses. If the queue cannot get the scratch for
 * that, tables without a cache are read in place. No bit of the result depends on where a table
 * lies, or on its cache, unless offsets run backwards: with a host table, those may empty other
 * bags too. */
PUMICE_API pumice_status pumice_embed(pumice_queue *queue, const pumice_embed_params *params);

/* Enqueues the fetching of a later batch's rows into their tables' caches. On a second queue it
 * overlaps the first one's other work. `output` is ignored, and bad indices and offsets are not
 * reported.
 *
 * Calls that use one store's caches take effect in the order they are made, whatever their queues.
 * Only captured calls are left for the caller to order. */
PUMICE_API pumice_status pumice_embed_prefetch(pumice_queue *queue,
                                               const pumice_embed_params *params);

/* Says which kernel pumice_embed would use, and its workspace. No operand is read. */
PUMICE_API pumice_status pumice_embed_plan(pumice_queue *queue, const pumice_embed_params *params,
                                           pumice_plan *plan);

/* Loads the kernels for such a call now, and reserves its scratch, so that the first call is as
 * quick as the rest and can be captured. */
PUMICE_API pumice_status pumice_embed_prepare(pumice_queue *queue,
                                              const pumice_embed_params *params);

/* The name of the device's `index`th embedding kernel, or NULL past the last. The
 * CPU's last is "reference", the plain loop that specifies the operation. */
PUMICE_API const char *pumice_embed_kernel(const pumice_device *device, int index);

#endif
