/* Quantized rows: where their parts lie, and how values become codes. A row may start at any byte.
 */
#pragma once

#include "kernels/embed/bags.h"

struct code_layout {
    int bits;
    bool half_scale; /* the scale and the bias are f16 */
    int32_t codes_at, scale_at, bytes;
};

/* A new format fails to compile here, and must be described in code_layout too. */
BAG_INLINE bool is_quantized(pumice_quantization quantization)
{
    switch (quantization) {
    case PUMICE_INT8_FUSED:
    case PUMICE_INT4_FUSED:
    case PUMICE_INT8_TBE:
    case PUMICE_INT4_TBE:      return true;
    case PUMICE_NOT_QUANTIZED: break;
    }
    return false;
}

/* It has no branch, as each GPU thread works it out. */
BAG_INLINE struct code_layout code_layout(pumice_quantization quantization, int32_t columns)
{
    bool eight = quantization == PUMICE_INT8_FUSED || quantization == PUMICE_INT8_TBE;
    bool half_scale = quantization != PUMICE_INT8_FUSED;
    bool scale_first = quantization == PUMICE_INT8_TBE || quantization == PUMICE_INT4_TBE;
    int32_t code_bytes = eight ? columns : (columns + 1) / 2, scale_bytes = half_scale ? 4 : 8;
    return (struct code_layout){eight ? 8 : 4, half_scale, scale_first ? scale_bytes : 0,
                                scale_first ? 0 : code_bytes, code_bytes + scale_bytes};
}

struct scaling {
    float scale, bias;
};

/* The little-endian number in 2 or 4 bytes. */
BAG_INLINE uint32_t read_bytes(const char *from, int count)
{
    const uint8_t *bytes = (const uint8_t *)from;
    uint32_t low = bytes[0] | (uint32_t)bytes[1] << 8;
    return count == 2 ? low : low | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

BAG_INLINE struct scaling read_scaling(const char *row, struct code_layout layout)
{
    const char *at = row + layout.scale_at;
    if (layout.half_scale)
        return (struct scaling){pumice_f16_to_float((uint16_t)read_bytes(at, 2)),
                                pumice_f16_to_float((uint16_t)read_bytes(at + 2, 2))};
    return (struct scaling){pumice_float_from_bits(read_bytes(at, 4)),
                            pumice_float_from_bits(read_bytes(at + 4, 4))};
}

BAG_INLINE uint32_t read_code(const char *row, struct code_layout layout, int32_t column)
{
    const uint8_t *codes = (const uint8_t *)row + layout.codes_at;
    return layout.bits == 8 ? codes[column] : (uint32_t)codes[column / 2] >> column % 2 * 4 & 15;
}

/* ---- Making codes. Each step rounds as FBGEMM's does, so that the bytes are the same. ---- */

typedef struct {
    char *to;
    const char *from;
    int64_t rows, to_pitch, from_pitch;
    int32_t columns;
    pumice_type from_type;
    pumice_quantization quantization;
} quantize_args;

struct range {
    float least, greatest;
};

/* A NaN becomes the least, and stays it. */
BAG_INLINE struct range widen_range(struct range range, float least, float greatest)
{
    return (struct range){least < range.least || __builtin_isnan(least) ? least : range.least,
                          greatest > range.greatest ? greatest : range.greatest};
}

/* The range of every `step`th value from `first`, and of the row's first value. */
BAG_INLINE struct range range_of_row(const quantize_args *args, int64_t row, int first, int step)
{
    const char *values = args->from + row * args->from_pitch;
    float value = value_at(values, args->from_type, 0);
    struct range range = {value, value};
    for (int32_t column = first; column < args->columns; column += step) {
        value = value_at(values, args->from_type, column);
        range = widen_range(range, value, value);
    }
    return range;
}

struct coder {
    struct scaling stored;
    float inverse_scale;
};

BAG_INLINE float rounded_to_f16(float value)
{
    return pumice_f16_to_float(pumice_f16_from_float(value));
}

BAG_INLINE struct coder coder_for(int bits, struct range range)
{
    if (bits == 8) {
        float width = range.greatest - range.least;
        return (struct coder){{width / 255, range.least}, 255 / (width + 1e-8F)};
    }
    float bias = rounded_to_f16(range.least), scale = rounded_to_f16((range.greatest - bias) / 15);
    scale = scale == 0 ? 1 : scale;
    return (struct coder){{scale, bias}, 1 / scale};
}

BAG_INLINE uint32_t code_of(const quantize_args *args, const char *values, int32_t column,
                            struct coder coder, int bits)
{
    if (column >= args->columns)
        return 0;
    float most = (float)((1 << bits) - 1);
    float exact =
        (value_at(values, args->from_type, column) - coder.stored.bias) * coder.inverse_scale;
    float clamped = exact > 0 ? (exact < most ? exact : most) : 0;
    return pumice_float_bits(clamped + 0x1p23F) & 255; /* the sum is rounded to a whole number */
}

/* Writes every `step`th byte of a row, from `first`. */
BAG_INLINE void write_codes(const quantize_args *args, int64_t row, struct range range, int first,
                            int step)
{
    struct code_layout layout = code_layout(args->quantization, args->columns);
    struct coder coder = coder_for(layout.bits, range);
    const char *values = args->from + row * args->from_pitch;
    uint8_t *to = (uint8_t *)args->to + row * args->to_pitch;
    int scale_bytes = layout.half_scale ? 4 : 8;
    for (int32_t at = first; at < layout.bytes - scale_bytes; at += step)
        to[layout.codes_at + at] =
            (uint8_t)(layout.bits == 8 ? code_of(args, values, at, coder, 8)
                                       : code_of(args, values, 2 * at, coder, 4) |
                                             code_of(args, values, 2 * at + 1, coder, 4) << 4);

    struct scaling stored = coder.stored;
    uint64_t scaling = layout.half_scale ? pumice_f16_from_float(stored.scale) |
                                               (uint32_t)pumice_f16_from_float(stored.bias) << 16
                                         : pumice_float_bits(stored.scale) |
                                               (uint64_t)pumice_float_bits(stored.bias) << 32;
    for (int at = first; at < scale_bytes; at += step)
        to[layout.scale_at + at] = (uint8_t)(scaling >> 8 * at);
}
