#include "cli/gemm_operand.h"

#include "base/number.h"
#include "base/util.h"
#include "pumice/detail/operand_rules.h"

static const char *role_of(const struct gemm_file *file)
{
    return file->is_b ? "B" : "A";
}

static const char *scale_flag(const struct gemm_file *file)
{
    return file->is_b ? "--b-scale" : "--a-scale";
}

/* Whether the file's rows are its lines, and its columns k. */
static bool is_k_major(const struct gemm_file *file)
{
    return file->transpose == file->is_b;
}

/* Scales lie as their operand's file does. With an axis too few they lack that of k, and with two
 * too few that of the lines as well. */
static pumice_status open_scales(struct job *job, struct gemm_file *file)
{
    int rank = file->tensor->rank;
    if (rank > 3)
        return INVALID("%s has the shape %s, and with scales it may have at most 3 dimensions",
                       role_of(file), tensor_shape_text(file->tensor).text);
    TRY(job_open(job, scale_flag(file), file->scale_spec, 0, rank, &file->factors));
    const struct tensor *factors = file->factors;
    if (tensor_holds_integers(factors))
        return INVALID("%s, %s, holds integers", scale_flag(file), file->scale_spec);
    struct scale_axis axes[3] = {{1, 0}, {1, 0}, {1, 0}}; /* groups, rows and columns */
    int64_t stride = 1;
    for (int axis = factors->rank - 1; axis >= 0; stride *= factors->shape[axis--])
        axes[3 - rank + axis] = (struct scale_axis){factors->shape[axis], stride};
    bool swaps = factors->rank == rank && !is_k_major(file);
    if (!scale_fits(axes[1 + swaps], axes[2 - swaps], file->lines, file->k, &file->scale) ||
        (axes[0].size != 1 && axes[0].size != file->count))
        return INVALID(
            "%s has the shape %s, and %s has %s: it needs one value, or one for each %s of "
            "the file or each 128 of them, and along k one for all or for each 128",
            scale_flag(file), tensor_shape_text(factors).text, role_of(file),
            tensor_shape_text(file->tensor).text, is_k_major(file) ? "row" : "column");
    file->scale.step = axes[0].size > 1 ? axes[0].stride : 0;
    return PUMICE_OK;
}

pumice_status gemm_file_open(struct job *job, struct gemm_file *file, bool has_ends)
{
    TRY(job_open(job, role_of(file), file->spec, has_ends ? 2 : 1, has_ends ? 3 : MOST_DIMENSIONS,
                 &file->tensor));
    const struct tensor *tensor = file->tensor;
    if (tensor->quantization)
        return INVALID("%s, %s, is a table of %s rows, which only `pumice embed` reads",
                       role_of(file), file->spec, quantization_names[tensor->quantization]);
    file->is_vector = tensor->rank == 1;
    file->batch_rank = MAX(tensor->rank - 2, 0);
    file->is_stack = file->batch_rank > 0;
    file->count = shape_count(file->batch_rank, tensor->shape);
    if (file->is_vector) /* which is its own transpose */
        file->transpose = file->is_b;
    const int64_t *shape = tensor->shape + file->batch_rank;
    file->lines = file->is_vector ? 1 : shape[!is_k_major(file)];
    file->k = file->is_vector ? shape[0] : shape[is_k_major(file)];
    return file->scale_spec ? open_scales(job, file) : PUMICE_OK;
}

pumice_type gemm_file_type(const struct gemm_file *file, pumice_type asked)
{
    pumice_type own = tensor_holds_int8(file->tensor) ? PUMICE_I8 : tensor_type(file->tensor);
    bool stays = file->factors && is_eight_bit(own) && !is_eight_bit(asked);
    return asked && !stays ? asked : own;
}

pumice_status gemm_file_place(struct job *job, struct gemm_file *file, pumice_type type,
                              const void **data, const pumice_gemm_scale **scale)
{
    TRY(job_place(job, file->tensor, type, PUMICE_MEMORY_DEVICE, data));
    if (!file->factors || !file->factors->count)
        return PUMICE_OK;
    *scale = &file->scale;
    return job_place(job, file->factors, PUMICE_F32, PUMICE_MEMORY_DEVICE,
                     (const void **)&file->scale.data);
}
