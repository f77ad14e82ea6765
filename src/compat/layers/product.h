/* What the rocBLAS and cuBLAS layers share: a product as both vendors state it, and running it. */
#pragma once

#include "pumice/pumice.h"

/* Stored by columns. In an indirect batch `data` points to a list of pointers, on the device. */
struct matrix {
    const void *data;
    int type;   /* the vendor's number */
    int64_t ld; /* elements between columns */
    int64_t step;
};

/* D = activation(alpha op(A) op(B) + beta C + bias), in the caller's own words, unchecked. */
struct product {
    const char *routine;
    void *handle;
    int operation_a, operation_b; /* the vendor's numbers, as `compute_type` is */
    int64_t m, n, k, count;
    const void *alpha, *beta;
    struct matrix a, b, c, d;
    int compute_type;
    bool indirect;
    bool extended; /* from an "ex" routine */
    uint32_t flags;
    const void *bias; /* a value for each row */
    pumice_activation activation;
    pumice_gemm_scale a_scale, b_scale; /* each counts if it has `data` */
};

/* The vendor's numbers and the state of its handle, in Pumice's terms. */
struct config {
    bool transpose_a, transpose_b;
    pumice_type type, b_type, c_type, scalar_type;
    bool conjugate_a, conjugate_b;
    pumice_precision precision;
    bool scalars_on_device;
    bool no_fallback; /* the vendor's library may lack the chip, so slow is better than failing */
    pumice_device *device;
    void *stream;
};

/* Whether Pumice has kernels for the config's four types. */
bool types_are_served(const struct config *config);

/* Whether no size is negative, and each leading dimension spans its columns and is `least_ld` or
 * more. */
bool sizes_are_valid(const struct product *product, const struct config *config, int64_t least_ld);

static inline bool product_is_empty(const struct product *product)
{
    return !product->m || !product->n || !product->count;
}

struct scalar {
    double re, im;
};

/* Reads alpha or beta. If it is on the device, this waits for the stream. */
pumice_status scalar_read(const struct config *config, const void *scalar, struct scalar *value);

/* Whether the scalar is there, with that value. This may wait, too. */
bool scalar_is(const struct config *config, const void *scalar, double wanted);

/* Enqueues a product with valid sizes. A NULL matrix must be one that is not read. */
pumice_status product_run(const struct product *product, const struct config *config);
