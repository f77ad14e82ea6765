#include <inttypes.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/job.h"
#include "cli/progress.h"
#include "cli/quantized_rows.h"
#include "kernels/embed/bags.h"

struct request {
    struct words table_specs;
    const char *index_spec, *offset_spec, *weight_spec, *output, *device;
    bool starts, explain;
    pumice_placement placement;
    pumice_type table_type;
    pumice_table model; /* what all the tables have in common */

    struct tensor *table_files[MOST_REPEATS], *indices, *offsets, *weights;
    pumice_table tables[MOST_REPEATS];
    pumice_embed_params params;
    int64_t output_rows, output_columns;
};

/* Rows that are read in the wrong format soon give a scale or a bias that is no number. */
static pumice_status check_scalings(const char *spec, const struct tensor *file,
                                    const pumice_table *table)
{
    enum { ROWS_CHECKED = 4096 };
    int64_t row = find_row_not_finite(file->data, MIN(table->rows, ROWS_CHECKED), table);
    if (row >= 0)
        return INVALID("%s is damaged, or is not %s: row %" PRId64
                       " would have a scale or a bias that is not finite",
                       spec, quantization_names[table->quantization], row);
    return PUMICE_OK;
}

/* Unless the file records its columns, a last 4-bit code that is padding counts as one. */
static pumice_status read_as_codes(const char *spec, struct tensor *file, pumice_table *table)
{
    int64_t bytes = file->shape[1], first = pumice_quantized_row_bytes(table->quantization, 1);
    if (!tensor_holds_bytes(file))
        return INVALID(
            "%s does not hold uint8, as a quantized table does; `pumice quantize` makes one", spec);
    if (bytes < first)
        return INVALID("%s has rows of %" PRId64 " bytes, too few for a scale, a bias and a code",
                       spec, bytes);
    int64_t codes_in_byte = pumice_quantized_row_bytes(table->quantization, 2) == first ? 2 : 1;
    table->type = PUMICE_U8;
    table->columns = file->columns ? file->columns : (bytes - first + 1) * codes_in_byte;
    if (bytes > INT32_MAX / 2 ||
        pumice_quantized_row_bytes(table->quantization, table->columns) != bytes)
        return INVALID("%s has rows of %" PRId64 " bytes, which cannot be %" PRId64
                       " columns of %s",
                       spec, bytes, table->columns, quantization_names[table->quantization]);
    TRY(job_convert(file, PUMICE_U8));
    return file->quantization ? PUMICE_OK : check_scalings(spec, file, table);
}

static pumice_status take_recorded_format(const struct request *request, const char *spec,
                                          const struct tensor *file, pumice_table *table)
{
    const char *recorded = quantization_names[file->quantization];
    if (request->table_type)
        return INVALID("%s is quantized as %s, and --type does not go with that", spec, recorded);
    if (table->quantization && table->quantization != file->quantization)
        return INVALID("%s is quantized as %s, not %s; leave out --quantized", spec, recorded,
                       quantization_names[table->quantization]);
    table->quantization = file->quantization;
    return PUMICE_OK;
}

static pumice_status check_table_type(const char *spec, const struct tensor *file, pumice_type type)
{
    if (is_complex(tensor_type(file)))
        return INVALID("%s holds complex numbers, and a table is f32, f16 or bf16; save its real "
                       "and imaginary parts as two tables",
                       spec);
    if (type == PUMICE_I32 && tensor_holds_bytes(file))
        return INVALID("%s holds uint8; if it is quantized, give its format with --quantized",
                       spec);
    if (!is_float_or_half(type))
        return INVALID("%s holds %s, and a table is f32, f16 or bf16; --type f32 converts it", spec,
                       tensor_holds_integers(file) ? "integers" : type_name(type));
    return PUMICE_OK;
}

static pumice_status open_table(struct job *job, struct request *request, int number)
{
    const char *spec = request->table_specs.items[number];
    TRY(job_open(job, "the table", spec, 2, 2, &request->table_files[number]));
    struct tensor *file = request->table_files[number];
    pumice_table *table = &request->tables[number];
    *table = request->model;
    table->rows = file->shape[0];
    table->columns = file->shape[1];
    table->type = request->table_type ? request->table_type : tensor_type(file);
    if (file->quantization)
        TRY(take_recorded_format(request, spec, file, table));
    TRY(table->quantization ? read_as_codes(spec, file, table)
                            : check_table_type(spec, file, table->type));
    request->output_columns =
        table->columns +
        (request->params.pooling == PUMICE_POOL_NONE ? 0 : request->output_columns);
    return PUMICE_OK;
}

