/* Opening a tensor, whatever its format. */
#include "io/tensor.h"

#include <stdlib.h>

#include "io/shards.h"

static pumice_status open_safetensors(const struct tensor_spec *spec, struct tensor *tensor)
{
    struct shards shards;
    struct safetensors *file;
    pumice_status status = shards_open(spec->path, &shards);
    if (status == PUMICE_OK)
        status = shards_find(&shards, spec->name, &file);
    if (status == PUMICE_OK) {
        const char *name = spec->name ? spec->name : shards_names(&shards)->items[0].key;
        status = WITH_CONTEXT(safetensors_take(file, name, tensor), "%s", file->input.path);
    }
    shards_close(&shards);
    return status;
}

static pumice_status read_numpy(enum file_format format, const char *name, struct tensor *tensor)
{
    struct input_file *file = &tensor->file;
    if (format == FORMAT_UNKNOWN)
        return refuse_format(file, "not a .npy, .npz or safetensors file");
    if (format == FORMAT_NPY && name)
        return BAD_FILE("it is a .npy file, whose one tensor has no name; leave out \":%s\"", name);
    TRY(input_map(file));
    return format == FORMAT_ZIP ? npz_parse(file, name, tensor)
                                : npy_parse(file->data, (size_t)file->bytes, tensor);
}

pumice_status tensor_open(const char *text, struct tensor *tensor)
{
    struct tensor_spec spec;
    TRY(split_spec(text, true, &spec));
    if (path_is_sharded(spec.path))
        return open_safetensors(&spec, tensor);
    enum file_format format;
    TRY(input_open(spec.path, &tensor->file));
    TRY(WITH_CONTEXT(format_of_contents(&tensor->file, &format), "%s", spec.path));
    if (format != FORMAT_SAFETENSORS)
        return WITH_CONTEXT(read_numpy(format, spec.name, tensor), "%s", spec.path);
    input_close(&tensor->file);
    return open_safetensors(&spec, tensor);
}

void tensor_close(struct tensor *tensor)
{
    input_close(&tensor->file);
    free(tensor->copy);
    *tensor = (struct tensor){0};
}
