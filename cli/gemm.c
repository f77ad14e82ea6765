#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/gemm_operand.h"
#include "cli/progress.h"
#include "pumice/detail/operand_rules.h"

struct request {
    struct gemm_file a, b;
    const char *c, *ends, *output, *device;
    double alpha;
    bool invariant, explain;
    struct tensor result; /* only its rank, shape and count */
    pumice_gemm_batch batch;
    pumice_gemm_params params;
};

/* ---- Types ---- */

static pumice_status check_operand_type(const struct gemm_file *file, pumice_type type)
{
    const char *role = file->is_b ? "B" : "A";
    if (!type_info(type).accumulator)
        return INVALID("%s holds integers; choose a type to multiply in with --type", role);
    if (file->factors && !is_eight_bit(type))
        return INVALID("%s is %s, and only int8 and fp8 take scales", role, type_name(type));
    return PUMICE_OK;
}

static pumice_status settle_types(struct request *request)
{
    pumice_gemm_params *params = &request->params;
    pumice_type a = gemm_file_type(&request->a, params->type);
    pumice_type b = gemm_file_type(&request->b, params->type);
    TRY(check_operand_type(&request->a, a));
    TRY(check_operand_type(&request->b, b));
    if (!types_multiply(a, b))
        return INVALID("A is %s and B is %s; %s with --type", type_name(a), type_name(b),
                       request->a.factors || request->b.factors
                           ? "convert the one without scales to f16 or bf16"
                           : "choose one type for both");
    params->type = a, params->b_type = b;
    if (!is_complex(a) && (params->alpha_imaginary != 0 || params->beta_imaginary != 0))
        return INVALID("--alpha or --beta is complex, and A is %s; add --type c32 or c64",
                       type_name(a));

    pumice_type usual = product_type(a, b, request->a.factors || request->b.factors);
    pumice_type c = params->c_type = params->c_type ? params->c_type : usual;
    bool are_bytes = is_eight_bit(a) && is_eight_bit(b);
    if (c != usual && !(are_bytes ? is_float_or_half(c) : is_half(usual) && c == PUMICE_F32))
        return INVALID(
            "%s operands cannot give %s; --out-type widens f16 and bf16 to f32, or gives "
            "8-bit operands any of those, and --type converts the operands",
            type_name(are_bytes ? a : usual), type_name(c));
    return PUMICE_OK;
}

/* ---- Shapes ---- */

static pumice_status settle_sizes(struct request *request)
{
    pumice_gemm_params *params = &request->params;
    params->m = request->a.lines, params->n = request->b.lines, params->k = request->a.k;
    params->transpose_a = request->a.transpose, params->transpose_b = request->b.transpose;
    if (request->b.k != params->k)
        return INVALID("op(A) is %" PRId64 " x %" PRId64 " and op(B) is %" PRId64 " x %" PRId64
                       ", so the inner sizes differ%s",
                       params->m, params->k, request->b.k, params->n,
                       params->n == params->k && !request->b.is_vector
                           ? "; they would agree with the other setting of --trans-b"
                           : "");
    if (!extent_fits(params->m, params->n, pumice_type_bytes(params->c_type)))
        return INVALID("a result of %" PRId64 " x %" PRId64 " is impossibly large", params->m,
                       params->n);
    return PUMICE_OK;
}

/* The result has the axes of its batch, and then m and n, but for a vector's. */
static pumice_status shape_result(struct request *request, int batch_rank,
                                  const int64_t *batch_shape)
{
    const pumice_gemm_params *params = &request->params;
    struct tensor *result = &request->result;
    int64_t count = shape_count(batch_rank, batch_shape);
    if (!extent_fits(count, params->m * params->n, pumice_type_bytes(params->c_type)))
        return INVALID("%" PRId64 " such results are impossibly large", count);
    *result = (struct tensor){.count = count * params->m * params->n};
    for (; result->rank < batch_rank; result->rank++)
        result->shape[result->rank] = batch_shape[result->rank];
    if (!request->a.is_vector)
        result->shape[result->rank++] = params->m;
    if (!request->b.is_vector)
        result->shape[result->rank++] = params->n;
    return PUMICE_OK;
}

/* An operand's size along an axis of the batch, counted from the last. One that it lacks is 1. */
static int64_t batch_size(const struct gemm_file *file, int from_last)
{
    return from_last < file->batch_rank ? file->tensor->shape[file->batch_rank - 1 - from_last] : 1;
}

/* As in numpy.matmul, but an operand has either one matrix, or one for each product. */
static pumice_status settle_batch(struct request *request)
{
    const struct gemm_file *a = &request->a, *b = &request->b;
    pumice_gemm_params *params = &request->params;
    int rank = MAX(a->batch_rank, b->batch_rank);
    int64_t shape[MOST_DIMENSIONS];
    for (int axis = 0; axis < rank; axis++) {
        if (a->count != 1 && b->count != 1 && batch_size(a, axis) != batch_size(b, axis))
            return INVALID("A has the shape %s and B %s; the axes before their last two must be "
                           "the same, unless one of them is a single matrix",
                           tensor_shape_text(a->tensor).text, tensor_shape_text(b->tensor).text);
        shape[rank - 1 - axis] = batch_size(a->count == 1 ? b : a, axis);
    }
    TRY(shape_result(request, rank, shape));
    request->batch = (pumice_gemm_batch){sizeof request->batch, shape_count(rank, shape),
                                         .a_step = a->count == 1 ? 0 : params->m * params->k,
                                         .b_step = b->count == 1 ? 0 : params->n * params->k,
                                         .c_step = params->m * params->n};
    params->batch = rank ? &request->batch : NULL;
    return PUMICE_OK;
}

