/* A contraction of two tensors, by the route that does the least work.
 *
 * An index that only one operand has, and the result lacks, is summed first. Each other index
 * belongs to the batch, to m, to n or to k. If that leaves no real matrix product, one sweep does
 * the rest. Otherwise GEMM does, and uses a tensor where it lies if the indices of each role merge
 * into one stride, and one of its matrix's two strides is 1. Any other tensor is staged: an operand
 * is copied or summed into the workspace, and C is copied from there.
 *
 * A sweep copies and sums complex numbers part by part, but cannot multiply them. So those always
 * go on to GEMM. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"
#include "kernels/gemm/complex/args.h"
#include "ops/checks.h"
#include "ops/contract/equation.h"
#include "ops/contract/sweep.h"
#include "ops/gemm/gemm.h"
#include "runtime/memory.h"
#include "runtime/queue.h"

enum role { BATCH, M, N, K, ONLY_A, ONLY_B, ROLES };

/* Of each tensor's rows and columns. */
static const enum role sides[TENSORS][2] = {{M, K}, {K, N}, {M, N}};

struct index {
    enum role role;
    int64_t size;
    int64_t given[TENSORS],
        strides[TENSORS]; /* before and after staging; 0 where a tensor lacks it */
};

/* A tensor as GEMM sees it. */
struct matrices {
    int64_t step, stride;
    bool transposed;
};

struct contraction {
    pumice_queue *queue;
    pumice_contract_params params;
    pumice_view views[TENSORS];
    struct index indices[2 * PUMICE_MOST_AXES]; /* of sizes other than 1; by role, slowest first */
    int count;
    int64_t extents[ROLES];
    struct matrices matrices[TENSORS];
    bool is_swept; /* GEMM has no part in it */
    bool summed[2], staged[TENSORS];
    pumice_type staged_types[TENSORS];
    void *offsets[TENSORS], *partial_sums; /* in the workspace */
    struct bump_allocator room;            /* for those */
    pumice_gemm_batch batch;
};

static pumice_type type_of(const struct contraction *job, enum tensor tensor)
{
    return tensor == OF_C ? job->params.c_type : job->params.type;
}

/* Such a call goes to GEMM whole, since a sweep's order of sums follows its sizes. */
static bool is_invariant(const struct contraction *job)
{
    return job->params.flags & PUMICE_BATCH_INVARIANT;
}

static bool reads_c(const pumice_contract_params *p)
{
    return p->beta != 0 || p->beta_imaginary != 0;
}

/* ---- Checking ---- */

static pumice_status import_view(const pumice_view *given, enum tensor tensor, pumice_view *view)
{
    char name = "abc"[tensor];
    if (!given)
        return INVALID("`%c` is NULL", name);
    TRY(struct_import(view, sizeof *view, given, "pumice_view"));
    if (view->rank < 0 || view->rank > PUMICE_MOST_AXES || (view->rank && !view->shape))
        return INVALID("`%c` must have a `shape`, and a `rank` from 0 to %d, not %" PRId32, name,
                       PUMICE_MOST_AXES, view->rank);
    int64_t elements = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t size = view->shape[axis], stride = view->strides ? view->strides[axis] : 0;
        if (size < 0 || !extent_fits(elements, size, sizeof(double)) || stride == INT64_MIN ||
            !extent_fits(MAX(size, 1), llabs(stride), sizeof(double)))
            return INVALID("`%c` has a negative size, or reaches past 2^53 elements, in axis %d",
                           name, axis);
        elements *= MAX(size, 1);
    }
    return PUMICE_OK;
}

static pumice_status read_equation(const pumice_contract_params *given, struct contraction *job,
                                   struct equation *equation)
{
    pumice_contract_params *p = &job->params;
    TRY(struct_import(p, sizeof *p, given, "pumice_contract_params"));
    if (!p->equation)
        return INVALID("`equation` is NULL");
    TRY(import_view(p->a, OF_A, &job->views[OF_A]));
    TRY(import_view(p->b, OF_B, &job->views[OF_B]));
    return equation_read(p->equation, job->views, equation);
}

