/* A contraction as a batch of matrix products.
 *
 * Each index of the equation belongs to the batch, to m, to n or to k. A tensor is used where it
 * lies if the indices of each of those merge into one stride, and one of its matrix's two strides
 * is 1. Otherwise it is copied to the workspace, or for C from there. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"
#include "ops/checks.h"
#include "ops/contract/equation.h"
#include "ops/contract/permute.h"
#include "ops/gemm/gemm.h"
#include "runtime/memory.h"
#include "runtime/queue.h"

enum role { BATCH, M, N, K, ROLES };

/* Of each tensor's rows and columns. */
static const enum role sides[TENSORS][2] = {{M, K}, {K, N}, {M, N}};

struct index {
    enum role role;
    int64_t size, strides[TENSORS]; /* 0 where a tensor lacks it */
};

/* A tensor as GEMM sees it. */
struct matrices {
    void *data; /* for a copy, its offset in the workspace */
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
    permute_args copies[TENSORS]; /* with a count of 0 for a tensor that is used where it lies */
    struct bump_allocator room;   /* for the copies */
    pumice_gemm_batch batch;
};

static pumice_type type_of(const struct contraction *job, enum tensor tensor)
{
    return tensor == OF_C ? job->params.c_type : job->params.type;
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
    extents[BATCH] = extents[M] = extents[N] = extents[K] = 1;
    for (int label = 0; label < LABELS; label++) {
        struct index index = {.size = equation->sizes[label]};
        if (index.size < 0 || index.size == 1)
            continue;
        bool in[TENSORS];
        for (enum tensor t = OF_A; t < TENSORS; t++)
            in[t] = find_stride(equation, t, &job->views[t], label, &index.strides[t]);
        index.role = !in[OF_C] ? K : !in[OF_B] ? M : !in[OF_A] ? N : BATCH;
        if (!extent_fits(extents[index.role], index.size, sizeof(double)))
            return INVALID("each result would be a sum of over 2^53 products");
        extents[index.role] *= index.size;
        job->indices[job->count++] = index;
    }
    enum tensor larger =
        extents[M] >= extents[N] && !(job->params.flags & PUMICE_BATCH_INVARIANT) ? OF_A : OF_B;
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
    found->data = job->views[tensor].data;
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

/* ---- Copies ---- */

/* A copy of the tensor into dense, row-major matrices: one, if the whole batch shares it. */
static pumice_status plan_copy(const struct contraction *job, enum tensor tensor,
                               permute_args *copy, struct matrices *dense)
{
    int64_t step, bytes = pumice_type_bytes(type_of(job, tensor));
    bool shared = merge(job, tensor, BATCH, &step) && !step;
    const enum role order[] = {BATCH, sides[tensor][0], sides[tensor][1]};
    *copy = (permute_args){job->views[tensor].data, .count = 1, .element_bytes = (int32_t)bytes};
    for (int i = shared; i < COUNT_OF(order); i++)
        for (const struct index *index = job->indices; index < job->indices + job->count; index++) {
            if (index->role != order[i])
                continue;
            if (copy->rank == MOST_AXES || !extent_fits(copy->count, index->size, sizeof(double)))
                return INVALID("`%c` is too large once it is broadcast", "abc"[tensor]);
            copy->axes[copy->rank++] =
                (struct permuted_axis){index->size, index->strides[tensor] * bytes};
            copy->count *= index->size;
        }
    for (int i = copy->rank - 1; i >= 0; bytes *= copy->axes[i--].size)
        copy->axes[i].to_step = bytes;
    int64_t columns = job->extents[order[2]];
    *dense =
        (struct matrices){.step = shared ? 0 : job->extents[order[1]] * columns, .stride = columns};
    return PUMICE_OK;
}

static pumice_status copy_back(pumice_queue *queue, permute_args copy)
{
    char *tensor = (char *)copy.from;
    copy.from = copy.to;
    copy.to = tensor;
    for (struct permuted_axis *axis = copy.axes; axis < copy.axes + copy.rank; axis++)
        *axis = (struct permuted_axis){axis->size, axis->to_step, axis->from_step};
    return permute(queue, &copy);
}

/* ---- The product ---- */

/* Uses the tensor where it lies, or else gives its copy room in the workspace. */
static pumice_status place(struct contraction *job, enum tensor tensor)
{
    const char name[] = {"abc"[tensor], '\0'};
    permute_args *copy = &job->copies[tensor];
    TRY(check_vector(name, job->views[tensor].data, type_of(job, tensor), 1));
    if (find_matrices(job, tensor, &job->matrices[tensor]))
        return PUMICE_OK;
    TRY(plan_copy(job, tensor, copy, &job->matrices[tensor]));
    job->matrices[tensor].data =
        bump_allocate(&job->room, copy->count, (size_t)copy->element_bytes);
    return PUMICE_OK;
}

static pumice_status start_call(const pumice_contract_params *given, struct contraction *job)
{
    struct equation equation;
    pumice_contract_params *p = &job->params;
    TRY(read_equation(given, job, &equation));
    TRY(check_result(job, &equation));
    TRY(list_indices(job, &equation));
    p->c_type = p->c_type ? p->c_type : p->type;
    TRY(gemm_check_types(p->type, p->c_type));
    if (!job->extents[BATCH] || !job->extents[M] || !job->extents[N]) {
        job->extents[M] = job->extents[N] = job->extents[K] = 0;
        return PUMICE_OK;
    }
    if (job->extents[K] && (!p->alpha || *p->alpha != 0)) {
        TRY(place(job, OF_A));
        TRY(place(job, OF_B));
    }
    return place(job, OF_C);
}

static void *address_of(const struct contraction *job, enum tensor tensor, void *workspace)
{
    void *data = job->matrices[tensor].data;
    return job->copies[tensor].count ? (void *)((uintptr_t)workspace + (uintptr_t)data) : data;
}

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
        .type = p->type,
        .c_type = p->c_type,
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
    };
}

/* The caller's workspace holds the copies, and then the product's own. */
static pumice_status multiply(struct contraction *job, char *workspace)
{
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++) {
        const char name[] = {"abc"[tensor], '\0'};
        permute_args *copy = &job->copies[tensor];
        if (!copy->count)
            continue;
        copy->to = address_of(job, tensor, workspace);
        TRY(memory_for_kernels(job->queue->device, name, (const void **)&copy->from));
        if (tensor != OF_C || job->params.beta != 0)
            TRY(permute(job->queue, copy));
    }
    pumice_gemm_params product = product_of(job, workspace);
    if (job->params.workspace) {
        product.workspace = (char *)job->params.workspace + job->room.bytes;
        product.workspace_bytes = job->params.workspace_bytes - (uint64_t)job->room.bytes;
    }
    TRY(pumice_gemm(job->queue, &product));
    return job->copies[OF_C].count ? copy_back(job->queue, job->copies[OF_C]) : PUMICE_OK;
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
    TRY(pumice_gemm_plan(queue, &product, &ours));
    ours.workspace_bytes += (uint64_t)job.room.bytes;
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++)
        if (job.copies[tensor].count)
            text_append(ours.reason, sizeof ours.reason, "; %c is copied", "ABC"[tensor]);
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
