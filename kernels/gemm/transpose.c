/* Transposes a batch of matrices whose elements are as large as TYPE's, for kernels that take an
 * operand only where k is contiguous.
 *
 * A block moves a square through shared memory, a word at a time, so that it both reads and writes
 * whole lines. A thread turns a word's own elements in its registers. The square's rows are padded
 * by a word, which spreads a column's words over the banks. */
#include "kernels/gemm/arrange.h"
#include "kernels/nvidia/pdl.h"

enum {
    BYTES = TYPE_BYTES(TYPE),
    BITS = 8 * BYTES,
    IN_WORD = 4 / BYTES,
    SIDE = TRANSPOSED_SIDE(BYTES),
    WORDS = SIDE / IN_WORD,
    ROWS_AT_ONCE = PUMICE_BLOCK_THREADS / WORDS,
};

/* A word, of whose elements `count` exist. */
PUMICE_INLINE uint32_t load_word(const char *from, int count)
{
    if (count >= IN_WORD && (BYTES == 4 || (uintptr_t)from % 4 == 0))
        return pumice_load_bits(from, 4).x;
    uint32_t word = 0;
    PUMICE_NO_UNROLL
    for (int i = 0; BYTES < 4 && i < IN_WORD && i < count; i++)
        word |= pumice_load_bits(from + i * BYTES, BYTES).x << BITS * i;
    return word;
}

PUMICE_KERNEL(transpose, transpose_args, args)
{
    PUMICE_SHARED uint32_t square[SIDE][WORDS + 1];
    uint32_t across = (args->columns + SIDE - 1) / SIDE, down = (args->rows + SIDE - 1) / SIDE;
    uint32_t block = (uint32_t)pumice_block(), layer = block / across / down;
    uint32_t top = block / across % down * SIDE, left = block % across * SIDE;
    uint32_t x = (uint32_t)pumice_thread() % WORDS, first = (uint32_t)pumice_thread() / WORDS;
    const char *from = (const char *)args->from + layer * args->from_step * BYTES;
    char *to = (char *)args->to + (int64_t)layer * args->columns * args->to_stride * BYTES;
    pdl_begin();

    uint32_t words[SIDE / ROWS_AT_ONCE], column = left + x * IN_WORD;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < SIDE / ROWS_AT_ONCE; i++) {
        uint32_t row = top + first + i * ROWS_AT_ONCE;
        words[i] = load_word(from + (row * args->from_stride + column) * BYTES,
                             row < args->rows ? (int)(args->columns - column) : 0);
    }
    PUMICE_UNROLL
    for (uint32_t i = 0; i < SIDE / ROWS_AT_ONCE; i++)
        square[first + i * ROWS_AT_ONCE][x] = words[i];
    pumice_barrier();

    /* The last word of a copy's row may reach into its padding. */
    uint32_t row = top + x * IN_WORD;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < SIDE / ROWS_AT_ONCE; i++) {
        uint32_t y = (first + i / IN_WORD * ROWS_AT_ONCE) * IN_WORD + i % IN_WORD, word = 0;
        PUMICE_UNROLL
        for (uint32_t part = 0; part < IN_WORD; part++) {
            uint32_t source = square[x * IN_WORD + part][y / IN_WORD];
            word |= (source >> BITS * (i % IN_WORD) & UINT32_MAX >> (32 - BITS)) << BITS * part;
        }
        if (left + y < args->columns && row < args->rows)
            pumice_store_bits(to + ((left + y) * args->to_stride + row) * BYTES, 4, word);
    }
}
