/* Making the header of a safetensors file. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "io/safetensors.h"
#include "pumice/detail/names.h"

/* Takes the reference to `value`. */
static bool set_member(json_t **object, const char *key, json_t *value)
{
    if (!*object)
        *object = json_object();
    return json_object_set_new(*object, key, value) == 0;
}

/* NULL if there is no memory. */
static json_t *shape_of(const struct array_form *form)
{
    json_t *shape = json_array();
    for (int i = 0; i < form->rank; i++)
        if (json_array_append_new(shape, json_integer(form->shape[i])) != 0) {
            json_decref(shape);
            return NULL;
        }
    return shape;
}

pumice_status header_add_tensor(struct safetensors_header *header, const char *name,
                                const struct array_form *form)
{
    if (json_object_get(header->tensors, name))
        return INVALID("two tensors would be called \"%s\"", name);
    json_int_t begin = header->bytes, end = begin + array_bytes(form);
    const char *type = safetensors_type_name(stored_type_of(form->type));
    if (strcmp(name, SAFETENSORS_NOTES) == 0 ||
        !set_member(&header->tensors, name,
                    json_pack("{s:s,s:o,s:[II]}", "dtype", type, "shape", shape_of(form),
                              "data_offsets", begin, end)))
        return INVALID("a tensor's name must be UTF-8, and not " SAFETENSORS_NOTES);
    header->bytes = end;
    if (!form->quantization)
        return PUMICE_OK;
    char columns[24];
    snprintf(columns, sizeof columns, "%" PRId64, form->columns);
    TRY(header_add_note(header, name, QUANTIZATION_NOTE, quantization_names[form->quantization]));
    return header_add_note(header, name, COLUMNS_NOTE, columns);
}

pumice_status header_add_note(struct safetensors_header *header, const char *name,
                              const char *suffix, const char *text)
{
    char *key;
    if (asprintf(&key, "%s%s", name, suffix) < 0)
        return OUT_OF_HOST_MEMORY();
    bool is_set = set_member(&header->notes, key, json_string(text));
    free(key);
    return is_set ? PUMICE_OK : OUT_OF_HOST_MEMORY();
}

pumice_status header_add_checksum(struct safetensors_header *header, const char *name,
                                  uint32_t checksum)
{
    return header_add_note(header, name, CHECKSUM_NOTE, checksum_text(checksum).text);
}

pumice_status header_write(const struct safetensors_header *header, FILE *out)
{
    json_t *whole = json_copy(header->tensors);
    bool is_whole = !header->notes || json_object_set(whole, SAFETENSORS_NOTES, header->notes) == 0;
    char *text = is_whole ? json_dumps(whole, JSON_COMPACT) : NULL;
    json_decref(whole);
    if (!text)
        return OUT_OF_HOST_MEMORY();
    uint64_t length =
        (uint64_t)round_up((int64_t)strlen(text), sizeof length); /* aligns the data */
    fwrite(&length, sizeof length, 1, out);
    fprintf(out, "%-*s", (int)length, text);
    free(text);
    return PUMICE_OK;
}

void header_free(struct safetensors_header *header)
{
    json_decref(header->tensors);
    json_decref(header->notes);
    *header = (struct safetensors_header){0};
}
