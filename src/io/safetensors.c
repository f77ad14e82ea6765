/* Reading safetensors: a 64-bit length, that much JSON, and the tensors' bytes, end to end. */
#include "io/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/text.h"
#include "base/util.h"
#include "pumice/detail/names.h"

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 /* the format's own limit */ };

#define TYPE_ROW(x, id, name, bits, digits, kind, accumulator, dtype, stored, dlpack, ...) \
    {stored, {dlpack, (bits) / 8}},

/* Pumice's types, and then the integers that it widens as it reads them. */
static const struct {
    const char *name;
    struct stored_type type;
} types[] = {
    /* clang-format off */
    TYPE_TABLE(TYPE_ROW, )
    {"I16", {DL_INT, 2}},
    {"U16", {DL_UINT, 2}}, {"U32", {DL_UINT, 4}}, {"U64", {DL_UINT, 8}},
    /* clang-format on */
};

const char *safetensors_type_name(struct stored_type stored)
{
    int found = 0;
    while (types[found].type.kind != stored.kind || types[found].type.bytes != stored.bytes)
        found++;
    return types[found].name;
}

/* ---- The header ---- */

pumice_status safetensors_read_header(struct safetensors *file)
{
    enum file_format format;
    TRY(format_of_contents(&file->input, &format));
    if (format != FORMAT_SAFETENSORS)
        return refuse_format(&file->input, "not a safetensors file");
    int64_t length, present = file->input.bytes - LENGTH_BYTES;
    TRY(input_read(&file->input, 0, &length, LENGTH_BYTES));
    if (length < 0 || length > LONGEST_HEADER)
        return BAD_FILE("its header claims %" PRId64 " bytes, and the limit is %d", length,
                        LONGEST_HEADER);
    if (length > present)
        return BAD_FILE("it is truncated: its header claims %" PRId64 " bytes, and %" PRId64
                        " follow",
                        length, present);
    file->start = LENGTH_BYTES + length;
    if (!(file->header = malloc((size_t)length + 1)))
        return OUT_OF_HOST_MEMORY();
    TRY(input_read(&file->input, LENGTH_BYTES, file->header, length));
    pumice_status status = json_members_read(file->header, (size_t)length, &file->tensors,
                                             SAFETENSORS_NOTES, &file->notes);
    return status == PUMICE_OK ? status : FAILURE(status, "its header is %s", pumice_last_error());
}

struct range {
    int64_t begin, end;
};

static pumice_status read_range(const struct json_member *member, struct range *range)
{
    json_t *entry = json_member_value(member);
    json_int_t begin = 0, end = 0;
    bool found = json_unpack(entry, "{s:[II!]}", "data_offsets", &begin, &end) == 0;
    json_decref(entry);
    *range = (struct range){begin, end};
    if (!found || begin < 0 || begin > end)
        return BAD_FILE("tensor \"%s\" has no valid data_offsets", member->key);
    return PUMICE_OK;
}

static int by_position(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin)
                                : (a->end > b->end) - (a->end < b->end);
}

/* The format requires the tensors to cover the data exactly. `ranges` is room to sort them in. */
static pumice_status check_ranges(const struct safetensors *file, struct range *ranges)
{
    size_t count = file->tensors.count;
    for (size_t i = 0; i < count; i++)
        TRY(read_range(&file->tensors.items[i], &ranges[i]));
    qsort(ranges, count, sizeof *ranges, by_position);
    int64_t end = 0, present = file->input.bytes - file->start;
    for (size_t i = 0; i < count; end = ranges[i++].end)
        if (ranges[i].begin != end)
            return BAD_FILE("its tensors overlap or leave a gap, at byte %" PRId64 " of the data",
                            end);
    if (end != present)
        return BAD_FILE("it is %s: its tensors take %" PRId64 " bytes, and there are %" PRId64,
                        end > present ? "truncated" : "longer than its header says", end, present);
    return PUMICE_OK;
}

pumice_status safetensors_read(struct safetensors *file)
{
    TRY(safetensors_read_header(file));
    struct range *ranges = calloc(file->tensors.count + 1, sizeof *ranges);
    pumice_status status = ranges ? check_ranges(file, ranges) : OUT_OF_HOST_MEMORY();
    free(ranges);
    return status;
}

void safetensors_close(struct safetensors *file)
{
    input_close(&file->input);
    json_members_free(&file->tensors);
    json_members_free(&file->notes);
    free(file->header);
    *file = (struct safetensors){0};
}

struct note_key {
    const char *name, *suffix;
};

static int compare_with_key(const void *wanted, const void *member)
{
    const struct note_key *parts = wanted;
    const char *key = ((const struct json_member *)member)->key;
    size_t length = strlen(parts->name);
    int order = strncmp(parts->name, key, length);
    return order ? order : strcmp(parts->suffix, key + length);
}

const char *safetensors_note(const struct safetensors *file, const char *name, const char *suffix)
{
    if (!file->notes.count)
        return NULL;
    const struct json_member *note = bsearch(&(struct note_key){name, suffix}, file->notes.items,
                                             file->notes.count, sizeof *note, compare_with_key);
    return note ? note->string : NULL;
}

