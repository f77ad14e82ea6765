/* Saving one tensor, in the format that its file's name says. */
#include "base/new_file.h"
#include "base/number.h"
#include "io/safetensors.h"

#define DEFAULT_NAME "output"

static bool names_safetensors(const struct tensor_spec *spec)
{
    return format_of_name(spec->path) == FORMAT_SAFETENSORS;
}

static const char *name_in_file(const struct tensor_spec *spec)
{
    return spec->name ? spec->name : DEFAULT_NAME;
}

static pumice_status check_format(const struct tensor_spec *spec, pumice_type type)
{
    enum file_format format = format_of_name(spec->path);
    if (format == FORMAT_ZIP || format == FORMAT_FOREIGN)
        return BAD_FILE("Pumice does not write that format; name a .npy or .safetensors file");
    if (format == FORMAT_SAFETENSORS)
        return type == PUMICE_C64 ? BAD_FILE("safetensors has no complex128; write a .npy file")
                                  : PUMICE_OK;
    if (spec->name)
        return BAD_FILE("a .npy file's tensor has no name; leave out \":%s\"", spec->name);
    if (!npy_has_type(type))
        return BAD_FILE(".npy has no %s; write a .safetensors file, or use --out-type f32",
                        type_name(type));
    return PUMICE_OK;
}

/* What is in no format of tensors may be replaced only if its name says one. */
static pumice_status check_contents(const struct tensor_spec *spec, struct safetensors *old)
{
    enum file_format held;
    TRY(input_open(spec->path, &old->input));
    TRY(WITH_CONTEXT(format_of_contents(&old->input, &held), "%s", spec->path));
    if (held == FORMAT_UNKNOWN && format_of_name(spec->path) != FORMAT_UNKNOWN)
        return PUMICE_OK;
    if (!names_safetensors(spec))
        return held == FORMAT_NPY ? PUMICE_OK : refuse_to_replace(spec->path, "a .npy file");
    if (safetensors_read_header(old) != PUMICE_OK)
        return refuse_to_replace(spec->path, "a sound safetensors file");
    if (old->tensors.count > (json_members_find(&old->tensors, name_in_file(spec)) != NULL))
        return BAD_FILE("%s holds other tensors, which would be lost; choose another file",
                        spec->path);
    return PUMICE_OK;
}

static pumice_status check_destination(const char *text, pumice_type type, struct tensor_spec *spec)
{
    TRY(split_spec(text, false, spec));
    TRY(WITH_CONTEXT(check_format(spec, type), "%s", spec->path));
    TRY(new_file_check(spec->path, NULL));
    struct safetensors old = {0};
    pumice_status status = path_has_contents(spec->path) ? check_contents(spec, &old) : PUMICE_OK;
    safetensors_close(&old);
    return status;
}

pumice_status tensor_check_destination(const char *text, pumice_type type)
{
    struct tensor_spec spec;
    return check_destination(text, type, &spec);
}

static pumice_status write_header(const struct tensor_spec *spec, const struct array_form *form,
                                  FILE *out)
{
    if (!names_safetensors(spec)) {
        npy_write_header(out, form);
        return PUMICE_OK;
    }
    struct safetensors_header header = {0};
    pumice_status status = header_add_tensor(&header, name_in_file(spec), form);
    if (status == PUMICE_OK)
        status = header_write(&header, out);
    header_free(&header);
    return status;
}

pumice_status tensor_save(const char *text, const struct array_form *form, const void *data)
{
    struct tensor_spec spec;
    struct new_file file;
    TRY(check_destination(text, form->type, &spec));
    TRY(new_file_open(spec.path, NULL, &file));
    pumice_status status = write_header(&spec, form, file.stream);
    if (status != PUMICE_OK) {
        new_file_discard(&file);
        return status;
    }
    if (array_bytes(form))
        fwrite(data, 1, (size_t)array_bytes(form), file.stream);
    return new_file_commit(&file);
}