static pumice_status open_integers(struct job *job, const char *role, const char *spec,
                                   int most_dimensions, struct tensor **tensor)
{
    TRY(job_open(job, role, spec, 1, most_dimensions, tensor));
    pumice_type type = tensor_holds_integers(*tensor) ? tensor_type(*tensor) : PUMICE_I64;
    return job_convert(*tensor, type);
}

static int64_t integer_at(const struct tensor *tensor, int64_t at)
{
    return read_integer(tensor->data, tensor_type(tensor) == PUMICE_I64, at);
}

/* The library lets offsets leave indices unused. In a file that is a mistake, mostly a mix-up of
 * the two forms. */
static pumice_status count_bags_by_offsets(const struct request *request, int64_t *bags)
{
    const struct tensor *offsets = request->offsets;
    int64_t indices = request->indices->count, last = offsets->count - 1;
    if (offsets->count == 0 && (!request->starts || indices))
        return INVALID("there are no offsets");
    if (offsets->count && integer_at(offsets, 0) != 0)
        return INVALID("offsets[0] is %" PRId64 ", and must be 0", integer_at(offsets, 0));
    if (!request->starts && integer_at(offsets, last) != indices)
        return INVALID("offsets[%" PRId64 "] is %" PRId64
                       ", and the last offset must be the number of indices, %" PRId64
                       "; if each offset is a bag's start, as in PyTorch, use --starts",
                       last, integer_at(offsets, last), indices);
    *bags = offsets->count - !request->starts;
    return PUMICE_OK;
}

/* They have one shape, unless either is flat. */
static bool weights_fit(const struct tensor *weights, const struct tensor *indices)
{
    return weights->count == indices->count &&
           (weights->rank == 1 || indices->rank == 1 ||
            memcmp(weights->shape, indices->shape, sizeof indices->shape) == 0);
}

static pumice_status open_bags(struct job *job, struct request *request)
{
    pumice_embed_params *params = &request->params;
    TRY(open_integers(job, "the indices", request->index_spec,
                      request->offset_spec ? 1 : MOST_DIMENSIONS, &request->indices));
    params->index_count = request->indices->count;
    params->index_type = tensor_type(request->indices);
    int64_t bags = shape_count(MAX(request->indices->rank - 1, 1), request->indices->shape);
    if (request->offset_spec) {
        TRY(open_integers(job, "the offsets", request->offset_spec, 1, &request->offsets));
        TRY(count_bags_by_offsets(request, &bags));
        params->offset_count = request->offsets->count;
        params->offset_type = tensor_type(request->offsets);
    } else if (request->indices->rank == 1 && params->pooling != PUMICE_POOL_NONE) {
        return INVALID("the indices have one dimension, so --offsets must say where the bags are");
    }
    if (bags % params->table_count)
        return INVALID("%" PRId64 " bags do not divide among %" PRId64 " tables", bags,
                       params->table_count);
    params->batch = bags / params->table_count;

    if (request->weight_spec)
        TRY(job_open(job, "the weights", request->weight_spec, 1, MOST_DIMENSIONS,
                     &request->weights));
    if (request->weights && !weights_fit(request->weights, request->indices))
        return INVALID("the weights have the shape %s, and the indices %s",
                       tensor_shape_text(request->weights).text,
                       tensor_shape_text(request->indices).text);
    return PUMICE_OK;
}

static pumice_status place_table(struct job *job, struct request *request, int number)
{
    pumice_table *table = &request->tables[number];
    struct tensor *file = request->table_files[number];
    if (request->placement != PUMICE_PLACE_HOST) {
        pumice_status status =
            job_place(job, file, table->type, PUMICE_MEMORY_DEVICE, (const void **)&table->data);
        if (status != PUMICE_NO_MEMORY || request->placement == PUMICE_PLACE_DEVICE)
            return status;
    }
    return job_place(job, file, table->type, PUMICE_MEMORY_UNIFIED, (const void **)&table->data);
}

/* The tables come last, as they alone can stay on the host if the device is full. */
static pumice_status place_all(struct job *job, struct request *request)
{
    pumice_embed_params *params = &request->params;
    int bytes = pumice_type_bytes(params->output_type);
    if (!extent_fits(request->output_rows, request->output_columns, bytes))
        return INVALID("a result of %" PRId64 " x %" PRId64 " is impossibly large",
                       request->output_rows, request->output_columns);
    TRY(job_alloc(job, PUMICE_MEMORY_DEVICE, request->output_rows * request->output_columns * bytes,
                  &params->output));
    TRY(job_place(job, request->indices, params->index_type, PUMICE_MEMORY_DEVICE,
                  &params->indices));
    if (request->offsets)
        TRY(job_place(job, request->offsets, params->offset_type, PUMICE_MEMORY_DEVICE,
                      &params->offsets));
    if (request->weights)
        TRY(job_place(job, request->weights, PUMICE_F32, PUMICE_MEMORY_DEVICE,
                      (const void **)&params->weights));
    for (int number = 0; number < params->table_count; number++)
        TRY(place_table(job, request, number));
    return PUMICE_OK;
}