static pumice_status check_result(struct contraction *job, const struct equation *equation)
{
    const pumice_view *c = &job->views[OF_C];
    TRY(import_view(job->params.c, OF_C, &job->views[OF_C]));
    if (c->rank != equation->ranks[OF_C])
        return INVALID("`c` has %" PRId32 " axes, and the result %d", c->rank,
                       equation->ranks[OF_C]);
    for (int axis = 0; axis < c->rank; axis++) {
        int64_t size = equation->sizes[equation->labels[OF_C][axis]];
        if (c->shape[axis] != size)
            return INVALID("axis %d of `c` has the size %" PRId64 ", and the result's %" PRId64,
                           axis, c->shape[axis], size);
        if (size > 1 && c->strides && !c->strides[axis])
            return INVALID("axis %d of `c` has a stride of 0, so its elements overlap", axis);
    }
    return PUMICE_OK;
}

/* ---- Indices ---- */

/* Returns whether the tensor varies along the label. A diagonal takes all its axes' steps at once.
 */
static bool find_stride(const struct equation *equation, enum tensor tensor,
                        const pumice_view *view, int label, int64_t *stride)
{
    bool varies = false;
    int64_t dense = 1;
    for (int axis = view->rank - 1; axis >= 0; dense *= view->shape[axis--])
        if (equation->labels[tensor][axis] == label && view->shape[axis] != 1) {
            *stride += view->strides ? view->strides[axis] : dense;
            varies = true;
        }
    return varies;
}

/* The result sets the order of its indices, and the larger operand that of k. Where the sizes must
 * not change the order of a sum, B counts as the larger. */
static bool goes_before(const struct index *a, const struct index *b, enum tensor larger)
{
    enum tensor judge = a->role == K ? larger : OF_C;
    return a->role != b->role ? a->role < b->role : a->strides[judge] > b->strides[judge];
}

static pumice_status list_indices(struct contraction *job, const struct equation *equation)
{
    int64_t *extents = job->extents;
    for (enum role role = BATCH; role < ROLES; role++)
        extents[role] = 1;
    for (int label = 0; label < LABELS; label++) {
        struct index index = {.size = equation->sizes[label]};
        if (index.size < 0 || index.size == 1)
            continue;
        bool in[TENSORS];
        for (enum tensor t = OF_A; t < TENSORS; t++)
            in[t] = find_stride(equation, t, &job->views[t], label, &index.strides[t]);
        memcpy(index.given, index.strides, sizeof index.given);
        if (in[OF_C])
            index.role = !in[OF_B] ? M : !in[OF_A] ? N : BATCH;
        else
            index.role = (in[OF_A] && in[OF_B]) || !index.size || is_invariant(job) ? K
                         : in[OF_A]                                                 ? ONLY_A
                                                                                    : ONLY_B;
        if (!extent_fits(extents[index.role], index.size, sizeof(double)))
            return INVALID("each result would be a sum of over 2^53 products");
        extents[index.role] *= index.size;
        job->indices[job->count++] = index;
    }
    enum tensor larger = extents[M] >= extents[N] && !is_invariant(job) ? OF_A : OF_B;
    for (int i = 1; i < job->count; i++)
        for (struct index *at = &job->indices[i];
             at > job->indices && goes_before(at, at - 1, larger); at--) {
            struct index moved = at[0];
            at[0] = at[-1];
            at[-1] = moved;
        }
    return PUMICE_OK;
}

/* Whether a role's indices make one stride in the tensor. It is 0 if there are none. */
static bool merge(const struct contraction *job, enum tensor tensor, enum role role,
                  int64_t *stride)
{
    bool first = true;
    *stride = 0;
    for (const struct index *index = job->indices; index < job->indices + job->count; index++) {
        if (index->role != role)
            continue;
        int64_t own = index->strides[tensor];
        if (own < 0 || (!first && *stride != own * index->size))
            return false;
        *stride = own;
        first = false;
    }
    return true;
}