/* The operand that has a matrix for each group says what the ends divide, as in torch._grouped_mm.
 */
static pumice_status settle_groups(struct request *request, int64_t count)
{
    const struct gemm_file *a = &request->a, *b = &request->b, *stack = a->is_stack ? a : b;
    pumice_gemm_params *params = &request->params;
    if (a->is_stack && b->is_stack)
        return INVALID("A and B both have three dimensions, so --ends has nothing to divide");
    if (!count)
        return INVALID("--ends, %s, is empty", request->ends);
    if (stack->is_stack && stack->count != count)
        return INVALID("%s has %" PRId64 " matrices, and --ends has %" PRId64 " values",
                       stack == a ? "A" : "B", stack->count, count);
    pumice_gemm_batch *batch = &request->batch;
    *batch = (pumice_gemm_batch){sizeof *batch, count};
    params->batch = batch;
    if (b->is_stack) {
        batch->ragged = PUMICE_RAGGED_M, batch->b_step = params->n * params->k;
    } else if (a->is_stack) {
        batch->ragged = PUMICE_RAGGED_N, batch->a_step = params->m * params->k;
    } else {
        batch->ragged = PUMICE_RAGGED_K, batch->c_step = params->m * params->n;
    }
    return shape_result(request, batch->ragged == PUMICE_RAGGED_K, &count);
}

/* ---- The work ---- */

/* Whether copies of C, end to end, make up the result: it lacks only leading axes, or has them
 * as 1.
 */
static bool repeats_to(const struct tensor *c, const struct tensor *result)
{
    int ones = 0;
    while (ones < c->rank && c->shape[ones] == 1)
        ones++;
    int rank = c->rank - ones;
    return memcmp(c->shape + ones, result->shape + result->rank - rank,
                  (size_t)rank * sizeof *c->shape) == 0;
}

/* Gives C its memory, and its starting values if there are any. */
static pumice_status place_c(struct job *job, struct request *request)
{
    pumice_gemm_params *params = &request->params;
    const struct tensor *result = &request->result;
    int64_t bytes = result->count * pumice_type_bytes(params->c_type);
    TRY(job_alloc(job, PUMICE_MEMORY_DEVICE, bytes, &params->c));
    if (!request->c)
        return PUMICE_OK;
    struct tensor *c;
    TRY(job_open(job, "C", request->c, 0, result->rank, &c));
    if (!repeats_to(c, result))
        return INVALID("C has the shape %s, and the product %s", tensor_shape_text(c).text,
                       tensor_shape_text(result).text);
    TRY(job_convert(c, params->c_type));
    int64_t done = MIN(c->count * pumice_type_bytes(params->c_type), bytes);
    TRY(pumice_copy(job->queue, params->c, c->data, (uint64_t)done));
    for (; done < bytes; done *= 2)
        TRY(pumice_copy(job->queue, (char *)params->c + done, params->c,
                        (uint64_t)MIN(done, bytes - done)));
    return PUMICE_OK;
}

static pumice_status multiply(struct job *job, struct request *request)
{
    pumice_gemm_params *params = &request->params;
    struct tensor *ends = NULL;
    TRY(gemm_file_open(job, &request->a, request->ends));
    TRY(gemm_file_open(job, &request->b, request->ends));
    TRY(settle_types(request));
    TRY(settle_sizes(request));
    if (request->ends)
        TRY(job_open(job, "--ends", request->ends, 1, 1, &ends));
    TRY(ends ? settle_groups(request, ends->count) : settle_batch(request));
    TRY(tensor_check_destination(request->output, params->c_type));

    progress_step("loading the matrices");
    TRY(job_start(job, request->device));
    TRY(place_c(job, request));
    TRY(gemm_file_place(job, &request->a, params->type, &params->a, &params->a_scale));
    TRY(gemm_file_place(job, &request->b, params->b_type, &params->b, &params->b_scale));
    if (ends)
        TRY(job_place(job, ends, PUMICE_I32, PUMICE_MEMORY_DEVICE,
                      (const void **)&request->batch.ends));
    if (request->explain) {
        pumice_plan plan = {.size = sizeof plan};
        TRY(pumice_gemm_plan(job->queue, params, &plan));
        job_explain(job, &plan);
    }
    progress_step("multiplying");
    TRY(pumice_gemm(job->queue, params));
    const struct array_form form = {params->c_type, request->result.rank, request->result.shape};
    return job_save(job, request->output, &form, PUMICE_MEMORY_DEVICE, params->c);
}

/* ---- The options ---- */

