/* libpumice_rocblas: rocBLAS's GEMM and GEMV routines, served by Pumice.
 *
 * Handles stay the real library's, which makes them on any chip. Its GEMM routines abort on a chip
 * that it lacks, so on a served device every answer is given here, after rocBLAS's checks in
 * rocBLAS's order. The numbers are those of rocblas-types.h, which are the same from ROCm 5 on. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compat/layers/gemv.h"
#include "compat/layers/routines.h"
#include "compat/layers/streams.h"
#include "compat/layers/util.h"

#define LIBRARY "librocblas"

enum {
    SUCCESS = 0,
    NOT_IMPLEMENTED = 2,
    INVALID_POINTER = 3,
    INVALID_SIZE = 4,
    MEMORY_ERROR = 5,
    INTERNAL_ERROR = 6,
    SIZE_UNCHANGED = 10,
    INVALID_VALUE = 11,
    CONTINUE = 12,
};
enum { OPERATION_NONE = 111, OPERATION_CONJUGATE_TRANSPOSE = 113 };
enum {
    F16_R = 150,
    F32_R = 151,
    F64_R = 152,
    F32_C = 154,
    F64_C = 155,
    I8_R = 160,
    I32_R = 162,
    BF16_R = 168
};
enum { POINTER_MODE_DEVICE = 1 };
enum {
    FLAG_PACK_INT8X4 = 1,
    FLAG_FP16_ALT_IMPL = 4,
    FLAG_CHECK_SOLUTION_INDEX = 8,
    FLAG_FP16_ALT_IMPL_RNZ = 16
};

/* ---- Which devices are served ---- */

enum { MOST_DEVICES = 64 };

/* Threads that come to a new GPU at once all examine it, and all find the same. */
struct gpu {
    atomic_bool examined, complained;
    _Atomic(pumice_device *) device; /* NULL if it is left to rocBLAS */
    atomic_bool lacking;             /* $PUMICE_ROCBLAS names its chip, so rocBLAS is no fallback */
    atomic_uint flags_on, flags_off; /* those that rocBLAS's variables force */
};

/* `word` ends at a colon, as a chip's name does in its id. */
static bool is_listed(const char *list, const char *word)
{
    size_t length = strcspn(word, ":");
    for (const char *item = list; *item; item += strspn(item, ",")) {
        size_t item_length = strcspn(item, ",");
        if (item_length == length && strncmp(item, word, length) == 0)
            return true;
        item += item_length;
    }
    return false;
}

static bool is_wanted(pumice_device *device, atomic_bool *named)
{
    const char *chips = secure_getenv("PUMICE_ROCBLAS");
    pumice_device_info info = {sizeof info};
    if (!chips || !*chips)
        return true;
    *named = pumice_device_describe(device, &info) == PUMICE_OK && is_listed(chips, info.target);
    return *named || is_listed(chips, "all");
}

/* rocBLAS reads these with atoi, so any text but a number other than 0 turns the flag off. */
static void read_forced_flag(struct gpu *gpu, const char *variable, unsigned flag)
{
    const char *text = secure_getenv(variable);
    if (text && strtol(text, NULL, 10))
        gpu->flags_on |= flag;
    else if (text)
        gpu->flags_off |= flag;
}

static void examine(struct gpu *gpu, int ordinal)
{
    read_forced_flag(gpu, "ROCBLAS_INTERNAL_FP16_ALT_IMPL", FLAG_FP16_ALT_IMPL);
    read_forced_flag(gpu, "ROCBLAS_INTERNAL_FP16_ALT_IMPL_RNZ", FLAG_FP16_ALT_IMPL_RNZ);
    char name[32];
    pumice_device *device;
    snprintf(name, sizeof name, "hip:%d", ordinal);
    pumice_status status = pumice_device_open(name, &device);
    if (status == PUMICE_OK && !is_wanted(device, &gpu->lacking))
        return;
    if (status == PUMICE_OK && pumice_device_supported(device) == PUMICE_OK)
        gpu->device = device;
    else if (!atomic_exchange(&gpu->complained, true))
        fprintf(stderr, "libpumice_rocblas: %s is left to rocBLAS: %s\n", name,
                pumice_last_error());
}