/* ---- A tensor ---- */

static pumice_status read_type_and_shape(json_t *entry, struct tensor *tensor)
{
    const char *type;
    json_t *shape;
    if (json_unpack(entry, "{s:s,s:o}", "dtype", &type, "shape", &shape) != 0 ||
        !json_is_array(shape) || json_array_size(shape) > MOST_DIMENSIONS)
        return BAD_FILE("the tensor has no valid dtype and shape");
    char known[256] = "";
    for (int i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(type, types[i].name) == 0)
            tensor->stored = types[i].type;
        text_list(known, sizeof known, types[i].name);
    }
    if (!tensor->stored.bytes)
        return BAD_FILE("the tensor's type is %s; these are read: %s", type, known);
    for (; tensor->rank < (int)json_array_size(shape); tensor->rank++) {
        json_t *size = json_array_get(shape, (size_t)tensor->rank);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return BAD_FILE("the tensor's shape holds something that is not a size");
        tensor->shape[tensor->rank] = json_integer_value(size);
    }
    return PUMICE_OK;
}

static pumice_status read_quantization(const struct safetensors *file, const char *name,
                                       struct tensor *tensor)
{
    const char *format = safetensors_note(file, name, QUANTIZATION_NOTE);
    const char *columns = safetensors_note(file, name, COLUMNS_NOTE);
    if (!format)
        return PUMICE_OK;
    for (int i = 1; quantization_names[i]; i++)
        if (strcmp(format, quantization_names[i]) == 0)
            tensor->quantization = (pumice_quantization)i;
    if (!tensor->quantization)
        return BAD_FILE("tensor \"%s\" is quantized as \"%s\", which Pumice %s does not know", name,
                        format, PUMICE_VERSION);
    char *end = "";
    tensor->columns = columns ? strtoll(columns, &end, 10) : 0;
    if (*end || tensor->columns < 0 || tensor->columns > LARGEST_ARRAY)
        return BAD_FILE("tensor \"%s\" is said to have \"%s\" columns", name, columns);
    return PUMICE_OK;
}

static pumice_status find_range(const struct safetensors *file, const char *name,
                                const struct json_member **member, struct range *range)
{
    TRY(choose_tensor(&file->tensors, name, member));
    return read_range(*member, range);
}

pumice_status safetensors_describe(const struct safetensors *file, const char *name,
                                   struct tensor *tensor, int64_t *at)
{
    const struct json_member *member;
    struct range range;
    *tensor = (struct tensor){0};
    TRY(find_range(file, name, &member, &range));
    json_t *entry = json_member_value(member);
    pumice_status status = read_type_and_shape(entry, tensor);
    json_decref(entry);
    TRY(status);
    int64_t needed;
    TRY(tensor_measure(tensor, &needed));
    if (needed != range.end - range.begin)
        return BAD_FILE("the shape %s takes %" PRId64 " bytes, and the tensor has %" PRId64,
                        tensor_shape_text(tensor).text, needed, range.end - range.begin);
    *at = file->start + range.begin;
    return read_quantization(file, member->key, tensor);
}

static pumice_status sum_range(const struct safetensors *file, struct range range,
                               uint32_t *checksum)
{
    enum { PIECE_BYTES = 256 * 1024 };
    unsigned char *piece = malloc(PIECE_BYTES);
    pumice_status status = piece ? PUMICE_OK : OUT_OF_HOST_MEMORY();
    for (int64_t at = range.begin; status == PUMICE_OK && at < range.end; at += PIECE_BYTES) {
        int64_t bytes = MIN(PIECE_BYTES, range.end - at);
        status = input_read(&file->input, file->start + at, piece, bytes);
        if (status == PUMICE_OK)
            *checksum = (uint32_t)crc32(*checksum, piece, (unsigned)bytes);
    }
    free(piece);
    return status;
}

pumice_status safetensors_verify(const struct safetensors *file, const char *name)
{
    const struct json_member *member;
    struct range range;
    TRY(find_range(file, name, &member, &range));
    const char *expected = safetensors_note(file, member->key, CHECKSUM_NOTE);
    if (!expected)
        return PUMICE_OK;
    uint32_t checksum = 0;
    TRY(sum_range(file, range, &checksum));
    if (strcmp(checksum_text(checksum).text, expected) != 0)
        return BAD_FILE("it is damaged: tensor \"%s\" has the checksum %s, and was saved with %s",
                        member->key, checksum_text(checksum).text, expected);
    return PUMICE_OK;
}

pumice_status safetensors_take(struct safetensors *file, const char *name, struct tensor *tensor)
{
    int64_t at;
    TRY(safetensors_describe(file, name, tensor, &at));
    TRY(safetensors_verify(file, name));
    TRY(input_map(&file->input));
    tensor->file = file->input;
    tensor->data = file->input.data + at;
    file->input = (struct input_file){0};
    return PUMICE_OK;
}
