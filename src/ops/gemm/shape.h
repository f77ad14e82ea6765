/* What the choice of a kernel depends on, and how the tuning file, the log and the tuner write it:
 * words joined by commas, such as "8192x512x13,bf16,NT,batch=8". */
#pragma once

#include <stdbool.h>

#include "base/status.h"
#include "pumice/types.h"

enum { SHAPE_TEXT_BYTES = 160 };

/* In row-major terms. */
struct gemm_shape {
    int64_t m, n, k, count;
    pumice_type type;
    bool transpose_a, transpose_b;
    bool wide;    /* halves into f32 */
    bool aligned; /* every row of A, B and C starts on a multiple of 16 bytes */
    bool tf32, indirect, invariant;
    /* With groups, m, n and k are the largest of any. The means are rounded up, and else 0. */
    bool grouped;
    int64_t mean_m, mean_n, mean_k;
};

/* All but the sizes, as one number. */
int64_t shape_kind(const struct gemm_shape *shape);

/* An order of no meaning, for sorting; 0 if they are the same. */
int shape_compare(const struct gemm_shape *a, const struct gemm_shape *b);

/* Whether arrays of this shape with no gaps are aligned. */
bool shape_aligns_itself(const struct gemm_shape *shape);

/* Whether A or B seems to be unaligned. Where the sizes blame C alone, they are taken not to be. */
bool shape_has_unaligned_operands(const struct gemm_shape *shape);

void shape_write(const struct gemm_shape *shape, char text[SHAPE_TEXT_BYTES]);

/* `shape` holds the type and the transposes to use if the text names none. Blanks may part the
 * words, case does not matter, and a type may have a name such as "fp16" or "float32". */
pumice_status shape_read(const char *text, struct gemm_shape *shape);