/* The thread's device, which rocBLAS requires to be the handle's, or NULL if it is not served. */
static const struct gpu *served_gpu(void)
{
    static struct gpu gpus[MOST_DEVICES];
    int ordinal;
    if (CALL("libamdhip64", hipGetDevice, (int *), (&ordinal)) || ordinal >= MOST_DEVICES)
        return NULL;
    struct gpu *gpu = &gpus[ordinal];
    if (!gpu->examined) {
        examine(gpu, ordinal);
        gpu->examined = true;
    }
    return gpu->device ? gpu : NULL;
}

/* ---- Types ---- */

static pumice_type type_from_rocblas(int type)
{
    switch (type) {
    case F16_R:  return PUMICE_F16;
    case BF16_R: return PUMICE_BF16;
    case F32_R:  return PUMICE_F32;
    case F64_R:  return PUMICE_F64;
    case F32_C:  return PUMICE_C32;
    case F64_C:  return PUMICE_C64;
    case I8_R:   return PUMICE_I8;
    case I32_R:  return PUMICE_I32;
    default:     return PUMICE_DEFAULT_TYPE;
    }
}

static const char *name_of_type(int type)
{
    static const char *const names[] = {
        "f16_r", "f32_r", "f64_r", "f16_c", "f32_c", "f64_c",  [10] = "i8_r", "u8_r", "i32_r",
        "u32_r", "i8_c",  "u8_c",  "i32_c", "u32_c", "bf16_r", "bf16_c",      "f8_r", "bf8_r"};
    bool known = type >= F16_R && type - F16_R < COUNT_OF(names) && names[type - F16_R];
    return known ? names[type - F16_R] : "an unknown type";
}

/* Before ROCm 6 this flag says that each four k of a line lie together. They do anyway in a
 * transposed A, and in a B that is not. */
static bool is_packed(const struct product *p)
{
    return p->a.type == I8_R && p->flags & FLAG_PACK_INT8X4 &&
           (p->operation_a == OPERATION_NONE || p->operation_b != OPERATION_NONE);
}

static int refuse_types(const struct product *p)
{
    fprintf(stderr,
            "libpumice_rocblas: %s: neither rocBLAS nor Pumice has kernels on this GPU for "
            "A in %s, B in %s, C in %s and D in %s, computed in %s%s\n",
            p->routine, name_of_type(p->a.type), name_of_type(p->b.type), name_of_type(p->c.type),
            name_of_type(p->d.type), name_of_type(p->compute_type),
            is_packed(p) ? ", with rocblas_gemm_flags_pack_int8x4" : "");
    return NOT_IMPLEMENTED;
}

/* ---- Checks: each gives the routine's status, or CONTINUE ---- */

static bool is_operation(int operation)
{
    return operation >= OPERATION_NONE && operation <= OPERATION_CONJUGATE_TRANSPOSE;
}

static int check_sizes(const struct product *p, const struct config *config)
{
    if (!is_operation(p->operation_a) || !is_operation(p->operation_b))
        return INVALID_VALUE;
    if (!sizes_are_valid(p, config, 0))
        return INVALID_SIZE;
    return product_is_empty(p) ? SUCCESS : CONTINUE;
}

static int check_gemv_sizes(const struct gemv *call)
{
    if (!is_operation(call->operation))
        return INVALID_VALUE;
    if (call->m < 0 || call->n < 0 || call->a.ld < MAX(call->m, 1) || !call->x.ld || !call->y.ld ||
        call->count < 0)
        return INVALID_SIZE;
    return call->m && call->n && call->count ? CONTINUE : SUCCESS;
}

