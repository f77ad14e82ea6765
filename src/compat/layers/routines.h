/* Defining a layer's routines. The file that does so has LIBRARY, the name of the vendor's library,
 * and `int serve(struct product *)`, which gives the vendor's status, or FORWARD.
 *
 * rocBLAS and cuBLAS agree on the parameters of every routine that has its type in its name. */
#pragma once

#include "compat/layers/product.h"
#include "compat/layers/symbols.h"

#define EXPORTED __attribute__((visibility("default")))

enum { FORWARD = -2 };

/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are types and lists */
/* clang-format off */
#define ROUTINE(name, parameters, arguments, ...)                                                  \
    EXPORTED int name parameters                                                                   \
    {                                                                                              \
        int status = serve(&(struct product){#name, handle, operation_a, operation_b, m, n, k,     \
                                             .alpha = alpha, .beta = beta, __VA_ARGS__});          \
        return status == FORWARD ? CALL(LIBRARY, name, parameters, arguments) : status;            \
    }

/* How every routine's parameters begin. */
#define SHAPE_PARAMETERS(integer)                                                                  \
    void *handle, int operation_a, int operation_b, integer m, integer n, integer k,               \
    const void *alpha
#define SHAPE_ARGUMENTS handle, operation_a, operation_b, m, n, k, alpha

#define GEMM(name, integer, type, compute)                                                         \
    ROUTINE(name,                                                                                  \
            (SHAPE_PARAMETERS(integer), const void *a, integer lda, const void *b, integer ldb,    \
             const void *beta, void *c, integer ldc),                                              \
            (SHAPE_ARGUMENTS, a, lda, b, ldb, beta, c, ldc),                                       \
            .a = {a, type, lda}, .b = {b, type, ldb}, .c = {c, type, ldc}, .d = {c, type, ldc},    \
            .compute_type = compute, .count = 1)

#define GEMM_BATCHED(name, integer, type, compute)                                                 \
    ROUTINE(name,                                                                                  \
            (SHAPE_PARAMETERS(integer), const void *a, integer lda, const void *b, integer ldb,    \
             const void *beta, void *c, integer ldc, integer count),                               \
            (SHAPE_ARGUMENTS, a, lda, b, ldb, beta, c, ldc, count),                                \
            .a = {a, type, lda}, .b = {b, type, ldb}, .c = {c, type, ldc}, .d = {c, type, ldc},    \
            .compute_type = compute, .count = count, .indirect = true)

#define GEMM_STRIDED(name, integer, type, compute)                                                 \
    ROUTINE(name,                                                                                  \
            (SHAPE_PARAMETERS(integer), const void *a, integer lda, int64_t a_step,                \
             const void *b, integer ldb, int64_t b_step, const void *beta,                         \
             void *c, integer ldc, int64_t c_step, integer count),                                 \
            (SHAPE_ARGUMENTS, a, lda, a_step, b, ldb, b_step, beta, c, ldc, c_step, count),        \
            .a = {a, type, lda, a_step}, .b = {b, type, ldb, b_step},                              \
            .c = {c, type, ldc, c_step}, .d = {c, type, ldc, c_step},                              \
            .compute_type = compute, .count = count)
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses) */
