/* Packing operands of the type `real` into panels. */
#pragma once

#include "kernels/gemm/cpu/cpu.h"
#include "kernels/gemm/cpu/turn.h"

/* If `width` is no multiple of a vector's, the last vector of each k spills into the next k. So it
 * is written first, and the others mend that. The very last spills past the panel. */
SIMD_INLINE void pack_panel_from_lines(real *panel, int width, const real *from, int64_t stride,
                                       int64_t lines, int64_t depth)
{
    for (int first = (width - 1) / WIDTH * WIDTH; first >= 0; first -= WIDTH) {
        int64_t line = first < lines ? first : lines - 1;
        turn_lines(panel + first, width, from + line * stride, stride, lines - line, depth);
    }
}

/* A few k at a time, so that both the reads and the writes fill whole cache lines. */
SIMD_INLINE void pack_from_rows(real *restrict panels, int width, const real *restrict from,
                                int64_t stride, int64_t lines, int64_t depth)
{
    enum { RUN = 8 };
    int64_t whole = lines / width * width;
    for (int64_t first = 0; first < depth; first += RUN)
        for (int64_t line = 0; line < whole; line += width)
            for (int64_t k = first; k < first + RUN && k < depth; k++)
                memcpy(panels + line * depth + k * width, from + k * stride + line,
                       (size_t)width * sizeof(real));
    for (int64_t k = 0; k < depth && whole < lines; k++) {
        SIMD_UNROLL
        for (int first = 0; first < width; first += WIDTH) {
            int64_t rest = lines - whole - first;
            vector values = {0};
            if (rest > 0)
                values =
                    load_vector(from + k * stride + whole + first, rest < WIDTH ? (int)rest : 0);
            store_vector(panels + whole * depth + k * width + first, 0, values);
        }
    }
}

SIMD_INLINE void pack(real *panels, int width, struct cpu_operand operand, int64_t lines,
                      int64_t depth)
{
    const real *from = operand.data;
    if (!operand.k_major) {
        pack_from_rows(panels, width, from, operand.stride, lines, depth);
        return;
    }
    for (int64_t line = 0; line < lines; line += width)
        pack_panel_from_lines(panels + line * depth, width, from + line * operand.stride,
                              operand.stride, lines - line < width ? lines - line : width, depth);
}

static void pack_a(void *panels, struct cpu_operand from, int64_t lines, int64_t depth)
{
    pack(panels, ROWS, from, lines, depth);
}

static void pack_b(void *panels, struct cpu_operand from, int64_t lines, int64_t depth)
{
    pack(panels, COLUMNS, from, lines, depth);
}