static bool find_matrices(const struct contraction *job, enum tensor tensor, struct matrices *found)
{
    int64_t strides[2];
    if (!merge(job, tensor, BATCH, &found->step) ||
        !merge(job, tensor, sides[tensor][0], &strides[0]) ||
        !merge(job, tensor, sides[tensor][1], &strides[1]))
        return false;
    for (int slow = 0; slow < 2; slow++) {
        int64_t lines = job->extents[sides[tensor][slow]],
                length = job->extents[sides[tensor][!slow]];
        found->stride = lines > 1 ? strides[slow] : length;
        found->transposed = slow;
        bool apart = tensor != OF_C || job->extents[BATCH] == 1 || found->step >= length;
        if ((length == 1 || strides[!slow] == 1) && found->stride >= length && apart)
            return true;
    }
    return false;
}

/* ---- Staging ---- */

static bool has_role(enum tensor tensor, enum role role)
{
    return role == BATCH || role == sides[tensor][0] || role == sides[tensor][1];
}

static int64_t least_stride(const struct contraction *job, enum tensor tensor, enum role role)
{
    int64_t least = INT64_MAX;
    for (const struct index *index = job->indices; index < job->indices + job->count; index++)
        if (index->role == role && index->given[tensor])
            least = MIN(least, llabs(index->given[tensor]));
    return least;
}

/* Gives the tensor a twin of dense matrices in the workspace: one, if the whole batch shares it.
 * They lie the way that the tensor does, which spares a transposition. */
static pumice_status stage(struct contraction *job, enum tensor tensor, pumice_type type)
{
    int64_t step, count = 1;
    bool shared = merge(job, tensor, BATCH, &step) && !step;
    const enum role *side = sides[tensor];
    bool turned = least_stride(job, tensor, side[0]) < least_stride(job, tensor, side[1]);
    const enum role fastest_first[] = {side[!turned], side[turned], BATCH};
    for (int i = 0; i < COUNT_OF(fastest_first) - shared; i++)
        for (int at = job->count - 1; at >= 0; at--) {
            struct index *index = &job->indices[at];
            if (index->role != fastest_first[i])
                continue;
            if (!extent_fits(count, index->size, sizeof(double)))
                return INVALID("`%c` is too large once it is broadcast", "abc"[tensor]);
            index->strides[tensor] = count;
            count *= index->size;
        }
    job->staged[tensor] = true;
    job->staged_types[tensor] = type;
    job->offsets[tensor] = bump_allocate(&job->room, count, (size_t)pumice_type_bytes(type));
    return PUMICE_OK;
}

static void *address_of(const struct contraction *job, enum tensor tensor, const void *workspace)
{
    return job->staged[tensor] ? (void *)((uintptr_t)workspace + (uintptr_t)job->offsets[tensor])
                               : job->views[tensor].data;
}

static bool is_summed_first(const struct contraction *job, const struct index *index)
{
    return index->role >= ONLY_A && job->summed[index->role - ONLY_A];
}

/* A complex tensor is a real one with one more axis. */
static void sweep_by_parts(struct sweep *sweep)
{
    for (struct sweep_axis *axis = sweep->axes; axis < sweep->axes + sweep->rank; axis++)
        axis->steps[OF_A] *= 2, axis->steps[OF_C] *= 2;
    sweep->axes[sweep->rank++] = (struct sweep_axis){2, {[OF_A] = 1, [OF_C] = 1}};
    sweep->types[OF_A] = sweep->types[OF_C] = part_type(sweep->types[OF_A]);
}

