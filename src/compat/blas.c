/* libpumice_blas: BLAS's four GEMM routines, for Fortran and C, on Pumice's public interface and
 * its shortcut for small products.
 *
 * A product runs where its arrays are, and has ended when the call returns. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pumice/detail/cpu_product.h"
#include "pumice/pumice.h"

#define EXPORTED __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define OPTIONAL __attribute__((weak, visibility("default")))

/* From cblas.h. */
enum {
    CBLAS_ROW_MAJOR = 101,
    CBLAS_COLUMN_MAJOR = 102,
    CBLAS_NO_TRANSPOSE = 111,
    CBLAS_CONJUGATE = 113
};

/* The program's handlers of wrong arguments, or its other BLAS's. */
OPTIONAL void xerbla_(const char *routine, const int *position, size_t routine_length);
OPTIONAL void cblas_xerbla(int position, const char *routine, const char *format, ...);
extern OPTIONAL int RowMajorStrg;

/* ---- Running ---- */

/* BLAS has no way to fail, and to return would leave the program with a wrong result. */
static void or_abort(pumice_status status)
{
    if (status == PUMICE_OK)
        return;
    fprintf(stderr, "libpumice_blas: %s\n", pumice_last_error());
    abort();
}

static pthread_key_t queue_key;
static pumice_device *cpu;
static atomic_bool started;

static void destroy_queue(void *queue)
{
    pumice_queue_destroy(queue);
}

static void start(void)
{
    or_abort(pumice_device_open("cpu", &cpu));
    if (pthread_key_create(&queue_key, destroy_queue) != 0) {
        fputs("libpumice_blas: the process has no thread keys left\n", stderr);
        abort();
    }
    started = true;
}

/* Each thread has its own, so that none waits for another. */
static __attribute__((noinline)) pumice_queue *new_cpu_queue(void)
{
    pumice_queue *queue;
    or_abort(pumice_queue_create(cpu, NULL, &queue));
    pthread_setspecific(queue_key, queue);
    return queue;
}

/* The default stream, which orders the product after the program's work there. That stream is never
 * destroyed, so its queue is never released, and keeps its scratch from call to call. */
static pumice_queue *gpu_queue(pumice_device *device)
{
    pumice_queue *queue;
    or_abort(pumice_queue_acquire(device, NULL, NULL, &queue));
    return queue;
}

struct array {
    const void **data; /* in the parameters, as `stride` is */
    int64_t *stride;
    int64_t rows, columns; /* as it is stored */
    bool read;
};

static struct array array_of(const void **data, int64_t *stride, int64_t rows, int64_t columns,
                             bool flipped, bool read)
{
    return (struct array){data, stride, flipped ? columns : rows, flipped ? rows : columns, read};
}

/* An array that lies elsewhere gets a copy on the GPU. Returns it, or NULL. */
static void *copy_to_gpu(pumice_queue *queue, const struct array *array, const pumice_device *owner,
                         uint64_t element_bytes)
{
    if (!*array->data || owner == pumice_queue_device(queue))
        return NULL;
    uint64_t row_bytes = (uint64_t)array->columns * element_bytes, rows = (uint64_t)array->rows;
    void *copy;
    or_abort(pumice_queue_alloc(queue, rows * row_bytes, &copy));
    if (array->read)
        or_abort(pumice_copy_2d(queue, copy, row_bytes, *array->data,
                                (uint64_t)*array->stride * element_bytes, row_bytes, rows));
    *array->data = copy;
    *array->stride = array->columns;
    return copy;
}

