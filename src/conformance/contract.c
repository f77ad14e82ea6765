/* Cases for contractions whose tensors are no matrices, and so are permuted into the workspace and
 * out of it. The product between is GEMM's, which has cases of its own. */
#include "base/number.h"
#include "conformance/trial.h"

enum { X = 3, Y = 5, Z = 7 };

/* C[z][x][y] = A[x][y][z], times a scalar B, with every other element of A, and C's z backward. */
static pumice_status run_case(struct trial *trial, pumice_type type)
{
    DESCRIBE(trial, "%s", type_name(type));
    struct array *a, *b, *c;
    TRY(TRIAL_ARRAY(trial, &a, "A", type, (int64_t)X * Y, INT64_C(2) * Z));
    TRY(TRIAL_ARRAY(trial, &b, "B", type, 1, 1));
    TRY(TRIAL_ARRAY(trial, &c, "C", type, Z, (int64_t)X * Y, .is_output = true));
    array_randomise(trial, a);
    element_set(b->host, type, 0, 2);
    char *last_row = (char *)c->device + (Z - 1) * c->stride * pumice_type_bytes(type);
    pumice_view views[] = {
        {sizeof *views, a->device, 3, (int64_t[]){X, Y, Z},
         (int64_t[]){Y * a->stride, a->stride, 2}},
        {sizeof *views, b->device},
        {sizeof *views, last_row, 3, (int64_t[]){Z, X, Y}, (int64_t[]){-c->stride, Y, 1}},
    };
    pumice_contract_params params = {sizeof params, "xyz,->zxy", &views[0],
                                     &views[1],     &views[2],   type};
    TRY(trial_upload(trial));
    TRY(pumice_contract(trial->queue, &params));
    TRY(trial_download(trial));
    for (int64_t z = 0; z < Z; z++)
        for (int64_t xy = 0; xy < c->columns; xy++)
            TRY(array_expect(c, Z - 1 - z, xy, 2 * array_given(a, xy, 2 * z), 0));
    return PUMICE_OK;
}

pumice_status sweep_contract(struct trial *trial)
{
    FOR_EACH_TYPE (type)
        if (type_info(type).accumulator)
            TRY(trial_end_case(trial, run_case(trial, type)));
    return PUMICE_OK;
}
