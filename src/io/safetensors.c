/* safetensors: a 64-bit length, that much JSON, and the tensors' bytes, end to end. */
#include "io/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"

#define NOTES "__metadata__"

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

struct range {
    int64_t begin, end;
};

bool safetensors_recognise(const unsigned char *data, size_t bytes)
{
    return bytes > LENGTH_BYTES && data[LENGTH_BYTES] == '{' && data[LENGTH_BYTES - 1] == 0;
}

void safetensors_close(struct safetensors *file)
{
    json_decref(file->tensors);
    json_decref(file->notes);
    *file = (struct safetensors){0};
}

static pumice_status read_header(const unsigned char *data, size_t bytes, struct safetensors *file)
{
    uint64_t length;
    memcpy(&length, data, sizeof length);
    if (length > LONGEST_HEADER)
        return BAD_FILE("its header claims %" PRIu64 " bytes, and the limit is %d", length,
                        LONGEST_HEADER);
    if (length > bytes - LENGTH_BYTES)
        return BAD_FILE("it is truncated: its header claims %" PRIu64 " bytes, and %zu follow",
                        length, bytes - LENGTH_BYTES);
    json_error_t error;
    file->tensors = json_loadb((const char *)data + LENGTH_BYTES, length,
                               JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!file->tensors)
        return BAD_FILE("its header is not valid JSON, at byte %d: %s", error.position, error.text);
    file->notes = json_incref(json_object_get(file->tensors, NOTES));
    json_object_del(file->tensors, NOTES);
    file->data = data + LENGTH_BYTES + length;
    file->bytes = (int64_t)(bytes - LENGTH_BYTES - length);
    return PUMICE_OK;
}

static bool read_range(json_t *entry, struct range *range)
{
    json_int_t begin, end;
    if (json_unpack(entry, "{s:[II!]}", "data_offsets", &begin, &end) != 0)
        return false;
    *range = (struct range){begin, end};
    return begin >= 0 && begin <= end;
}

static int by_position(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin)
                                : (a->end > b->end) - (a->end < b->end);
}

static pumice_status check_sorted_ranges(json_t *tensors, struct range *ranges, int64_t present)
{
    size_t count = 0;
    for (void *at = json_object_iter(tensors); at; at = json_object_iter_next(tensors, at))
        if (!read_range(json_object_iter_value(at), &ranges[count++]))
            return BAD_FILE("tensor \"%s\" has no valid data_offsets", json_object_iter_key(at));
    qsort(ranges, count, sizeof *ranges, by_position);
    int64_t end = 0;
    for (size_t i = 0; i < count; end = ranges[i++].end)
        if (ranges[i].begin != end)
            return BAD_FILE("its tensors overlap or leave a gap, at byte %" PRId64 " of the data",
                            end);
    if (end != present)
        return BAD_FILE("it is %s: its tensors take %" PRId64 " bytes, and there are %" PRId64,
                        end > present ? "truncated" : "longer than its header says", end, present);
    return PUMICE_OK;
}

/* The format requires the tensors to cover the data exactly. */
static pumice_status check_ranges(json_t *tensors, int64_t present)
{
    struct range *ranges = calloc(json_object_size(tensors) + 1, sizeof *ranges);
    if (!ranges)
        return OUT_OF_HOST_MEMORY();
    pumice_status status = check_sorted_ranges(tensors, ranges, present);
    free(ranges);
    return status;
}

/* Names that contain the one asked for come first, as a large model's list is cut short. */
static pumice_status no_such_tensor(json_t *tensors, const char *name)
{
    char names[MESSAGE_BYTES - 512] = "";
    for (int similar = 1; similar >= 0; similar--)
        for (void *at = json_object_iter(tensors); at; at = json_object_iter_next(tensors, at))
            if ((name && strstr(json_object_iter_key(at), name)) == similar)
                text_list(names, sizeof names, json_object_iter_key(at));
    size_t count = json_object_size(tensors);
    if (name)
        return BAD_FILE("it has no tensor \"%s\"; its %zu are: %s", name, count, names);
    return BAD_FILE("it has %zu tensors, so add :NAME to choose one: %s", count, names);
}