/* A scalar on the device is read only when a NULL makes its value matter. */
static int check_pointers(const struct product *p, const struct config *config)
{
    if (!p->beta || (p->k && !p->alpha))
        return INVALID_POINTER;
    if (!p->extended && (!p->d.data || !config->scalars_on_device) &&
        scalar_is(config, p->beta, 1) && (!p->k || scalar_is(config, p->alpha, 0)))
        return SUCCESS;
    if (!p->d.data || (!p->c.data && !scalar_is(config, p->beta, 0)) ||
        (p->k && (!p->a.data || !p->b.data) && !scalar_is(config, p->alpha, 0)))
        return INVALID_POINTER;
    return CONTINUE;
}

static int check_in_place(const struct product *p)
{
    if (!p->c.data || p->c.data != p->d.data)
        return CONTINUE;
    if (p->c.ld != p->d.ld)
        return INVALID_SIZE;
    return p->c.type == p->d.type ? CONTINUE : INVALID_VALUE;
}

/* ---- Serving ---- */

static bool is_size_query(void *handle)
{
    static struct symbol symbol = {LIBRARY, "rocblas_is_device_memory_size_query"};
    bool (*query)(void *) = (bool (*)(void *))symbol_find(&symbol);
    return query && query(handle);
}

/* An MI200's matrix instructions take subnormal f16 for zero, and gradients are often that small.
 * With either flag rocBLAS goes through bf16, which keeps their range but only 8 bits of them. The
 * flags differ in how it rounds; Pumice keeps every bit, and so has nothing to round. */
static pumice_precision precision_of(const struct gpu *gpu, const struct product *p)
{
    unsigned flags = (p->flags | gpu->flags_on) & ~gpu->flags_off;
    bool keeps = p->a.type == F16_R && flags & (FLAG_FP16_ALT_IMPL | FLAG_FP16_ALT_IMPL_RNZ);
    return keeps ? PUMICE_KEEP_SUBNORMALS : PUMICE_FULL_PRECISION;
}

/* The routine's status, from that of running its product. */
static int conclude(const struct gpu *gpu, const struct product *p, pumice_status status)
{
    if (status == PUMICE_OK)
        return SUCCESS;
    fprintf(stderr, "libpumice_rocblas: %s%s: %s\n", p->routine,
            gpu->lacking ? "" : " is left to rocBLAS", pumice_last_error());
    if (!gpu->lacking)
        return FORWARD;
    return status == PUMICE_NO_MEMORY          ? MEMORY_ERROR
           : status == PUMICE_INVALID_ARGUMENT ? INVALID_VALUE
                                               : INTERNAL_ERROR;
}

static struct config config_of(const struct product *p)
{
    return (struct config){.type = type_from_rocblas(p->a.type),
                           .b_type = type_from_rocblas(p->b.type),
                           .c_type = type_from_rocblas(p->d.type),
                           .scalar_type = type_from_rocblas(p->compute_type),
                           .no_fallback = true};
}

/* Completes the config. Gives the routine's status, or CONTINUE. */
static int read_handle(const struct gpu *gpu, const struct product *p, struct config *config)
{
    int pointer_mode;
    if (CALL(LIBRARY, rocblas_get_stream, (void *, void **), (p->handle, &config->stream)) ||
        CALL(LIBRARY, rocblas_get_pointer_mode, (void *, int *), (p->handle, &pointer_mode)))
        return FORWARD;
    config->device = gpu->device;
    config->precision = precision_of(gpu, p);
    config->scalars_on_device = pointer_mode == POINTER_MODE_DEVICE;
    return is_size_query(p->handle) ? SIZE_UNCHANGED : CONTINUE; /* its workspace is not used */
}

