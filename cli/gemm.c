#include <inttypes.h>

#include "base/number.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/job.h"
#include "cli/progress.h"

struct request {
    const char *a, *b, *c, *output, *device;
    double alpha;
    bool invariant, explain;
    pumice_gemm_params params;
};

static pumice_status settle_type(const struct tensor *a, const struct tensor *b,
                                 pumice_gemm_params *params)
{
    if (!params->type && (tensor_holds_integers(a) || tensor_holds_integers(b)))
        return INVALID("%s holds integers; choose a type to multiply in with --type",
                       tensor_holds_integers(a) ? "A" : "B");
    if (!params->type && tensor_type(a) != tensor_type(b))
        return INVALID("A is %s and B is %s; choose one type for both with --type",
                       type_name(tensor_type(a)), type_name(tensor_type(b)));
    if (!params->type)
        params->type = tensor_type(a);
    if (!params->c_type)
        params->c_type = params->type;
    if (params->c_type != params->type && !(is_half(params->type) && params->c_type == PUMICE_F32))
        return INVALID("%s operands cannot give %s; --out-type widens f16 and bf16 to f32, and "
                       "--type converts the operands",
                       type_name(params->type), type_name(params->c_type));
    return PUMICE_OK;
}

static pumice_status settle_shape(const struct tensor *a, const struct tensor *b,
                                  pumice_gemm_params *params)
{
    params->m = a->shape[params->transpose_a];
    params->k = a->shape[!params->transpose_a];
    params->n = b->shape[!params->transpose_b];
    int64_t b_rows = b->shape[params->transpose_b];
    if (b_rows != params->k)
        return INVALID(
            "op(A) is %" PRId64 " x %" PRId64 " and op(B) is %" PRId64 " x %" PRId64
            ", so the inner sizes differ%s",
            params->m, params->k, b_rows, params->n,
            params->n == params->k ? "; they would agree with the other setting of --trans-b" : "");
    if (!extent_fits(params->m, params->n, pumice_type_bytes(params->c_type)))
        return INVALID("a result of %" PRId64 " x %" PRId64 " is impossibly large", params->m,
                       params->n);
    return PUMICE_OK;
}

/* Gives C its memory, and its starting values if there are any. */
static pumice_status place_c(struct job *job, const char *spec, pumice_gemm_params *params)
{
    int64_t bytes = params->m * params->n * pumice_type_bytes(params->c_type);
    TRY(job_alloc(job, PUMICE_MEMORY_DEVICE, bytes, &params->c));
    if (!spec)
        return PUMICE_OK;
    struct tensor *c;
    TRY(job_open(job, "C", spec, 2, 2, &c));
    if (c->shape[0] != params->m || c->shape[1] != params->n)
        return INVALID("C has the shape %s, and the product is %" PRId64 " x %" PRId64,
                       tensor_shape_text(c).text, params->m, params->n);
    TRY(tensor_convert(c, params->c_type));
    return pumice_copy(job->queue, params->c, c->data, (uint64_t)bytes);
}

static pumice_status multiply(struct job *job, struct request *request)
{
    pumice_gemm_params *params = &request->params;
    struct tensor *a, *b;
    TRY(job_open(job, "A", request->a, 2, 2, &a));
    TRY(job_open(job, "B", request->b, 2, 2, &b));
    TRY(settle_type(a, b, params));
    TRY(settle_shape(a, b, params));
    TRY(tensor_check_destination(request->output, params->c_type));

    progress_step("loading the matrices");
    TRY(job_start(job, request->device));
    TRY(place_c(job, request->c, params));
    TRY(job_place(job, a, params->type, PUMICE_MEMORY_DEVICE, &params->a));
    TRY(job_place(job, b, params->type, PUMICE_MEMORY_DEVICE, &params->b));
    if (request->explain) {
        pumice_plan plan = {.size = sizeof plan};
        TRY(pumice_gemm_plan(job->queue, params, &plan));
        job_explain(job, &plan);
    }
    progress_step("multiplying");
    TRY(pumice_gemm(job->queue, params));
    return job_save(job, request->output, params->c_type, params->m, params->n, params->c);
}

static pumice_status run(int argc, char **argv)
{
    struct request request = {.params = {.size = sizeof request.params, .alpha = &request.alpha}};
    pumice_gemm_params *params = &request.params;
    const char *alpha = NULL, *beta = NULL, *type = NULL, *out_type = NULL;
    const struct flag flags[] = {
        {"output", 'o', "OUT", "where to write the result", .text = &request.output},
        {"c", 0, "C", "a matrix to add", .text = &request.c},
        {"alpha", 0, "X", "the product's factor (default: 1)", .text = &alpha},
        {"beta", 0, "X", "C's factor (default: 1 with --c)", .text = &beta},
        {"trans-a", 0, NULL, "use A's transpose", .present = &params->transpose_a},
        {"trans-b", 0, NULL, "use B's transpose, as a linear layer does",
         .present = &params->transpose_b},
        {"type", 0, "TYPE", "convert A and B to f16, bf16, f32 or f64 first", .text = &type},
        {"out-type", 0, "TYPE", "f32, to keep the sums of f16 or bf16 whole", .text = &out_type},
        {"batch-invariant", 0, NULL, "give a row the same bits, whatever rows come with it",
         .present = &request.invariant},
        {"explain", 0, NULL, "say which kernel runs, and why", .present = &request.explain},
        {"kernel", 0, "NAME", "force a kernel", .text = &params->kernel},
        DEVICE_FLAG(&request.device),
        {0},
    };
    struct words operands = parse_arguments(&gemm_command, flags, argc, argv, 2, 2);
    request.a = operands.items[0];
    request.b = operands.items[1];
    request.alpha = real_value("--alpha", alpha, 1);
    params->beta = real_value("--beta", beta, request.c ? 1 : 0);
    params->type = type_value("--type", type, true);
    params->c_type = type_value("--out-type", out_type, true);
    params->flags = request.invariant ? PUMICE_BATCH_INVARIANT : 0;
    if (!request.output)
        usage_error("-o is required");
    if (params->beta != 0 && !request.c)
        usage_error("--beta needs --c");

    struct job job = {0};
    return job_end(&job, multiply(&job, &request));
}

const struct command gemm_command = {
    "gemm",
    "multiply two matrices",
    "A B -o OUT [--c C] [--alpha X] [--beta X] [--trans-a] [--trans-b] [OPTIONS]",
    "Writes alpha op(A) op(B) + beta C, in the operands' type. f16 and bf16 are summed in fp32.\n"
    "A matrix is FILE.npy or FILE.safetensors[:NAME].",
    run,
};