/* The sweep from a tensor to its twin, or `back`. */
static void describe_staging(const struct contraction *job, enum tensor tensor, bool back,
                             void *workspace, struct sweep *sweep)
{
    enum tensor given = back ? OF_C : OF_A, twin = back ? OF_A : OF_C;
    *sweep = (struct sweep){.alpha = 1};
    sweep->data[given] = job->views[tensor].data;
    sweep->types[given] = type_of(job, tensor);
    sweep->data[twin] = address_of(job, tensor, workspace);
    sweep->types[twin] = job->staged_types[tensor];
    for (const struct index *index = job->indices; index < job->indices + job->count; index++) {
        bool kept = has_role(tensor, index->role) && index->strides[tensor];
        if (!kept && (int)index->role != ONLY_A + (int)tensor)
            continue;
        struct sweep_axis *axis = &sweep->axes[sweep->rank++];
        axis->size = index->size;
        axis->steps[given] = index->given[tensor];
        axis->steps[twin] = kept ? index->strides[tensor] : 0;
    }
    if (is_complex(job->params.type))
        sweep_by_parts(sweep);
}

/* The sweep that takes the place of GEMM. */
static void describe_sweep(const struct contraction *job, void *workspace, struct sweep *sweep)
{
    const pumice_contract_params *p = &job->params;
    *sweep = (struct sweep){.alpha = p->alpha ? *p->alpha : 1, .beta = p->beta};
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++) {
        sweep->data[tensor] = address_of(job, tensor, workspace);
        sweep->types[tensor] =
            job->staged[tensor] ? job->staged_types[tensor] : type_of(job, tensor);
    }
    for (const struct index *index = job->indices; index < job->indices + job->count; index++)
        if (!is_summed_first(job, index))
            sweep->axes[sweep->rank++] = (struct sweep_axis){
                index->size, {index->strides[OF_A], index->strides[OF_B], index->strides[OF_C]}};
}

/* ---- The route ---- */

/* An operand's own indices are summed first if the other operand would have them gone over again.
 * Those sums are kept in the accumulators' type, where they can neither overflow nor lose digits.
 */
static pumice_status plan_first_sums(struct contraction *job)
{
    const int64_t *extents = job->extents;
    bool always = is_complex(job->params.type);
    job->summed[OF_A] = extents[ONLY_A] > 1 && (always || extents[N] > 1 || extents[ONLY_B] > 1);
    job->summed[OF_B] = extents[ONLY_B] > 1 && (always || extents[M] > 1);
    for (enum tensor tensor = OF_A; tensor <= OF_B; tensor++)
        if (job->summed[tensor])
            TRY(stage(job, tensor, type_info(job->params.type).accumulator));
    return PUMICE_OK;
}

/* A matrix times a vector reads each element once, so it is not worth a copy. */
static bool is_best_swept(struct contraction *job)
{
    enum { SHORT_DOT = 16 };
    const int64_t *extents = job->extents;
    if (is_invariant(job) || is_complex(job->params.type) ||
        (extents[K] > 1 && extents[M] > 1 && extents[N] > 1))
        return false;
    bool in_place = extents[ONLY_A] == 1 && extents[ONLY_B] == 1;
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++)
        in_place &= find_matrices(job, tensor, &job->matrices[tensor]);
    /* The CPU's GEMM would take these dot products one at a time, each across all the rows. */
    bool interleaved = extents[M] == extents[N] && extents[BATCH] > 1 &&
                       job->matrices[OF_A].step == 1 && !device_runs_kernels(job->queue->device);
    return !in_place || interleaved || extents[K] < (extents[M] == extents[N] ? SHORT_DOT : 2);
}

/* GEMM's operands have one type, so if one has been widened, all three are. */
static pumice_status plan_matrices(struct contraction *job, enum tensor first)
{
    pumice_type wide = type_info(job->params.type).accumulator;
    for (enum tensor tensor = first; tensor < TENSORS; tensor++) {
        pumice_type type = job->summed[OF_A] || job->summed[OF_B] ? wide : type_of(job, tensor);
        struct matrices *matrices = &job->matrices[tensor];
        if (!job->staged[tensor] &&
            (type != type_of(job, tensor) || !find_matrices(job, tensor, matrices)))
            TRY(stage(job, tensor, type));
        find_matrices(job, tensor, matrices);
    }
    return PUMICE_OK;
}