static int serve(struct product *p)
{
    const struct gpu *gpu = p->handle ? served_gpu() : NULL;
    struct config config = config_of(p);
    config.transpose_a = p->operation_a != OPERATION_NONE;
    config.transpose_b = p->operation_b != OPERATION_NONE;
    config.conjugate_a = p->operation_a == OPERATION_CONJUGATE_TRANSPOSE;
    config.conjugate_b = p->operation_b == OPERATION_CONJUGATE_TRANSPOSE;
    bool served = p->c.type == p->d.type && types_are_served(&config) && !is_packed(p);
    if (!gpu || (!served && !gpu->lacking))
        return FORWARD;

    int status = read_handle(gpu, p, &config);
    if (status == CONTINUE)
        status = check_sizes(p, &config);
    if (status == CONTINUE && config.scalar_type)
        status = check_pointers(p, &config);
    if (status == CONTINUE)
        status = check_in_place(p);
    if (status != CONTINUE)
        return status;
    if (!served)
        return refuse_types(p);
    /* That flag asks only whether a solution index is good, and here any will do. */
    return p->flags & FLAG_CHECK_SOLUTION_INDEX ? SUCCESS
                                                : conclude(gpu, p, product_run(p, &config));
}

static int serve_gemv(const struct gemv *call)
{
    const struct gpu *gpu = call->handle ? served_gpu() : NULL;
    if (!gpu)
        return FORWARD;
    bool transposed = call->operation != OPERATION_NONE;
    struct product p = gemv_as_product(call, transposed);
    struct config config = config_of(&p);
    config.transpose_b = !transposed;
    config.conjugate_b = call->operation == OPERATION_CONJUGATE_TRANSPOSE;
    int status = read_handle(gpu, &p, &config);
    if (status == CONTINUE)
        status = check_gemv_sizes(call);
    if (status == CONTINUE)
        status = check_pointers(&p, &config);
    return status == CONTINUE ? conclude(gpu, &p, gemv_run(&p, &config)) : status;
}

/* All that the real one does is load Tensile's kernels for the thread's device. */
EXPORTED void rocblas_initialize(void)
{
    static struct symbol symbol = {LIBRARY, "rocblas_initialize"};
    void (*real)(void) = (void (*)(void))symbol_find(&symbol);
    if (real && !served_gpu())
        real();
}

EXPORTED int hipStreamDestroy(void *stream)
{
    stream_forget(stream);
    return CALL("libamdhip64", hipStreamDestroy, (void *), (stream));
}

/* ---- The routines ---- */

/* NOLINTBEGIN(bugprone-macro-parentheses): `integer` is a type */
/* clang-format off */
#define OPERANDS(integer)                                                                          \
    SHAPE_PARAMETERS(integer), const void *a, int a_type, integer lda,                             \
    const void *b, int b_type, integer ldb, const void *beta,                                      \
    const void *c, int c_type, integer ldc, void *d, int d_type, integer ldd
#define OPERAND_ARGUMENTS                                                                          \
    SHAPE_ARGUMENTS, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, d, d_type, ldd
#define MATRICES                                                                                   \
    .a = {a, a_type, lda}, .b = {b, b_type, ldb}, .c = {c, c_type, ldc}, .d = {d, d_type, ldd}

#define CHOICES int compute, int algorithm, int32_t solution, uint32_t flags
#define CHOICE_ARGUMENTS compute, algorithm, solution, flags
#define CHOSEN .compute_type = compute, .flags = flags, .extended = true

#define GEMM_EX(name, integer)                                                                     \
    ROUTINE(name, (OPERANDS(integer), CHOICES), (OPERAND_ARGUMENTS, CHOICE_ARGUMENTS),             \
            MATRICES, CHOSEN, .count = 1)

#define GEMM_BATCHED_EX(name, integer)                                                             \
    ROUTINE(name, (OPERANDS(integer), integer count, CHOICES),                                     \
            (OPERAND_ARGUMENTS, count, CHOICE_ARGUMENTS),                                          \
            MATRICES, CHOSEN, .count = count, .indirect = true)

#define GEMM_STRIDED_EX(name, integer)                                                             \
    ROUTINE(name,                                                                                  \
            (SHAPE_PARAMETERS(integer), const void *a, int a_type, integer lda, int64_t a_step,    \
             const void *b, int b_type, integer ldb, int64_t b_step, const void *beta,             \
             const void *c, int c_type, integer ldc, int64_t c_step,                               \
             void *d, int d_type, integer ldd, int64_t d_step, integer count, CHOICES),            \
            (SHAPE_ARGUMENTS, a, a_type, lda, a_step, b, b_type, ldb, b_step, beta,                \
             c, c_type, ldc, c_step, d, d_type, ldd, d_step, count, CHOICE_ARGUMENTS),             \
            .a = {a, a_type, lda, a_step}, .b = {b, b_type, ldb, b_step},                          \
            .c = {c, c_type, ldc, c_step}, .d = {d, d_type, ldd, d_step}, CHOSEN, .count = count)

