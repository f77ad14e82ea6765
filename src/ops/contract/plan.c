/* Gives a contraction's indices their roles, chooses its route, and lays out its workspace. */
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "ops/checks.h"
#include "ops/contract/contraction.h"

/* Of each tensor's rows and columns. */
static const enum role sides[TENSORS][2] = {{M, K}, {K, N}, {M, N}};

/* Such a call goes to GEMM whole, since a sweep's order of sums follows its sizes. */
static bool is_invariant(const struct contraction *job)
{
    return job->params.flags & PUMICE_BATCH_INVARIANT;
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

void *contraction_address(const struct contraction *job, enum tensor tensor, const void *workspace)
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

void contraction_staging(const struct contraction *job, enum tensor tensor, bool back,
                         void *workspace, struct sweep *sweep)
{
    enum tensor given = back ? OF_C : OF_A, twin = back ? OF_A : OF_C;
    *sweep = (struct sweep){.alpha = 1};
    sweep->data[given] = job->views[tensor].data;
    sweep->types[given] = type_of(job, tensor);
    sweep->data[twin] = contraction_address(job, tensor, workspace);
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

void contraction_sweep(const struct contraction *job, void *workspace, struct sweep *sweep)
{
    const pumice_contract_params *p = &job->params;
    *sweep = (struct sweep){.alpha = p->alpha ? *p->alpha : 1, .beta = p->beta};
    for (enum tensor tensor = OF_A; tensor < TENSORS; tensor++) {
        sweep->data[tensor] = contraction_address(job, tensor, workspace);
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
 * On the CPU they also are before a dot product, whose other operand might have to be gathered.
 * Those sums are kept in the accumulators' type, where they can neither overflow nor lose digits.
 */
static pumice_status plan_first_sums(struct contraction *job)
{
    const int64_t *extents = job->extents;
    bool always = is_complex(job->params.type) ||
                  (extents[K] > 1 && !device_runs_kernels(job->queue->device));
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
    /* The CPU's GEMM takes dot products one at a time. That is quicker only for halves, and not if
     * each then runs across all the rows. */
    bool dots = extents[M] == extents[N];
    bool interleaved = extents[BATCH] > 1 && job->matrices[OF_A].step == 1;
    if (dots && !device_runs_kernels(job->queue->device) &&
        (interleaved || !is_half(job->params.type)))
        return true;
    return !in_place || extents[K] < (dots ? SHORT_DOT : 2);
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
            contraction_sweep(job, NULL, &sweep);
        else
            contraction_staging(job, tensor, false, NULL, &sweep);
        bytes = MAX(bytes, sweep_workspace_bytes(job->queue->device, &sweep));
    }
    job->partial_sums = bump_allocate(&job->room, bytes, 1);
}

pumice_status contraction_plan(const pumice_contract_params *given, struct contraction *job)
{
    struct equation equation;
    pumice_contract_params *p = &job->params;
    TRY(contraction_read(given, job, &equation));
    TRY(contraction_check_result(job, &equation));
    TRY(list_indices(job, &equation));
    TRY(contraction_check_options(p));
    if (!job->extents[BATCH] || !job->extents[M] || !job->extents[N]) {
        job->extents[M] = job->extents[N] = job->extents[K] = 0;
        return PUMICE_OK;
    }
    TRY(contraction_check_data(job, OF_C));
    if (!job->extents[K] || (p->alpha && *p->alpha == 0 && p->alpha_imaginary == 0))
        return plan_matrices(job, OF_C);
    TRY(contraction_check_data(job, OF_A));
    TRY(contraction_check_data(job, OF_B));
    TRY(plan_first_sums(job));
    job->is_swept = is_best_swept(job);
    if (!job->is_swept)
        TRY(plan_matrices(job, OF_A));
    plan_partial_sums(job);
    return PUMICE_OK;
}