static pumice_status read_tensor(json_t *entry, const unsigned char *data, struct tensor *tensor)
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

    struct range range = {0};
    read_range(entry, &range);
    int64_t needed;
    TRY(tensor_measure(tensor, &needed));
    if (needed != range.end - range.begin)
        return BAD_FILE("the shape %s takes %" PRId64 " bytes, and the tensor has %" PRId64,
                        tensor_shape_text(tensor).text, needed, range.end - range.begin);
    tensor->data = data + range.begin;
    return PUMICE_OK;
}

pumice_status safetensors_open(const unsigned char *data, size_t bytes, struct safetensors *file)
{
    if (!safetensors_recognise(data, bytes))
        return BAD_FILE("it is not a safetensors file");
    TRY(read_header(data, bytes, file));
    return check_ranges(file->tensors, file->bytes);
}

bool safetensors_has(const struct safetensors *file, const char *name)
{
    return json_object_get(file->tensors, name) != NULL;
}

pumice_status safetensors_find(const struct safetensors *file, const char *name,
                               struct tensor *tensor)
{
    json_t *entry = name ? json_object_get(file->tensors, name) : NULL;
    if (!name && json_object_size(file->tensors) == 1)
        entry = json_object_iter_value(json_object_iter(file->tensors));
    *tensor = (struct tensor){0};
    return entry ? read_tensor(entry, file->data, tensor) : no_such_tensor(file->tensors, name);
}

const char *safetensors_note(const struct safetensors *file, const char *key)
{
    return json_string_value(json_object_get(file->notes, key));
}

pumice_status safetensors_parse(const unsigned char *data, size_t bytes, const char *name,
                                struct tensor *tensor)
{
    struct safetensors file = {0};
    pumice_status status = safetensors_open(data, bytes, &file);
    if (status == PUMICE_OK)
        status = safetensors_find(&file, name, tensor);
    safetensors_close(&file);
    return status;
}

bool safetensors_holds_others(const unsigned char *data, size_t bytes, const char *name)
{
    struct safetensors file = {0};
    bool others = safetensors_recognise(data, bytes) &&
                  read_header(data, bytes, &file) == PUMICE_OK &&
                  json_object_size(file.tensors) > safetensors_has(&file, name);
    safetensors_close(&file);
    return others;
}

/* ---- Writing ---- */

const char *safetensors_type_name(struct stored_type stored)
{
    int found = 0;
    while (types[found].type.kind != stored.kind || types[found].type.bytes != stored.bytes)
        found++;
    return types[found].name;
}

/* Takes the reference to `value`. */
static bool set_member(json_t **object, const char *key, json_t *value)
{
    if (!*object)
        *object = json_object();
    return json_object_set_new(*object, key, value) == 0;
}

pumice_status safetensors_add(struct safetensors *file, const struct tensor_entry *entry)
{
    if (safetensors_has(file, entry->name))
        return INVALID("two tensors would be called \"%s\"", entry->name);
    static const char *const formats[] = {"[]", "[I]", "[II]", "[III]"};
    const json_int_t sizes[] = {entry->shape[0], entry->shape[1], entry->shape[2]};
    json_int_t begin = file->bytes;
    json_int_t end = begin + shape_count(entry->rank, entry->shape) * entry->stored.bytes;
    if (strcmp(entry->name, NOTES) == 0 ||
        !set_member(&file->tensors, entry->name,
                    json_pack("{s:s,s:o,s:[II]}", "dtype", safetensors_type_name(entry->stored),
                              "shape",
                              json_pack(formats[entry->rank], sizes[0], sizes[1], sizes[2]),
                              "data_offsets", begin, end)))
        return INVALID("a tensor's name must be UTF-8, and not " NOTES);
    file->bytes = end;
    return PUMICE_OK;
}

pumice_status safetensors_add_note(struct safetensors *file, const char *key, const char *text)
{
    return set_member(&file->notes, key, json_string(text)) ? PUMICE_OK : OUT_OF_HOST_MEMORY();
}

pumice_status safetensors_write_header(const struct safetensors *file, FILE *out)
{
    json_t *header = json_copy(file->tensors);
    bool whole = !file->notes || json_object_set(header, NOTES, file->notes) == 0;
    char *text = whole ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    if (!text)
        return OUT_OF_HOST_MEMORY();
    uint64_t length = (uint64_t)round_up((int64_t)strlen(text), LENGTH_BYTES); /* aligns the data */
    fwrite(&length, sizeof length, 1, out);
    fprintf(out, "%-*s", (int)length, text);
    free(text);
    return PUMICE_OK;
}
