#include <inttypes.h>

#include "base/number.h"
#include "cli/command.h"
#include "cli/job.h"
#include "cli/progress.h"
#include "cli/quantized_rows.h"

struct request {
    const char *input, *output, *device;
    pumice_quantization quantization;
};

static pumice_status quantize(struct job *job, const struct request *request)
{
    struct tensor *file;
    TRY(job_open(job, "the table", request->input, 2, 2, &file));
    if (file->quantization)
        return INVALID("%s is quantized already, as %s", request->input,
                       quantization_names[file->quantization]);
    if (tensor_holds_integers(file))
        return INVALID("%s holds integers, and may be quantized already", request->input);
    TRY(tensor_check_destination(request->output, PUMICE_U8));
    pumice_type type = is_half(tensor_type(file)) ? tensor_type(file) : PUMICE_F32;
    pumice_table from = {sizeof from, .rows = file->shape[0], .columns = file->shape[1],
                         .type = type};
    pumice_table to = {sizeof to, .rows = from.rows, .columns = from.columns,
                       .quantization = request->quantization};
    int64_t row_bytes = pumice_quantized_row_bytes(to.quantization, to.columns);

    progress_step("loading the table");
    TRY(job_start(job, request->device));
    TRY(job_place(job, file, type, PUMICE_MEMORY_UNIFIED, (const void **)&from.data));
    TRY(job_alloc(job, PUMICE_MEMORY_UNIFIED, to.rows * row_bytes, &to.data));
    progress_step("quantizing");
    TRY(pumice_quantize(job->queue, &to, &from));
    TRY(pumice_queue_wait(job->queue, PUMICE_FOREVER));
    int64_t row = find_row_not_finite(to.data, to.rows, &to);
    if (row >= 0)
        return FAILURE(PUMICE_BAD_DATA,
                       "row %" PRId64 " of %s has a value that is not finite, or too large for %s",
                       row, request->input, quantization_names[to.quantization]);
    const struct array_form form = {PUMICE_U8, 2, (int64_t[]){to.rows, row_bytes}, to.quantization,
                                    to.columns};
    return job_save(job, request->output, &form, PUMICE_MEMORY_UNIFIED, to.data);
}

static pumice_status run(int argc, char **argv)
{
    struct request request = {0};
    const char *format = NULL;
    const struct flag flags[] = {
        {"format", 0, "FORMAT", "int8_fused, int4_fused, int8_tbe or int4_tbe", .text = &format},
        {"output", 'o', "OUT", "where to write the result", .text = &request.output},
        DEVICE_FLAG(&request.device),
        {0},
    };
    request.input = parse_arguments(&quantize_command, flags, argc, argv, 1, 1).items[0];
    if (!format || !request.output)
        usage_error("--format and -o are required");
    request.quantization = quantization_value("--format", format);
    struct job job = {0};
    return job_end(&job, quantize(&job, &request));
}

const struct command quantize_command = {
    "quantize",
    "convert a table to 8- or 4-bit rows",
    "TABLE --format FORMAT -o OUT [OPTIONS]",
    "Writes a uint8 tensor in one of FBGEMM's row-wise formats, for `pumice embed`. A fused row\n"
    "ends with its scale and bias, and a tbe row starts with them. A .safetensors file records "
    "the\n"
    "format; a .npy file cannot, so `pumice embed` then needs --quantized.",
    run,
};