#define GEMV_ROUTINE(name, integer, parameters, arguments, ...)                                    \
    EXPORTED int name(void *handle, int operation, integer m, integer n, SPREAD parameters)        \
    {                                                                                              \
        int status = serve_gemv(&(struct gemv){#name, handle, operation, m, n, alpha, beta,        \
                                               __VA_ARGS__});                                      \
        return status != FORWARD ? status                                                          \
             : CALL(LIBRARY, name, (void *, int, integer, integer, SPREAD parameters),             \
                    (handle, operation, m, n, SPREAD arguments));                                  \
    }
#define SPREAD(...) __VA_ARGS__

#define GEMV(name, integer, type)                                                                  \
    GEMV_ROUTINE(name, integer,                                                                    \
                 (const void *alpha, const void *a, integer lda, const void *x, integer incx,      \
                  const void *beta, void *y, integer incy),                                        \
                 (alpha, a, lda, x, incx, beta, y, incy),                                          \
                 {a, type, lda}, {x, type, incx}, {y, type, incy}, .count = 1)

#define GEMV_BATCHED(name, integer, type)                                                          \
    GEMV_ROUTINE(name, integer,                                                                    \
                 (const void *alpha, const void *a, integer lda, const void *x, integer incx,      \
                  const void *beta, void *y, integer incy, integer count),                         \
                 (alpha, a, lda, x, incx, beta, y, incy, count),                                   \
                 {a, type, lda}, {x, type, incx}, {y, type, incy}, count, .indirect = true)

#define GEMV_STRIDED(name, integer, type)                                                          \
    GEMV_ROUTINE(name, integer,                                                                    \
                 (const void *alpha, const void *a, integer lda, int64_t a_step,                   \
                  const void *x, integer incx, int64_t x_step, const void *beta,                   \
                  void *y, integer incy, int64_t y_step, integer count),                           \
                 (alpha, a, lda, a_step, x, incx, x_step, beta, y, incy, y_step, count),           \
                 {a, type, lda, a_step}, {x, type, incx, x_step}, {y, type, incy, y_step}, count)
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses) */

GEMM(rocblas_hgemm, int32_t, F16_R, F16_R)
GEMM_BATCHED(rocblas_hgemm_batched, int32_t, F16_R, F16_R)
GEMM_STRIDED(rocblas_hgemm_strided_batched, int32_t, F16_R, F16_R)
GEMM(rocblas_sgemm, int32_t, F32_R, F32_R)
GEMM_BATCHED(rocblas_sgemm_batched, int32_t, F32_R, F32_R)
GEMM_STRIDED(rocblas_sgemm_strided_batched, int32_t, F32_R, F32_R)
GEMM(rocblas_dgemm, int32_t, F64_R, F64_R)
GEMM_BATCHED(rocblas_dgemm_batched, int32_t, F64_R, F64_R)
GEMM_STRIDED(rocblas_dgemm_strided_batched, int32_t, F64_R, F64_R)
GEMM(rocblas_cgemm, int32_t, F32_C, F32_C)
GEMM_BATCHED(rocblas_cgemm_batched, int32_t, F32_C, F32_C)
GEMM_STRIDED(rocblas_cgemm_strided_batched, int32_t, F32_C, F32_C)
GEMM(rocblas_zgemm, int32_t, F64_C, F64_C)
GEMM_BATCHED(rocblas_zgemm_batched, int32_t, F64_C, F64_C)
GEMM_STRIDED(rocblas_zgemm_strided_batched, int32_t, F64_C, F64_C)
GEMM_EX(rocblas_gemm_ex, int32_t)
GEMM_BATCHED_EX(rocblas_gemm_batched_ex, int32_t)
GEMM_STRIDED_EX(rocblas_gemm_strided_batched_ex, int32_t)