static pumice_status look_up(struct job *job, struct request *request)
{
    pumice_embed_params *params = &request->params;
    progress_step("loading the tables");
    for (int number = 0; number < params->table_count; number++)
        TRY(open_table(job, request, number));
    TRY(open_bags(job, request));
    request->output_rows =
        params->pooling == PUMICE_POOL_NONE ? params->index_count : params->batch;
    if (!params->output_type)
        params->output_type =
            request->tables[0].quantization ? PUMICE_F32 : request->tables[0].type;
    TRY(tensor_check_destination(request->output, params->output_type));

    TRY(job_start(job, request->device));
    TRY(place_all(job, request));
    if (request->explain) {
        pumice_plan plan = {.size = sizeof plan};
        TRY(pumice_embed_plan(job->queue, params, &plan));
        job_explain(job, &plan);
    }
    progress_step("pooling");
    TRY(pumice_embed(job->queue, params));
    const struct array_form form = {params->output_type, 2,
                                    (int64_t[]){request->output_rows, request->output_columns}};
    return job_save(job, request->output, &form, PUMICE_MEMORY_DEVICE, params->output);
}

static pumice_status run(int argc, char **argv)
{
    static struct request request; /* too large for a stack */
    pumice_embed_params *params = &request.params;
    const char *mode = NULL, *type = NULL, *out_type = NULL, *padding = NULL, *placement = NULL,
               *quantized = NULL;
    const struct flag flags[] = {
        {"table", 0, "T", "rows x columns; repeat it for many tables",
         .repeated = &request.table_specs},
        {"indices", 0, "I", "row numbers; without offsets, the last axis is a bag",
         .text = &request.index_spec},
        {"offsets", 0, "O", "where each bag starts, and then the number of indices",
         .text = &request.offset_spec},
        {"starts", 0, NULL, "the offsets lack that last entry, as in PyTorch",
         .present = &request.starts},
        {"weights", 0, "W", "a factor for each index", .text = &request.weight_spec},
        {"mode", 0, "MODE", "sum (default), mean, max, or none for a row per index", .text = &mode},
        {"padding-index", 0, "N", "leave out the entries equal to N", .text = &padding},
        {"output", 'o', "OUT", "where to write the result", .text = &request.output},
        {"out-type", 0, "TYPE", "f32, f16 or bf16 (default: the table's, or f32)",
         .text = &out_type},
        {"type", 0, "TYPE", "convert the tables to f32, f16 or bf16 first", .text = &type},
        {"quantized", 0, "FORMAT", "the format of uint8 tables whose files do not say it",
         .text = &quantized},
        {"placement", 0, "WHERE", "of the tables: auto (the device if they fit), device or host",
         .text = &placement},
        {"explain", 0, NULL, "say which kernel runs, and why", .present = &request.explain},
        {"kernel", 0, "NAME", "force a kernel", .text = &params->kernel},
        DEVICE_FLAG(&request.device),
        {0},
    };
    parse_arguments(&embed_command, flags, argc, argv, 0, 0);
    if (!request.table_specs.count || !request.index_spec || !request.output)
        usage_error("--table, --indices and -o are required");
    if (request.starts && !request.offset_spec)
        usage_error("--starts needs --offsets");
    params->size = sizeof *params;
    params->tables = request.tables;
    params->table_count = request.table_specs.count;
    params->pooling = (pumice_pooling)choice_value("--mode", mode, pooling_names);
    params->output_type = type_value("--out-type", out_type, false);
    if (request.weight_spec && !pooling_adds(params->pooling))
        usage_error("--weights goes with --mode sum or mean");
    if (type && quantized)
        usage_error("--type does not go with --quantized");
    request.table_type = type_value("--type", type, false);
    request.placement = (pumice_placement)choice_value("--placement", placement, placement_names);
    request.model = (pumice_table){
        .size = sizeof request.model,
        .quantization = quantization_value("--quantized", quantized),
        .has_padding = padding,
        .padding_index = integer_value("--padding-index", padding, INT64_MIN, INT64_MAX, 0)};

    struct job job = {0};
    return job_end(&job, look_up(&job, &request));
}

const struct command embed_command = {
    "embed",
    "pool rows of embedding tables",
    "--table T --indices I [--offsets O] [--weights W] [--mode MODE] -o OUT [OPTIONS]",
    "Writes one row for each bag of indices: the sum, mean or maximum of those rows of the table.\n"
    "With many tables, the first one's bags come first, and the results stand side by "
    "side.\n" TENSOR_HELP,
    run,
};