/* The sweeps run one after another, so they share the room for their partial sums. */
static void plan_partial_sums(struct contraction *job)
{
    struct sweep sweep;
    int64_t bytes = 0;
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++) {
        if (tensor == OF_C ? !job->is_swept : !job->summed[tensor])
            continue;
        if (tensor == OF_C)
            describe_sweep(job, NULL, &sweep);
        else
            describe_staging(job, tensor, false, NULL, &sweep);
        bytes = MAX(bytes, sweep_workspace_bytes(job->queue->device, &sweep));
    }
    job->partial_sums = bump_allocate(&job->room, bytes, 1);
}

static pumice_status check_data(const struct contraction *job, enum tensor tensor)
{
    return check_vector((const char[]){"abc"[tensor], '\0'}, job->views[tensor].data,
                        part_type(type_of(job, tensor)), 1);
}

static pumice_status check_types(const pumice_contract_params *p)
{
    if (!is_plain_float(part_type(p->type)))
        return INVALID("`type` is %s: it must be f16, bf16, f32, f64, c32 or c64",
                       type_name(p->type));
    if (is_complex(p->type) && p->c_type != p->type)
        return INVALID("`c_type` is %s: it must be %s, as `type` is", type_name(p->c_type),
                       type_name(p->type));
    if (is_complex(p->type))
        return PUMICE_OK;
    TRY(gemm_check_real_scalars(p->type, p->alpha_imaginary, p->beta_imaginary));
    return gemm_check_types(p->type, p->c_type);
}

static pumice_status start_call(const pumice_contract_params *given, struct contraction *job)
{
    struct equation equation;
    pumice_contract_params *p = &job->params;
    TRY(read_equation(given, job, &equation));
    TRY(check_result(job, &equation));
    TRY(list_indices(job, &equation));
    p->c_type = p->c_type ? p->c_type : p->type;
    TRY(check_types(p));
    TRY(gemm_check_options(p->precision, p->flags));
    if (!job->extents[BATCH] || !job->extents[M] || !job->extents[N]) {
        job->extents[M] = job->extents[N] = job->extents[K] = 0;
        return PUMICE_OK;
    }
    TRY(check_data(job, OF_C));
    if (!job->extents[K] || (p->alpha && *p->alpha == 0 && p->alpha_imaginary == 0))
        return plan_matrices(job, OF_C);
    TRY(check_data(job, OF_A));
    TRY(check_data(job, OF_B));
    TRY(plan_first_sums(job));
    job->is_swept = is_best_swept(job);
    if (!job->is_swept)
        TRY(plan_matrices(job, OF_A));
    plan_partial_sums(job);
    return PUMICE_OK;
}

/* ---- The work ---- */

static pumice_gemm_params product_of(struct contraction *job, void *workspace)
{
    const pumice_contract_params *p = &job->params;
    struct matrices a = job->matrices[OF_A], b = job->matrices[OF_B], c = job->matrices[OF_C];
    job->batch =
        (pumice_gemm_batch){sizeof job->batch, job->extents[BATCH], a.step, b.step, c.step};
    return (pumice_gemm_params){
        .size = sizeof(pumice_gemm_params),
        .m = job->extents[M],
        .n = job->extents[N],
        .k = job->extents[K],
        .type = job->staged[OF_A] ? job->staged_types[OF_A] : p->type,
        .c_type = job->staged[OF_C] ? job->staged_types[OF_C] : p->c_type,
        .layout = c.transposed ? PUMICE_COLUMN_MAJOR : PUMICE_ROW_MAJOR,
        .transpose_a = a.transposed != c.transposed,
        .transpose_b = b.transposed != c.transposed,
        .a = address_of(job, OF_A, workspace),
        .b = address_of(job, OF_B, workspace),
        .c = address_of(job, OF_C, workspace),
        .lda = a.stride,
        .ldb = b.stride,
        .ldc = c.stride,
        .alpha = p->alpha,
        .beta = p->beta,
        .precision = p->precision,
        .batch = &job->batch,
        .flags = p->flags,
        .conjugate_a = p->conjugate_a,
        .conjugate_b = p->conjugate_b,
        .alpha_imaginary = p->alpha_imaginary,
        .beta_imaginary = p->beta_imaginary,
    };
}