/* As `real_value`, but it may also be such as 2i or 1-0.5i, with i or j. */
static double complex_value(const char *flag, const char *text, double otherwise, double *imaginary)
{
    const char *unit = text && *text ? text + strlen(text) - 1 : NULL;
    if (!unit || !strchr("ij", *unit))
        return real_value(flag, text, otherwise);
    char *end;
    double real = 0;
    *imaginary = strtod(text, &end);
    if (end != text && (*end == '+' || *end == '-')) {
        real = *imaginary;
        *imaginary = strtod(end, &end);
    }
    if (end == text || end != unit || !isfinite(real) || !isfinite(*imaginary))
        usage_error("%s is \"%s\", and must be a finite number such as 0.5 or 1-2i", flag, text);
    return real;
}

static bool is_operand_type(pumice_type type)
{
    return type_info(type).accumulator != 0;
}

static bool is_result_type(pumice_type type)
{
    return is_plain_float(type) || is_complex(type) || type == PUMICE_I32;
}

static pumice_type type_among(const char *flag, const char *text, bool (*is_allowed)(pumice_type))
{
    const char *choices[COUNT_OF(((pumice_type[]){TYPE_TABLE(TYPE_ID, ) 0}))] = {0};
    int count = 0;
    FOR_EACH_TYPE (type)
        if (is_allowed(type))
            choices[count++] = type_name(type);
    return text ? type_from_name(choices[choice_value(flag, text, choices)]) : PUMICE_DEFAULT_TYPE;
}

static pumice_status run(int argc, char **argv)
{
    struct request request = {.b.is_b = true,
                              .params = {.size = sizeof request.params, .alpha = &request.alpha}};
    pumice_gemm_params *params = &request.params;
    const char *alpha = NULL, *beta = NULL, *type = NULL, *out_type = NULL;
    const struct flag flags[] = {
        {"output", 'o', "OUT", "where to write the result", .text = &request.output},
        {"c", 0, "C", "a matrix to add, or a row to add to each row", .text = &request.c},
        {"alpha", 0, "X", "the product's factor, such as 0.5 or 1-2i (default: 1)", .text = &alpha},
        {"beta", 0, "X", "C's factor (default: 1 with --c)", .text = &beta},
        {"trans-a", 0, NULL, "use A's transpose", .present = &request.a.transpose},
        {"trans-b", 0, NULL, "use B's transpose, as a linear layer does",
         .present = &request.b.transpose},
        {"conj-a", 0, NULL, "use A's complex conjugate", .present = &params->conjugate_a},
        {"conj-b", 0, NULL, "use B's complex conjugate", .present = &params->conjugate_b},
        {"a-scale", 0, "S", "factors for an int8 or fp8 A, laid out as its file is",
         .text = &request.a.scale_spec},
        {"b-scale", 0, "S", "the same for B, such as a checkpoint's weight_scale_inv",
         .text = &request.b.scale_spec},
        {"ends", 0, "E", "where each group ends, in the size that they divide",
         .text = &request.ends},
        {"type", 0, "TYPE", "convert first: f16, bf16, f32, f64, i8, e4m3, c32, c64 or another",
         .text = &type},
        {"out-type", 0, "TYPE", "f32 for f16 or bf16 operands; any of those for 8-bit ones",
         .text = &out_type},
        {"batch-invariant", 0, NULL, "give a row the same bits, whatever rows come with it",
         .present = &request.invariant},
        {"explain", 0, NULL, "say which kernel runs, and why", .present = &request.explain},
        {"kernel", 0, "NAME", "force a kernel", .text = &params->kernel},
        DEVICE_FLAG(&request.device),
        {0},
    };
    struct words operands = parse_arguments(&gemm_command, flags, argc, argv, 2, 2);
    request.a.spec = operands.items[0];
    request.b.spec = operands.items[1];
    request.alpha = complex_value("--alpha", alpha, 1, &params->alpha_imaginary);
    params->beta = complex_value("--beta", beta, request.c ? 1 : 0, &params->beta_imaginary);
    params->type = type_among("--type", type, is_operand_type);
    params->c_type = type_among("--out-type", out_type, is_result_type);
    params->flags = request.invariant ? PUMICE_BATCH_INVARIANT : 0;
    if (!request.output)
        usage_error("-o is required");
    if ((params->beta != 0 || params->beta_imaginary != 0) && !request.c)
        usage_error("--beta needs --c");

    struct job job = {0};
    return job_end(&job, multiply(&job, &request));
}

const struct command gemm_command = {
    "gemm",
    "multiply two matrices",
    "A B -o OUT [--c C] [--alpha X] [--beta X] [--trans-a] [--trans-b] [OPTIONS]",
    "Writes alpha op(A) op(B) + beta C, in the wider operand's type. Two of 8 bits give f32, or "
    "i32\n"
    "if they are int8 without scales. f16, bf16 and fp8 are summed in fp32.\n"
    "As in numpy.matmul, an operand may be a vector, or a batch of matrices. With --ends, A or B\n"
    "may have a matrix for each group.\n" TENSOR_HELP,
    run,
};
