/* A matrix times a vector, as a product that has one row. */
#pragma once

#include "compat/layers/product.h"

/* y = alpha op(A) x + beta y, in the caller's own words, unchecked. A vector's `ld` is the distance
 * between its elements. If that is negative, `data` points to its last. */
struct gemv {
    const char *routine;
    void *handle;
    int operation;
    int64_t m, n; /* of A as it is stored */
    const void *alpha, *beta;
    struct matrix a, x, y;
    int64_t count;
    bool indirect;
};

/* The transpose of the call: y' = alpha x' op(A)' + beta y'. The config has the transposes. */
struct product gemv_as_product(const struct gemv *call, bool transposed);

/* As product_run, for such a product. Its vectors may run backwards. */
pumice_status gemv_run(const struct product *product, const struct config *config);