GEMM(rocblas_hgemm_64, int64_t, F16_R, F16_R)
GEMM_BATCHED(rocblas_hgemm_batched_64, int64_t, F16_R, F16_R)
GEMM_STRIDED(rocblas_hgemm_strided_batched_64, int64_t, F16_R, F16_R)
GEMM(rocblas_sgemm_64, int64_t, F32_R, F32_R)
GEMM_BATCHED(rocblas_sgemm_batched_64, int64_t, F32_R, F32_R)
GEMM_STRIDED(rocblas_sgemm_strided_batched_64, int64_t, F32_R, F32_R)
GEMM(rocblas_dgemm_64, int64_t, F64_R, F64_R)
GEMM_BATCHED(rocblas_dgemm_batched_64, int64_t, F64_R, F64_R)
GEMM_STRIDED(rocblas_dgemm_strided_batched_64, int64_t, F64_R, F64_R)
GEMM(rocblas_cgemm_64, int64_t, F32_C, F32_C)
GEMM_BATCHED(rocblas_cgemm_batched_64, int64_t, F32_C, F32_C)
GEMM_STRIDED(rocblas_cgemm_strided_batched_64, int64_t, F32_C, F32_C)
GEMM(rocblas_zgemm_64, int64_t, F64_C, F64_C)
GEMM_BATCHED(rocblas_zgemm_batched_64, int64_t, F64_C, F64_C)
GEMM_STRIDED(rocblas_zgemm_strided_batched_64, int64_t, F64_C, F64_C)
GEMM_EX(rocblas_gemm_ex_64, int64_t)
GEMM_BATCHED_EX(rocblas_gemm_batched_ex_64, int64_t)
GEMM_STRIDED_EX(rocblas_gemm_strided_batched_ex_64, int64_t)

GEMV(rocblas_sgemv, int32_t, F32_R)
GEMV_BATCHED(rocblas_sgemv_batched, int32_t, F32_R)
GEMV_STRIDED(rocblas_sgemv_strided_batched, int32_t, F32_R)
GEMV(rocblas_dgemv, int32_t, F64_R)
GEMV_BATCHED(rocblas_dgemv_batched, int32_t, F64_R)
GEMV_STRIDED(rocblas_dgemv_strided_batched, int32_t, F64_R)
GEMV(rocblas_cgemv, int32_t, F32_C)
GEMV_BATCHED(rocblas_cgemv_batched, int32_t, F32_C)
GEMV_STRIDED(rocblas_cgemv_strided_batched, int32_t, F32_C)
GEMV(rocblas_zgemv, int32_t, F64_C)
GEMV_BATCHED(rocblas_zgemv_batched, int32_t, F64_C)
GEMV_STRIDED(rocblas_zgemv_strided_batched, int32_t, F64_C)

GEMV(rocblas_sgemv_64, int64_t, F32_R)
GEMV_BATCHED(rocblas_sgemv_batched_64, int64_t, F32_R)
GEMV_STRIDED(rocblas_sgemv_strided_batched_64, int64_t, F32_R)
GEMV(rocblas_dgemv_64, int64_t, F64_R)
GEMV_BATCHED(rocblas_dgemv_batched_64, int64_t, F64_R)
GEMV_STRIDED(rocblas_dgemv_strided_batched_64, int64_t, F64_R)
GEMV(rocblas_cgemv_64, int64_t, F32_C)
GEMV_BATCHED(rocblas_cgemv_batched_64, int64_t, F32_C)
GEMV_STRIDED(rocblas_cgemv_strided_batched_64, int64_t, F32_C)
GEMV(rocblas_zgemv_64, int64_t, F64_C)
GEMV_BATCHED(rocblas_zgemv_batched_64, int64_t, F64_C)
GEMV_STRIDED(rocblas_zgemv_strided_batched_64, int64_t, F64_C)
