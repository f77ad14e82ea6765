/* A program that multiplies with a vendor's library, and knows nothing of Pumice. products.c makes
 * and checks the products; rocblas_calls.c or cublas_calls.c makes the calls. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum type { F16, BF16, F32, F64, C32, C64, I8, I32 };
enum form { PLAIN, LISTS, STRIDED, FORMS };

struct operand {
    void *data;
    int64_t ld, step;
};

struct call {
    enum type type, c_type, scalar_type;
    bool extended; /* by the routine that takes its types as arguments */
    enum form form;
    bool wide; /* by the routine with 64-bit sizes */
    bool transpose_a, transpose_b, scalars_on_device;
    int64_t m, n, k, count;
    const void *alpha, *beta;
    struct operand a, b, c, d;
    /* A matrix times a vector. B and C are x and y, with `ld` for their increments. */
    bool is_gemv;
};

/* A transposed B is conjugated too, and so is a transposed A in the routines with 64-bit sizes. */
#define OPERATIONS(none, transpose, conjugate_transpose) \
    !p->transpose_a ? (none)                             \
    : p->wide       ? (conjugate_transpose)              \
                    : (transpose),                       \
        p->transpose_b ? (conjugate_transpose) : (none)

/* Ends the program, naming the line, unless the two are equal. */
#define EXPECT(got, wanted) expect((double)(got), (double)(wanted), __FILE__, __LINE__)
void expect(double got, double wanted, const char *file, int line);

/* ---- The vendor's half ---- */

/* Whether the extended routines take a D, and any routine a NULL for a matrix that is not read. */
extern const bool vendor_is_rocblas;

void vendor_start(void);
void vendor_stop(void);
void *vendor_upload(const void *host, size_t bytes);
void vendor_download(void *host, const void *device, size_t bytes);
void vendor_free(void *device);
int vendor_multiply(const struct call *call);

/* The checks that only this vendor has, by name. */
void vendor_check(const char *name);

/* The parameters that both vendors' typed routines have, from a `struct call *p`. */
#define SIZES(integer) (integer) p->m, (integer)p->n, (integer)p->k, p->alpha
#define MATRIX(x, integer) p->x.data, (integer)p->x.ld
#define CALL_TYPED(start, integer, plain, lists, strided)                                    \
    (p->form == PLAIN ? plain(start, SIZES(integer), MATRIX(a, integer), MATRIX(b, integer), \
                              p->beta, MATRIX(c, integer))                                   \
     : p->form == LISTS                                                                      \
         ? lists(start, SIZES(integer), MATRIX(a, integer), MATRIX(b, integer), p->beta,     \
                 MATRIX(c, integer), (integer)p->count)                                      \
         : strided(start, SIZES(integer), MATRIX(a, integer), p->a.step, MATRIX(b, integer), \
                   p->b.step, p->beta, MATRIX(c, integer), p->c.step, (integer)p->count))

/* For routines that the vendor's header lacks, or hides from C. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DECLARE_TYPED(integer, plain, lists, strided)                                             \
    int plain(void *, int, int, integer, integer, integer, const void *, const void *, integer,   \
              const void *, integer, const void *, void *, integer) __attribute__((weak));        \
    int lists(void *, int, int, integer, integer, integer, const void *, const void *, integer,   \
              const void *, integer, const void *, void *, integer, integer)                      \
        __attribute__((weak));                                                                    \
    int strided(void *, int, int, integer, integer, integer, const void *, const void *, integer, \
                int64_t, const void *, integer, int64_t, const void *, void *, integer, int64_t,  \
                integer) __attribute__((weak))

#define GEMV_START(integer) void *, int, integer, integer, const void *
#define GEMV_ARRAY(integer) const void *, integer
#define DECLARE_GEMV(integer, plain, lists, strided)                                               \
    __attribute__((weak)) int plain(GEMV_START(integer), GEMV_ARRAY(integer), GEMV_ARRAY(integer), \
                                    const void *, GEMV_ARRAY(integer));                            \
    __attribute__((weak)) int lists(GEMV_START(integer), GEMV_ARRAY(integer), GEMV_ARRAY(integer), \
                                    const void *, GEMV_ARRAY(integer), integer);                   \
    __attribute__((weak)) int strided(GEMV_START(integer), GEMV_ARRAY(integer), int64_t,           \
                                      GEMV_ARRAY(integer), int64_t, const void *,                  \
                                      GEMV_ARRAY(integer), int64_t, integer)

#define EX_START(integer) void *, int, int, integer, integer, integer, const void *
#define EX_MATRIX(integer) const void *, int, integer
#define EX_MATRICES(integer) \
    EX_MATRIX(integer), EX_MATRIX(integer), const void *, EX_MATRIX(integer), EX_MATRIX(integer)
#define DECLARE_EXTENDED(integer, plain, lists, strided)                                        \
    __attribute__((weak)) int plain(EX_START(integer), EX_MATRICES(integer), int, int, int,     \
                                    unsigned);                                                  \
    __attribute__((weak)) int lists(EX_START(integer), EX_MATRICES(integer), integer, int, int, \
                                    int, unsigned);                                             \
    __attribute__((weak)) int strided(EX_START(integer), EX_MATRIX(integer), int64_t,           \
                                      EX_MATRIX(integer), int64_t, const void *,                \
                                      EX_MATRIX(integer), int64_t, EX_MATRIX(integer), int64_t, \
                                      integer, int, int, int, unsigned)
/* NOLINTEND(bugprone-macro-parentheses) */
