/* A shortcut for one small product of f32 or f64 on the CPU.
 *
 * Importing the parameters, checking them and selecting a kernel take ten times as long as the
 * arithmetic of a 4 x 4 product. So the plainest calls go straight to the unpacked loops, and get
 * the same bits. Whatever is unusual or wrong is left to the full path, which
 * therefore gives every message. */
#include <string.h>

#include "base/util.h"
#include "ops/gemm/families/cpu_job.h"
#include "ops/gemm/tuning.h"
#include "runtime/owner.h"
#include "runtime/trace.h"

/* The loops for f32 and f64, and the longest side that may go to them. That is 0 until the shortcut
 * is prepared. It is then a power of two, too short for any call that the log or the tuning file
 * must see. */
static _Atomic(const struct cpu_gemm *) usual_loops[2];
static atomic_int longest_side;

static __attribute__((noinline, cold)) void prepare(const pumice_device *cpu)
{
    const struct tuning *tuning = tuning_for(cpu);
    int side = tuning && !shape_log_is_open() ? MOST_DEPTH : 1;
    while (side > 1 && tuning_has_within(tuning, side))
        side /= 2;
    usual_loops[0] = cpu_loops(PUMICE_F32, cpu_isa());
    usual_loops[1] = cpu_loops(PUMICE_F64, cpu_isa());
    longest_side = side;
}

/* Too small for a second thread. Single rows and columns have loops of their own, with other bits.
 */
GEMM_INLINE bool is_small(const struct cpu_product *p)
{
    uint64_t sides = ((uint64_t)p->m - 1) | ((uint64_t)p->n - 1) | ((uint64_t)p->k - 1);
    return sides < (uint64_t)longest_side && p->m > 1 && p->n > 1 &&
           p->m * p->n * p->k < 2 * (int64_t)PRODUCTS_PER_THREAD;
}

GEMM_INLINE bool has_usual_arrays(const struct cpu_product *p, uintptr_t element_bytes)
{
    uintptr_t addresses = (uintptr_t)p->a.data | (uintptr_t)p->b.data | (uintptr_t)p->c;
    return p->a.data && p->b.data && p->c && !(addresses & (element_bytes - 1)) &&
           (p->a.stride | p->b.stride | p->ldc) < USUAL_STRIDE_LIMIT;
}

/* The product's loop, or NULL if it must take the full path. */
GEMM_INLINE product_loop *loop_for(const struct cpu_product *p)
{
    bool is_f64 = p->a.type == PUMICE_F64;
    if (!is_small(p) || (!is_f64 && p->a.type != PUMICE_F32) ||
        !has_usual_arrays(p, is_f64 ? 8 : 4) || p->alpha == 0 || trace_active())
        return NULL;
    const struct cpu_gemm *loops = usual_loops[is_f64];
    if (!p->b.k_major)
        return loops->multiply_in_place;
    return p->k <= loops->deepest_turned ? loops->multiply_turned : NULL;
}

/* ---- From libpumice_blas ---- */

bool pumice_detail_multiply(const struct cpu_product *product)
{
    product_loop *loop = loop_for(product);
    if (!loop || !are_surely_on_host(product->a.data, product->b.data, product->c))
        return false;
    loop(product);
    return true;
}

/* ---- From pumice_gemm ---- */

/* Every member from `bias` on is an option, whose default is zero. So are those yet to be added. */
static bool has_options(const pumice_gemm_params *p)
{
    uint64_t all = 0, word;
    _Pragma("GCC unroll 64") for (size_t at = offsetof(pumice_gemm_params, bias); at < sizeof *p;
                                  at += sizeof word)
    {
        memcpy(&word, (const char *)p + at, sizeof word);
        all |= word;
    }
    return all;
}

GEMM_INLINE bool import_operand(struct cpu_operand *operand, const pumice_gemm_params *p, bool is_a,
                                bool by_rows)
{
    bool k_major = is_a ? by_rows != p->transpose_a : by_rows == p->transpose_b;
    int64_t span = k_major ? p->k : is_a ? p->m : p->n, stride = is_a ? p->lda : p->ldb;
    *operand = (struct cpu_operand){is_a ? p->a : p->b, p->type, k_major, stride ? stride : span};
    return operand->stride >= span;
}

/* `by_rows` is a constant. A column-major product is turned into its transpose. */
GEMM_INLINE bool import_arrays(struct cpu_product *product, const pumice_gemm_params *p,
                               bool by_rows)
{
    product->m = by_rows ? p->m : p->n, product->n = by_rows ? p->n : p->m, product->k = p->k;
    product->c = p->c, product->ldc = p->ldc ? p->ldc : product->n;
    return product->ldc >= product->n &&
           import_operand(by_rows ? &product->a : &product->b, p, true, by_rows) &&
           import_operand(by_rows ? &product->b : &product->a, p, false, by_rows);
}

static bool import_product(struct cpu_product *product, const pumice_gemm_params *p)
{
    if (!p || p->size != sizeof *p || (p->c_type && p->c_type != p->type) || has_options(p))
        return false;
    product->alpha = p->alpha ? *p->alpha : 1, product->beta = p->beta;
    if (p->layout == PUMICE_ROW_MAJOR)
        return import_arrays(product, p, true);
    return p->layout == PUMICE_COLUMN_MAJOR && import_arrays(product, p, false);
}

/* From glibc 2.32, which a wheel must not require. */
extern char is_single_threaded __asm__("__libc_single_threaded") __attribute__((weak));

GEMM_INLINE bool run_now(pumice_queue *queue, product_loop *loop, const struct cpu_product *product)
{
    if (queue->capturing || queue->dormant)
        return false;
    queue->unmarked = true;
    loop(product);
    return true;
}

bool gemm_take_shortcut(pumice_queue *queue, const pumice_gemm_params *params)
{
    struct cpu_product product;
    if (device_runs_kernels(queue->device) || !import_product(&product, params))
        return false;
    product_loop *loop = loop_for(&product);
    if (!loop) {
        if (!longest_side) /* for the next call */
            prepare(queue->device);
        return false;
    }
    if (&is_single_threaded && is_single_threaded)
        return run_now(queue, loop, &product);
    if (!mutex_try_lock_briefly(&queue->lock))
        return false;
    bool ran = run_now(queue, loop, &product);
    mutex_unlock_briefly(&queue->lock);
    return ran;
}
