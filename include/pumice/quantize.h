/* Converting tables to rows of 8- or 4-bit codes, which pumice_embed reads. */
#ifndef PUMICE_QUANTIZE_H
#define PUMICE_QUANTIZE_H

#include "pumice/embed.h"

/* The bytes of a row of `columns` values, with its scale and bias, or 0 if there is no such row. */
PUMICE_API int64_t pumice_quantized_row_bytes(pumice_quantization quantization, int64_t columns);

/* Enqueues the conversion of `from`, an f32, f16 or bf16 table without a cache, into `to`, a
 * quantized table of the same shape. The bytes are those that FBGEMM makes: a row's bias is its
 * least value, and its scale spreads the codes up to its greatest.
 *
 * The values must be finite, and within f16's range where the scale and the bias are f16. Otherwise
 * the row's scale or bias comes out infinite or NaN. */
PUMICE_API pumice_status pumice_quantize(pumice_queue *queue, const pumice_table *to,
                                         const pumice_table *from);

#endif
