/* A shortcut for one small product of f32 or f64 on the CPU.
 *
 * Importing the parameters, checking them and selecting a kernel take ten times as long as the
 * arithmetic of a 4 x 4 product. So the plainest calls go straight to the loop that they would have
 * come to, and get the same bits. Whatever is unusual or wrong is left to the full path, which
 * therefore gives every message. */
#include <string.h>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#define HAS_ONE_THREAD __libc_single_threaded
#else
#define HAS_ONE_THREAD false
#endif

#include "base/util.h"
#include "ops/gemm/families/cpu_job.h"
#include "ops/gemm/tuning.h"
#include "runtime/trace.h"

enum { LONGEST_SIDE = 64, LONGEST_STRIDE = USUAL_STRIDE_LIMIT };

/* The loops for f32 and f64. They are NULL if calls must be seen by the log or the tuning file. */
static _Atomic(const struct cpu_gemm *) usual_loops[2];
static atomic_bool prepared;

static __attribute__((noinline, cold)) void prepare(const pumice_device *cpu)
{
    const struct tuning *tuning = tuning_for(cpu);
    if (!shape_log_is_open() && tuning && !tuning_has_within(tuning, LONGEST_SIDE)) {
        usual_loops[0] = cpu_loops(PUMICE_F32, cpu_isa());
        usual_loops[1] = cpu_loops(PUMICE_F64, cpu_isa());
    }
    prepared = true;
}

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

static bool is_within(int64_t value, int64_t least, int64_t most)
{
    return value >= least && value <= most;
}

GEMM_INLINE bool import_operand(struct cpu_operand *operand, const pumice_gemm_params *p, bool is_a,
                                bool by_rows)
{
    bool k_major = is_a ? by_rows != p->transpose_a : by_rows == p->transpose_b;
    int64_t span = k_major ? p->k : is_a ? p->m : p->n, stride = is_a ? p->lda : p->ldb;
    operand->data = is_a ? p->a : p->b;
    operand->type = p->type;
    operand->op = k_major ? OP_K_MAJOR : OP_MN_MAJOR;
    operand->stride = stride ? stride : span;
    return operand->data && is_within(operand->stride, span, LONGEST_STRIDE);
}

/* `by_rows` is a constant. A column-major product is turned into its transpose. */
GEMM_INLINE bool import_arrays(struct cpu_product *product, const pumice_gemm_params *p,
                               bool by_rows)
{
    product->m = by_rows ? p->m : p->n, product->n = by_rows ? p->n : p->m, product->k = p->k;
    product->c = p->c, product->ldc = p->ldc ? p->ldc : product->n;
    return p->c && is_within(product->ldc, product->n, LONGEST_STRIDE) &&
           import_operand(by_rows ? &product->a : &product->b, p, true, by_rows) &&
           import_operand(by_rows ? &product->b : &product->a, p, false, by_rows);
}

/* Single rows and columns have loops of their own, with other bits. */
static bool import_product(struct cpu_product *product, const pumice_gemm_params *p)
{
    uintptr_t addresses = (uintptr_t)p->a | (uintptr_t)p->b | (uintptr_t)p->c;
    bool suits =
        p->type == PUMICE_F64 ? addresses % 8 == 0 : p->type == PUMICE_F32 && addresses % 4 == 0;
    if (!is_within(p->m, 2, LONGEST_SIDE) || !is_within(p->n, 2, LONGEST_SIDE) ||
        !is_within(p->k, 1, LONGEST_SIDE) || !suits || (p->c_type && p->c_type != p->type) ||
        has_options(p) || (p->alpha && *p->alpha == 0))
        return false;
    product->alpha = p->alpha ? *p->alpha : 1, product->beta = p->beta;
    if (p->layout == PUMICE_ROW_MAJOR)
        return import_arrays(product, p, true);
    return p->layout == PUMICE_COLUMN_MAJOR && import_arrays(product, p, false);
}

GEMM_INLINE bool run_now(pumice_queue *queue, product_loop *loop, const struct cpu_product *product)
{
    if (queue->capturing || queue->dormant)
        return false;
    queue->unmarked = true;
    loop(product);
    return true;
}

static __attribute__((noinline)) bool run_locked(pumice_queue *queue, product_loop *loop,
                                                 const struct cpu_product *product)
{
    MUTEX_GUARD(&queue->lock);
    return run_now(queue, loop, product);
}

bool gemm_take_shortcut(pumice_queue *queue, const pumice_gemm_params *params)
{
    struct cpu_product product;
    if (device_runs_kernels(queue->device) || !params || params->size != sizeof *params ||
        !import_product(&product, params))
        return false;
    const struct cpu_gemm *loops = usual_loops[params->type == PUMICE_F64];
    if (!loops && !prepared) /* for the next call */
        prepare(queue->device);
    if (!loops || trace_active())
        return false;
    product_loop *loop =
        product.b.op == OP_K_MAJOR ? loops->multiply_turned : loops->multiply_in_place;
    return HAS_ONE_THREAD ? run_now(queue, loop, &product) : run_locked(queue, loop, &product);
}
