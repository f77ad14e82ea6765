/* The operands of mma.sync as kernel.c holds them. On the CPU the instructions are modelled in C,
 * from the PTX ISA manual, so that the kernel's tests need no GPU.
 *
 * A fragment is 16 lines of 8 words, spread over a warp as kernels/nvidia/mma.h describes. A
 * complex element is two of a lane's words, so its real and imaginary parts lie at different k. */
#pragma once

#include "kernels/gemm/mma/shape.h"
#include "kernels/nvidia/mma.h"

#ifdef IN_F64
typedef double word;
#else
typedef uint32_t word;
#endif
typedef word fragment __attribute__((ext_vector_type(4)));

/* What a warp multiplies in one step. A complex fragment of A is half of one, until expand(). */
struct fragments {
    fragment a[ROW_STEPS], b[(EIGHTS + 1) / 2];
};

PUMICE_INLINE int warp_lane(void)
{
    return pumice_thread() & 31;
}

/* Which of eight lines is the instruction's `index`th. Elements of 16 bytes are dealt so that the
 * lanes of a load meet no bank twice, and those of a store fill whole sectors. */
PUMICE_INLINE int line_at(int index)
{
    return BYTES == 16 ? index / 2 + index % 2 * 4 : index;
}

/* A fragment of halves in a stage. B's middle words are loaded the other way round, which leaves
 * them in the registers that the product wants them in. */
struct halves {
    shared corner;
    int pitch;
    bool k_major, of_b;
};

/* Where `lane` points ldmatrix. */
PUMICE_INLINE shared row_for(struct halves from, int lane)
{
    int low = lane / 8 % 2 * 8, high = lane / 16 * 8;
    int line = from.of_b ? high : low, k = from.of_b ? low : high;
    return from.corner +
           (((from.k_major ? line : k) + lane % 8) * from.pitch + (from.k_major ? k : line) * 2);
}

#if defined(__NVPTX__)

PUMICE_INLINE pumice_u32x4 load_halves(struct halves from)
{
    return ldmatrix(shared_address(row_for(from, warp_lane())), !from.k_major);
}

/* One fragment of A by all those of B. */
PUMICE_INLINE void multiply_row(accumulator *accumulators, fragment a, const fragment *b)
{
    PUMICE_UNROLL
    for (int i = 0; i < EIGHTS; i++) {
        word low = b[i / 2][i % 2], high = b[i / 2][i % 2 + 2];
#ifdef IN_F64
        mma_f64(&accumulators[4 * i], a, low, high);
#else
        mma_f32(TYPE, &accumulators[4 * i], a, low, high);
#endif
    }
}

#else

/* Lanes 8 i to 8 i + 7 give the rows of the ith matrix of 8 x 8. */
PUMICE_INLINE pumice_u32x4 load_halves(struct halves from)
{
    pumice_u32x4 words = 0;
    for (int i = 0; i < 8; i++) {
        int line = warp_lane() / 4, k = warp_lane() % 4 * 2 + i % 2;
        shared row = row_for(from, i / 2 * 8 + (from.k_major ? line : k));
        words[i / 2] |= (uint32_t)((uint16_t *)row)[from.k_major ? k : line] << i % 2 * 16;
    }
    return words;
}

PUMICE_INLINE void spread(accumulator (*lines)[16], fragment words)
{
    for (int i = 0; i < 4; i++) {
        accumulator *to = &lines[warp_lane() / 4 + i % 2 * 8][(warp_lane() % 4 + i / 2 * 4) * 2];
        if (BYTES == 2) {
            pumice_f32x2 pair = pumice_unpack_pair(TYPE, (uint32_t)words[i]);
            to[0] = pair.x, to[1] = pair.y;
        } else {
            to[0] = sizeof(word) == 8 ? (accumulator)words[i]
                                      : pumice_float_from_bits((uint32_t)words[i]),
            to[1] = 0;
        }
    }
}

/* The warp lays its fragments out as lines of values, from which each lane takes its accumulators.
 */
static __attribute__((noinline)) void multiply_row(accumulator *accumulators, fragment a,
                                                   const fragment *b)
{
    enum { OF_B = (EIGHTS + 1) / 2 };
    PUMICE_SHARED accumulator warps[PUMICE_BLOCK_THREADS / 32][1 + OF_B][16][16];
    accumulator(*lines)[16][16] = warps[pumice_thread() / 32];
    for (int i = 0; i <= OF_B; i++)
        spread(lines[i], i ? b[i - 1] : a);
    warp_barrier();
    for (int i = 0; i < 4 * EIGHTS; i++) {
        int column = i / 4 * 8 + warp_lane() % 4 * 2 + i % 2;
        const accumulator *of_a = lines[0][warp_lane() / 4 + i % 4 / 2 * 8];
        const accumulator *of_b = lines[1 + column / 16][column % 16];
        for (int k = 0; k < 16; k++)
            accumulators[i] += of_a[k] * of_b[k];
    }
    warp_barrier();
}