static pumice_status run_sweep(const struct contraction *job, const struct sweep *sweep,
                               const void *workspace)
{
    return sweep_enqueue(job->queue, sweep,
                         (void *)((uintptr_t)workspace + (uintptr_t)job->partial_sums));
}

/* The caller's workspace holds what this file plans for, and then the product's own. */
static pumice_status multiply(struct contraction *job, char *workspace)
{
    struct sweep sweep;
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++) {
        if (job->staged[tensor] || job->is_swept)
            TRY(memory_for_kernels(job->queue->device, (const char[]){"abc"[tensor], '\0'},
                                   (const void **)&job->views[tensor].data));
        if (!job->staged[tensor] || (tensor == OF_C && !reads_c(&job->params)))
            continue;
        describe_staging(job, tensor, false, workspace, &sweep);
        TRY(run_sweep(job, &sweep, workspace));
    }
    if (job->is_swept) {
        describe_sweep(job, workspace, &sweep);
        return run_sweep(job, &sweep, workspace);
    }
    pumice_gemm_params product = product_of(job, workspace);
    if (job->params.workspace) {
        product.workspace = (char *)job->params.workspace + job->room.bytes;
        product.workspace_bytes = job->params.workspace_bytes - (uint64_t)job->room.bytes;
    }
    TRY(pumice_gemm(job->queue, &product));
    if (!job->staged[OF_C])
        return PUMICE_OK;
    describe_staging(job, OF_C, true, workspace, &sweep);
    return run_sweep(job, &sweep, workspace);
}

/* ---- The calls ---- */

pumice_status pumice_contract(pumice_queue *queue, const pumice_contract_params *params)
{
    REQUIRE(queue);
    struct contraction job = {.queue = queue};
    TRY(start_call(params, &job));
    if (!job.room.bytes)
        return multiply(&job, NULL);

    struct workspace workspace = {job.params.workspace, job.params.workspace_bytes};
    TRY(queue_lock(queue));
    TRY(queue_unlock(queue, workspace_begin(queue, &workspace, job.room.bytes)));
    struct outcome outcome = {0};
    outcome_note(&outcome, multiply(&job, workspace.memory));
    if (!workspace.given)
        outcome_note(&outcome, pumice_queue_free(queue, workspace.memory));
    return outcome_return(&outcome);
}

pumice_status pumice_contract_plan(pumice_queue *queue, const pumice_contract_params *params,
                                   pumice_plan *plan)
{
    REQUIRE(queue);
    struct contraction job = {.queue = queue};
    TRY(start_call(params, &job));
    pumice_plan ours = {.size = sizeof ours};
    pumice_gemm_params product = product_of(&job, (void *)WORKSPACE_ALIGNMENT);
    if (job.is_swept) {
        ours.kernel = "sweep";
        text_append(ours.reason, sizeof ours.reason,
                    "element by element, as there is no matrix product");
    } else {
        TRY(pumice_gemm_plan(queue, &product, &ours));
    }
    ours.workspace_bytes += (uint64_t)job.room.bytes;
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++)
        if (job.staged[tensor])
            text_append(ours.reason, sizeof ours.reason, "; %c is %s", "ABC"[tensor],
                        tensor != OF_C && job.summed[tensor] ? "summed first" : "copied");
    return struct_export(plan, &ours, sizeof ours, "pumice_plan");
}

pumice_status pumice_contract_shape(const pumice_contract_params *given, int32_t *rank,
                                    int64_t shape[PUMICE_MOST_AXES])
{
    REQUIRE(rank);
    REQUIRE(shape);
    struct contraction job = {0};
    struct equation equation;
    TRY(read_equation(given, &job, &equation));
    *rank = equation.ranks[OF_C];
    for (int axis = 0; axis < *rank; axis++)
        shape[axis] = equation.sizes[equation.labels[OF_C][axis]];
    return PUMICE_OK;
}