static __attribute__((noinline)) void run_on_gpu(pumice_queue *queue, pumice_gemm_params *p,
                                                 pumice_device *const owners[3])
{
    bool by_columns = p->layout == PUMICE_COLUMN_MAJOR;
    const struct array arrays[] = {
        array_of(&p->a, &p->lda, p->m, p->k, by_columns != p->transpose_a, true),
        array_of(&p->b, &p->ldb, p->k, p->n, by_columns != p->transpose_b, true),
        array_of((const void **)&p->c, &p->ldc, p->m, p->n, by_columns,
                 p->beta != 0 || p->beta_imaginary != 0),
    };
    uint64_t bytes = (uint64_t)pumice_type_bytes(p->type), pitch = (uint64_t)p->ldc * bytes;
    void *c = p->c, *copies[3];
    for (int i = 0; i < 3; i++)
        copies[i] = copy_to_gpu(queue, &arrays[i], owners[i], bytes);
    or_abort(pumice_gemm(queue, p));
    uint64_t row_bytes = (uint64_t)arrays[2].columns * bytes;
    if (copies[2])
        or_abort(pumice_copy_2d(queue, c, pitch, copies[2], row_bytes, row_bytes,
                                (uint64_t)arrays[2].rows));
    for (int i = 0; i < 3; i++)
        or_abort(pumice_queue_free(queue, copies[i]));
    or_abort(pumice_queue_drain(queue, PUMICE_FOREVER));
}

/* If any array is on a GPU the product runs there, on C's by preference. */
static __attribute__((noinline)) void run(pumice_gemm_params *p)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    bool multiplies = p->k && (*p->alpha != 0 || p->alpha_imaginary != 0);
    if (!p->m || !p->n || (!multiplies && p->beta == 1 && p->beta_imaginary == 0))
        return;
    if (!multiplies)
        p->a = p->b = NULL;
    if (!started)
        pthread_once(&once, start);
    pumice_device *owners[3];
    or_abort(pumice_device_of(p->a, &owners[0]));
    or_abort(pumice_device_of(p->b, &owners[1]));
    or_abort(pumice_device_of(p->c, &owners[2]));
    pumice_device *device = owners[2] != cpu ? owners[2] : owners[1] != cpu ? owners[1] : owners[0];
    if (device != cpu) {
        run_on_gpu(gpu_queue(device), p, owners);
        return;
    }
    pumice_queue *queue = pthread_getspecific(queue_key);
    or_abort(pumice_gemm(queue ? queue : new_cpu_queue(), p));
}

/* ---- Arguments ---- */

enum operation { NONSENSE = -1, PLAIN, TRANSPOSE, CONJUGATE_TRANSPOSE };

static bool has_two_parts(pumice_type type)
{
    return type == PUMICE_C32 || type == PUMICE_C64;
}

/* The real part of alpha or beta, or with `part` 1 its imaginary part. */
static double part_of(const void *scalar, pumice_type type, int part)
{
    return type == PUMICE_F32 || type == PUMICE_C32 ? ((const float *)scalar)[part]
                                                    : ((const double *)scalar)[part];
}

/* A call's arguments. What takes them is inlined, so they are never copied, and the type is a
 * constant. */
struct call {
    pumice_type type;
    pumice_layout layout;
    enum operation transpose_a, transpose_b;
    int64_t m, n, k;
    const void *alpha, *a;
    int64_t lda;
    const void *b;
    int64_t ldb;
    const void *beta;
    void *c;
    int64_t ldc;
};

static bool spans(int64_t stride, int64_t elements)
{
    return stride >= 1 && stride >= elements;
}

/* The position of the first in the Fortran routine's list, or 0. */
INLINE int wrong_argument(struct call call)
{
    bool by_columns = call.layout == PUMICE_COLUMN_MAJOR;
    return call.transpose_a == NONSENSE                                               ? 1
           : call.transpose_b == NONSENSE                                             ? 2
           : call.m < 0                                                               ? 3
           : call.n < 0                                                               ? 4
           : call.k < 0                                                               ? 5
           : !spans(call.lda, by_columns != (bool)call.transpose_a ? call.m : call.k) ? 8
           : !spans(call.ldb, by_columns != (bool)call.transpose_b ? call.k : call.n) ? 10
           : !spans(call.ldc, by_columns ? call.m : call.n)                           ? 13
                                                                                      : 0;
}

/* A column-major product is its row-major transpose. */
INLINE bool take_shortcut(struct call call)
{
    bool by_rows = call.layout == PUMICE_ROW_MAJOR;
    struct cpu_operand a = {call.a, call.type, by_rows != (bool)call.transpose_a, call.lda};
    struct cpu_operand b = {call.b, call.type, by_rows == (bool)call.transpose_b, call.ldb};
    return pumice_detail_multiply(
        &(struct cpu_product){by_rows ? call.m : call.n, by_rows ? call.n : call.m, call.k,
                              by_rows ? a : b, by_rows ? b : a, call.c, call.ldc,
                              part_of(call.alpha, call.type, 0), part_of(call.beta, call.type, 0)});
}

