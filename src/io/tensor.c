/* Opening and saving tensors, whatever their format. */
#include "io/tensor.h"

#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/number.h"
#include "base/text.h"
#include "base/util.h"
#include "io/safetensors.h"

#define SAFETENSORS ".safetensors"
#define DEFAULT_NAME "output"

struct spec {
    char path[PATH_MAX];
    const char *name; /* NULL if none was given */
};

/* Paths and tensor names may both hold colons. The name starts after ".safetensors:", unless a file
 * has the whole text for its name. */
static pumice_status split_spec(const char *text, struct spec *spec)
{
    const char *suffix = access(text, F_OK) == 0 ? NULL : strstr(text, SAFETENSORS ":");
    size_t length = suffix ? (size_t)(suffix - text) + strlen(SAFETENSORS) : strlen(text);
    if (length >= sizeof spec->path)
        return BAD_FILE("a path of %zu bytes is too long", length);
    snprintf(spec->path, sizeof spec->path, "%.*s", (int)length, text);
    spec->name = suffix ? text + length + 1 : NULL;
    return PUMICE_OK;
}

static bool starts_with(const unsigned char *data, size_t bytes, const char *prefix)
{
    return bytes >= strlen(prefix) && memcmp(data, prefix, strlen(prefix)) == 0;
}

pumice_status tensor_parse(const unsigned char *data, size_t bytes, const char *name,
                           struct tensor *tensor)
{
    *tensor = (struct tensor){0};
    if (starts_with(data, bytes, NPY_MAGIC))
        return npy_parse(data, bytes, tensor);
    if (safetensors_recognise(data, bytes))
        return safetensors_parse(data, bytes, name, tensor);
    if (starts_with(data, bytes, "PK\3\4"))
        return BAD_FILE(
            "it is a zip archive, such as .npz or .pt; save the tensor as .npy or safetensors");
    if (starts_with(data, bytes, "version https://git-lfs"))
        return BAD_FILE("it is only a Git LFS pointer; fetch the file with `git lfs pull`");
    return BAD_FILE("it is %s", bytes ? "neither a .npy nor a safetensors file" : "empty");
}

pumice_status tensor_open(const char *text, struct tensor *tensor)
{
    struct spec spec;
    struct mapped_file file;
    TRY(split_spec(text, &spec));
    TRY(file_map(spec.path, &file));
    pumice_status status = tensor_parse(file.data, file.bytes, spec.name, tensor);
    if (status == PUMICE_OK)
        tensor->file = file;
    else
        file_unmap(&file);
    return WITH_CONTEXT(status, "%s", spec.path);
}

void tensor_close(struct tensor *tensor)
{
    file_unmap(&tensor->file);
    free(tensor->converted);
    *tensor = (struct tensor){0};
}

/* Sizes of zero count as one in the check, so that no product of the others can overflow. */
pumice_status tensor_measure(struct tensor *tensor, int64_t *bytes)
{
    int64_t bound = 1;
    tensor->count = 1;
    for (int i = 0; i < tensor->rank; i++) {
        if (!extent_fits(bound, MAX(tensor->shape[i], 1), tensor->stored.bytes))
            return BAD_FILE("the shape %s is impossibly large", tensor_shape_text(tensor).text);
        bound *= MAX(tensor->shape[i], 1);
        tensor->count *= tensor->shape[i];
    }
    *bytes = tensor->count * tensor->stored.bytes;
    return PUMICE_OK;
}

int64_t shape_count(int rank, const int64_t *shape)
{
    int64_t count = 1;
    for (int i = 0; i < rank; i++)
        count *= shape[i];
    return count;
}

struct shape_text tensor_shape_text(const struct tensor *tensor)
{
    struct shape_text shape = {"("};
    for (int i = 0; i < tensor->rank; i++)
        text_append(shape.text, sizeof shape.text, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    text_append(shape.text, sizeof shape.text, ")");
    return shape;
}

/* ---- Saving ---- */

static bool names_safetensors(const struct spec *spec)
{
    const char *dot = strrchr(spec->path, '.');
    return dot && strcmp(dot, SAFETENSORS) == 0;
}

pumice_status tensor_check_destination(const char *text, pumice_type type)
{
    struct spec spec, folder;
    TRY(split_spec(text, &spec));
    folder = spec;
    if (access(spec.path, F_OK) != 0 && access(dirname(folder.path), W_OK) != 0)
        return BAD_FILE("cannot write %s: %m", spec.path);
    if (!names_safetensors(&spec))
        return npy_has_type(type)
                   ? PUMICE_OK
                   : BAD_FILE(
                         "%s: .npy has no %s; write a .safetensors file, or use --out-type f32",
                         text, type_name(type));
    if (type == PUMICE_C64)
        return BAD_FILE("%s: safetensors has no complex128; write a .npy file", text);
    struct mapped_file old;
    if (file_map(spec.path, &old) != PUMICE_OK)
        return PUMICE_OK;
    bool others =
        safetensors_holds_others(old.data, old.bytes, spec.name ? spec.name : DEFAULT_NAME);
    file_unmap(&old);
    return others ? BAD_FILE("%s holds other tensors, which would be lost; choose another file",
                             spec.path)
                  : PUMICE_OK;
}

static pumice_status write_lone_header(FILE *out, const struct tensor_entry *entry)
{
    struct safetensors header = {0};
    pumice_status status = safetensors_add(&header, entry);
    if (status == PUMICE_OK)
        status = safetensors_write_header(&header, out);
    safetensors_close(&header);
    return status;
}

pumice_status tensor_save(const char *text, pumice_type type, int rank, const int64_t *shape,
                          const void *data)
{
    struct spec spec;
    struct new_file file;
    TRY(tensor_check_destination(text, type));
    TRY(split_spec(text, &spec));
    TRY(new_file_open(spec.path, &file));
    pumice_status status = PUMICE_OK;
    struct tensor_entry entry = {spec.name ? spec.name : DEFAULT_NAME, stored_type_of(type), rank};
    memcpy(entry.shape, shape, (size_t)rank * sizeof *shape);
    if (names_safetensors(&spec))
        status = write_lone_header(file.stream, &entry);
    else
        npy_write_header(file.stream, type, rank, shape);
    if (status != PUMICE_OK) {
        new_file_discard(&file);
        return status;
    }
    if (shape_count(rank, shape))
        fwrite(data, (size_t)pumice_type_bytes(type), (size_t)shape_count(rank, shape),
               file.stream);
    return new_file_commit(&file);
}