#endif

/* The element that lies `lines_on` and `k_on` from the lane's first, which is in line `first`. Both
 * are kept out of the swizzle where they can be, so that they become constant offsets. */
PUMICE_INLINE PUMICE_IN_SHARED real *element_at(shared operand, bool k_major, int lines, int first,
                                                int lines_on, int k_on)
{
    uint32_t line = first + line_at(warp_lane() / 4), k = warp_lane() % 4;
    uint32_t rows_on = k_major ? lines_on : k_on, bytes_on = (k_major ? k_on : lines_on) * BYTES;
    uint32_t swizzled = WIDE ? bytes_on % 128 : 0;
    return (PUMICE_IN_SHARED real *)(operand +
                                     place(k_major, lines, k_major ? line : k,
                                           (k_major ? k : line) * BYTES + swizzled) +
                                     (rows_on * pitch_of(k_major, lines) + bytes_on - swizzled));
}

/* The fragment at `k` that starts `line` lines into the warp's share. Unless it is `whole`, it has
 * only eight lines. */
PUMICE_INLINE fragment load_fragment(struct share share, shared stage, bool of_b, bool k_major,
                                     int line, int k, bool whole)
{
    int lines = of_b ? B_LINES : A_LINES, first = of_b ? share.column : share.row;
    shared operand = stage + (of_b ? B_AT : 0);
    if (BYTES == 2) {
        int pitch = pitch_of(k_major, lines);
        shared corner =
            operand + ((first + line) * (k_major ? pitch : 2) + k * (k_major ? 2 : pitch));
        pumice_u32x4 words = load_halves((struct halves){corner, pitch, k_major, of_b});
        return __builtin_convertvector(of_b ? words.xzyw : words, fragment);
    }
    fragment words = 0;
    PUMICE_UNROLL
    for (int i = 0; i < 1 + whole; i++) {
        PUMICE_IN_SHARED real *low = element_at(operand, k_major, lines, first, line + 8 * i, k);
        real2 pair =
            COMPLEX
                ? *(PUMICE_IN_SHARED real2 *)low
                : (real2){*low, *element_at(operand, k_major, lines, first, line + 8 * i, k + 4)};
        FOR_EACH (j, 2)
            words[i + 2 * j] = WIDE ? (word)pair[j] : (word)round_to_tf32((float)pair[j]);
    }
    return words;
}

PUMICE_INLINE void load_step(struct share share, bool a_k_major, bool b_k_major, shared stage,
                             int k, struct fragments *step)
{
    PUMICE_UNROLL
    for (int i = 0; i < EIGHTS; i += 2)
        step->b[i / 2] = load_fragment(share, stage, true, b_k_major, 8 * i, k, i + 1 < EIGHTS);
    PUMICE_UNROLL
    for (int i = 0; i < ROW_STEPS; i++)
        step->a[i] = load_fragment(share, stage, false, a_k_major, STEP_ROWS * i, k, !COMPLEX);
}

PUMICE_INLINE word flip_sign(word value, bool flips)
{
    uint64_t bits = __builtin_bit_cast(uint64_t, (double)value);
    return (word) __builtin_bit_cast(double, bits ^ (uint64_t)flips << 63);
}

/* Each x + iy of A becomes the real matrix that multiplies by it, whose rows are (x, -y) and
 * (y, x). So the upper eight rows of the results are their real parts, and the lower eight their
 * imaginary ones. B is conjugated by negating the second column. A never is: conj(A) B is the
 * conjugate of A conj(B). */
PUMICE_INLINE fragment expand(fragment a, bool conjugates_b)
{
    return (fragment){a.x, a.z, flip_sign(a.z, !conjugates_b), flip_sign(a.x, conjugates_b)};
}

PUMICE_INLINE void multiply_step(const struct fragments *step, bool conjugates_b,
                                 accumulator *accumulators)
{
    PUMICE_UNROLL
    for (int i = 0; i < ROW_STEPS; i++, accumulators += (ptrdiff_t)4 * EIGHTS)
        multiply_row(accumulators, COMPLEX ? expand(step->a[i], conjugates_b) : step->a[i],
                     step->b);
}