INLINE void take_full_path(struct call call)
{
    double alpha = part_of(call.alpha, call.type, 0);
    pumice_gemm_params p = {sizeof p, call.m, call.n, call.k, call.type, .layout = call.layout};
    p.transpose_a = call.transpose_a, p.transpose_b = call.transpose_b;
    p.a = call.a, p.b = call.b, p.c = call.c, p.lda = call.lda, p.ldb = call.ldb, p.ldc = call.ldc;
    p.alpha = &alpha, p.beta = part_of(call.beta, call.type, 0);
    if (has_two_parts(call.type)) {
        p.conjugate_a = call.transpose_a == CONJUGATE_TRANSPOSE;
        p.conjugate_b = call.transpose_b == CONJUGATE_TRANSPOSE;
        p.alpha_imaginary = part_of(call.alpha, call.type, 1);
        p.beta_imaginary = part_of(call.beta, call.type, 1);
    }
    run(&p);
}

/* Multiplies, or gives the position of the first wrong argument. */
INLINE int gemm(struct call call)
{
    int wrong = wrong_argument(call);
    if (wrong)
        return wrong;
    if (has_two_parts(call.type) || !take_shortcut(call))
        take_full_path(call);
    return 0;
}

static enum operation transpose_from_letter(const char *letter)
{
    switch (*letter) {
    case 'N':
    case 'n': return PLAIN;
    case 'T':
    case 't': return TRANSPOSE;
    case 'C':
    case 'c': return CONJUGATE_TRANSPOSE;
    default:  return NONSENSE;
    }
}

static enum operation transpose_from_number(int number)
{
    if (number < CBLAS_NO_TRANSPOSE || number > CBLAS_CONJUGATE)
        return NONSENSE;
    return (enum operation)(number - CBLAS_NO_TRANSPOSE);
}

static void complain(const char *routine, int position)
{
    fprintf(stderr, "libpumice_blas: argument %d of %.*s is wrong, and nothing was computed\n",
            position, (int)strcspn(routine, " "), routine);
}

static inline void report_fortran(const char *routine, int position)
{
    if (position && xerbla_)
        xerbla_(routine, &position, strlen(routine));
    else if (position)
        complain(routine, position);
}

/* Netlib's handler renumbers the arguments while RowMajorStrg is set, and ours are right already.
 */
static void report_c(const char *routine, int position)
{
    if (&RowMajorStrg)
        RowMajorStrg = 0;
    if (cblas_xerbla)
        cblas_xerbla(position, routine, "");
    else
        complain(routine, position);
}

/* The C routines have the layout in front of the other arguments. Each branch makes it a constant.
 */
INLINE void gemm_from_c(const char *routine, int layout, struct call call)
{
    int wrong = 0;
    if (layout == CBLAS_ROW_MAJOR) {
        call.layout = PUMICE_ROW_MAJOR;
        wrong = gemm(call);
    } else if (layout == CBLAS_COLUMN_MAJOR) {
        call.layout = PUMICE_COLUMN_MAJOR;
        wrong = gemm(call);
    } else {
        report_c(routine, 1);
    }
    if (wrong)
        report_c(routine, wrong + 1);
}

/* ---- The routines ---- */

// NOLINTBEGIN(bugprone-macro-parentheses): `scalar` and `integer` are types
#define FORTRAN_GEMM(name, title, type, integer)                                                 \
    EXPORTED void name(const char *transpose_a, const char *transpose_b, const integer *m,       \
                       const integer *n, const integer *k, const void *alpha, const void *a,     \
                       const integer *lda, const void *b, const integer *ldb, const void *beta,  \
                       void *c, const integer *ldc)                                              \
    {                                                                                            \
        report_fortran(title, gemm((struct call){type, PUMICE_COLUMN_MAJOR,                      \
                                                 transpose_from_letter(transpose_a),             \
                                                 transpose_from_letter(transpose_b), *m, *n, *k, \
                                                 alpha, a, *lda, b, *ldb, beta, c, *ldc}));      \
    }

