/* A check of quantized rows, for the commands that write and read them. */
#pragma once

#include "kernels/embed/codes.h"
#include "pumice/embed.h"

/* The first row whose scale or bias is not finite, or -1. `data` is on the host, and holds `rows`
 * rows in the table's format. */
static inline int64_t find_row_not_finite(const void *data, int64_t rows, const pumice_table *table)
{
    struct code_layout layout = code_layout(table->quantization, (int32_t)table->columns);
    for (int64_t row = 0; row < rows; row++) {
        struct scaling scaling = read_scaling((const char *)data + row * layout.bytes, layout);
        if (!__builtin_isfinite(scaling.scale) || !__builtin_isfinite(scaling.bias))
            return row;
    }
    return -1;
}
