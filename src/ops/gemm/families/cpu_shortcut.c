/* A shortcut for one small product of f32 or f64 on the CPU.
 *
 * Importing the parameters, checking them and selecting a kernel take ten times as long as the
 * arithmetic of a 4 x 4 product. So the plainest calls go straight to the loop that they would have
 * come to, and get the same bits. Whatever is unusual or wrong is left to the full path, which
 * therefore gives every message. */
#include <string.h>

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

static bool import_operand(struct cpu_operand *operand, const pumice_gemm_params *p, bool is_a)
{
    bool by_rows = p->layout == PUMICE_ROW_MAJOR;
    bool k_major = is_a ? by_rows != p->transpose_a : by_rows == p->transpose_b;
    int64_t span = k_major ? p->k : is_a ? p->m : p->n, stride = is_a ? p->lda : p->ldb;
    *operand = (struct cpu_operand){is_a ? p->a : p->b, p->type, k_major ? OP_K_MAJOR : OP_MN_MAJOR,
                                    stride ? stride : span};
    return operand->data && is_within(operand->stride, span, LONGEST_STRIDE);
}

/* Single rows and columns have loops of their own, with other bits. */
static bool import_product(struct cpu_product *product, const pumice_gemm_params *p)
{
    if (!is_within(p->m, 2, LONGEST_SIDE) || !is_within(p->n, 2, LONGEST_SIDE) ||
        !is_within(p->k, 1, LONGEST_SIDE) || (p->type != PUMICE_F32 && p->type != PUMICE_F64) ||
        (p->c_type && p->c_type != p->type) || (unsigned)p->layout > PUMICE_COLUMN_MAJOR ||
        has_options(p))
        return false;
    bool by_rows = p->layout == PUMICE_ROW_MAJOR;
    product->m = by_rows ? p->m : p->n, product->n = by_rows ? p->n : p->m, product->k = p->k;
    product->c = p->c, product->ldc = p->ldc ? p->ldc : product->n;
    product->alpha = p->alpha ? *p->alpha : 1, product->beta = p->beta;
    uintptr_t addresses = (uintptr_t)p->a | (uintptr_t)p->b | (uintptr_t)p->c;
    return import_operand(by_rows ? &product->a : &product->b, p, true) &&
           import_operand(by_rows ? &product->b : &product->a, p, false) && p->c &&
           is_within(product->ldc, product->n, LONGEST_STRIDE) && product->alpha != 0 &&
           !(addresses & (p->type == PUMICE_F64 ? 7 : 3));
}

bool gemm_take_shortcut(pumice_queue *queue, const pumice_gemm_params *params)
{
    struct cpu_product product;
    if (device_runs_kernels(queue->device) || !params || params->size != sizeof *params ||
        !import_product(&product, params))
        return false;
    if (!prepared)
        prepare(queue->device);
    const struct cpu_gemm *loops = usual_loops[params->type == PUMICE_F64];
    if (!loops || trace_active())
        return false;
    mutex_lock(&queue->lock);
    bool runs_now = !queue->capturing && !queue->dormant;
    if (runs_now) {
        queue->unmarked = true;
        (product.b.op == OP_K_MAJOR ? loops->multiply_turned : loops->multiply_in_place)(&product);
    }
    mutex_unlock(&queue->lock);
    return runs_now;
}