/* CBLAS passes a real scalar by value, and a complex one by its address. */
#define ADDRESS_OF(scalar) _Generic((scalar), const void *: (scalar), default: &(scalar))

#define C_GEMM(name, type, scalar, integer)                                                        \
    EXPORTED void name(int layout, int op_a, int op_b, integer m, integer n, integer k,            \
                       scalar alpha, const void *a, integer lda, const void *b, integer ldb,       \
                       scalar beta, void *c, integer ldc)                                          \
    {                                                                                              \
        gemm_from_c(#name, layout,                                                                 \
                    (struct call){type, .transpose_a = transpose_from_number(op_a),                \
                                  transpose_from_number(op_b), m, n, k, ADDRESS_OF(alpha), a, lda, \
                                  b, ldb, ADDRESS_OF(beta), c, ldc});                              \
    }
// NOLINTEND(bugprone-macro-parentheses)

FORTRAN_GEMM(sgemm_, "SGEMM ", PUMICE_F32, int)
FORTRAN_GEMM(dgemm_, "DGEMM ", PUMICE_F64, int)
FORTRAN_GEMM(cgemm_, "CGEMM ", PUMICE_C32, int)
FORTRAN_GEMM(zgemm_, "ZGEMM ", PUMICE_C64, int)
C_GEMM(cblas_sgemm, PUMICE_F32, float, int)
C_GEMM(cblas_dgemm, PUMICE_F64, double, int)
C_GEMM(cblas_cgemm, PUMICE_C32, const void *, int)
C_GEMM(cblas_zgemm, PUMICE_C64, const void *, int)

/* With 64-bit integers, as OpenBLAS names them. */
FORTRAN_GEMM(sgemm_64_, "SGEMM ", PUMICE_F32, int64_t)
FORTRAN_GEMM(dgemm_64_, "DGEMM ", PUMICE_F64, int64_t)
FORTRAN_GEMM(cgemm_64_, "CGEMM ", PUMICE_C32, int64_t)
FORTRAN_GEMM(zgemm_64_, "ZGEMM ", PUMICE_C64, int64_t)
C_GEMM(cblas_sgemm64_, PUMICE_F32, float, int64_t)
C_GEMM(cblas_dgemm64_, PUMICE_F64, double, int64_t)
C_GEMM(cblas_cgemm64_, PUMICE_C32, const void *, int64_t)
C_GEMM(cblas_zgemm64_, PUMICE_C64, const void *, int64_t)

#define ALIAS(name, routine) EXPORTED __attribute__((alias(#routine))) __typeof__(routine) name

/* As Netlib and MKL name them. */
ALIAS(cblas_sgemm_64, cblas_sgemm64_);
ALIAS(cblas_dgemm_64, cblas_dgemm64_);
ALIAS(cblas_cgemm_64, cblas_cgemm64_);
ALIAS(cblas_zgemm_64, cblas_zgemm64_);

/* The wheels of NumPy and SciPy bring an OpenBLAS of their own, with a prefix on every name. */
ALIAS(scipy_sgemm_, sgemm_);
ALIAS(scipy_dgemm_, dgemm_);
ALIAS(scipy_cgemm_, cgemm_);
ALIAS(scipy_zgemm_, zgemm_);
ALIAS(scipy_cblas_sgemm, cblas_sgemm);
ALIAS(scipy_cblas_dgemm, cblas_dgemm);
ALIAS(scipy_cblas_cgemm, cblas_cgemm);
ALIAS(scipy_cblas_zgemm, cblas_zgemm);
ALIAS(scipy_sgemm_64_, sgemm_64_);
ALIAS(scipy_dgemm_64_, dgemm_64_);
ALIAS(scipy_cgemm_64_, cgemm_64_);
ALIAS(scipy_zgemm_64_, zgemm_64_);
ALIAS(scipy_cblas_sgemm64_, cblas_sgemm64_);
ALIAS(scipy_cblas_dgemm64_, cblas_dgemm64_);
ALIAS(scipy_cblas_cgemm64_, cblas_cgemm64_);
ALIAS(scipy_cblas_zgemm64_, cblas_zgemm64_);
