#include "io/formats.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"

#define FROM_PYTORCH                                                                         \
    "a PyTorch file; convert it in Python with safetensors.torch.save_file(torch.load(IN), " \
    "\"OUT.safetensors\"), which takes a dict of tensors"
#define SAVE_ARRAY(kind, array) \
    kind "; convert it in Python with numpy.save(\"OUT.npy\", " array ")"
#define FROM_TEXT(options) SAVE_ARRAY("text", "numpy.loadtxt(IN, " options "dtype=TYPE)")
#define FROM_HDF5 SAVE_ARRAY("an HDF5 file", "h5py.File(IN)[NAME]")
#define FROM_PICKLE SAVE_ARRAY("a pickle", "numpy.load(IN, allow_pickle=True)")
#define UNPACK(program) "compressed; unpack it with `" program "`"

/* The suffixes that say a format. For one that is not read, what it is and how to convert it. */
static const struct known_suffix {
    const char *suffix;
    enum file_format format;
    const char *advice;
} suffixes[] = {
    {".npy", FORMAT_NPY},
    {".npz", FORMAT_ZIP},
    {".zip", FORMAT_ZIP},
    {".safetensors", FORMAT_SAFETENSORS},
    {".pt", FORMAT_FOREIGN, FROM_PYTORCH},
    {".pth", FORMAT_FOREIGN, FROM_PYTORCH},
    {".ckpt", FORMAT_FOREIGN, FROM_PYTORCH},
    {".csv", FORMAT_FOREIGN, FROM_TEXT("delimiter=\",\", ")},
    {".tsv", FORMAT_FOREIGN, FROM_TEXT("")},
    {".txt", FORMAT_FOREIGN, FROM_TEXT("")},
    {".json", FORMAT_FOREIGN},
    {".pkl", FORMAT_FOREIGN, FROM_PICKLE},
    {".pickle", FORMAT_FOREIGN, FROM_PICKLE},
    {".h5", FORMAT_FOREIGN, FROM_HDF5},
    {".hdf5", FORMAT_FOREIGN, FROM_HDF5},
    {".mat", FORMAT_FOREIGN, SAVE_ARRAY("a MATLAB file", "scipy.io.loadmat(IN)[NAME]")},
    {".mtx", FORMAT_FOREIGN, SAVE_ARRAY("a Matrix Market file", "scipy.io.mmread(IN).toarray()")},
    {".nc", FORMAT_FOREIGN, SAVE_ARRAY("a NetCDF file", "xarray.open_dataset(IN)[NAME]")},
    {".parquet", FORMAT_FOREIGN, SAVE_ARRAY("a Parquet file", "pandas.read_parquet(IN)")},
    {".xlsx", FORMAT_FOREIGN, SAVE_ARRAY("a spreadsheet", "pandas.read_excel(IN)")},
    {".onnx", FORMAT_FOREIGN,
     SAVE_ARRAY("an ONNX model", "onnx.numpy_helper.to_array(onnx.load(IN).graph.initializer[N])")},
    {".gguf", FORMAT_FOREIGN, "a GGUF file; fetch the model's safetensors files instead"},
    {".gz", FORMAT_FOREIGN, UNPACK("gunzip")},
    {".bz2", FORMAT_FOREIGN, UNPACK("bunzip2")},
    {".xz", FORMAT_FOREIGN, UNPACK("unxz")},
    {".zst", FORMAT_FOREIGN, UNPACK("unzstd")},
};

/* ---- Names ---- */

static const struct known_suffix *suffix_of(const char *path)
{
    for (int i = 0; i < COUNT_OF(suffixes); i++)
        if (path_has_suffix(path, suffixes[i].suffix))
            return &suffixes[i];
    return NULL;
}

enum file_format format_of_name(const char *path)
{
    return suffix_of(path) ? suffix_of(path)->format : FORMAT_UNKNOWN;
}

/* Takes the text before `end` for the path. */
static bool cut_at(const char *text, const char *end, struct tensor_spec *spec)
{
    spec->name = *end ? end + 1 : NULL;
    return snprintf(spec->path, sizeof spec->path, "%.*s", (int)(end - text), text) <
           (int)sizeof spec->path;
}

pumice_status split_spec(const char *text, bool is_input, struct tensor_spec *spec)
{
    const char *last = text + strlen(text);
    for (const char *end = last; end > text && (is_input || end == last); end--)
        if ((end == last || *end == ':') && cut_at(text, end, spec) &&
            access(spec->path, F_OK) == 0)
            return PUMICE_OK;
    for (const char *end = text; (end = strchr(end, ':')); end++)
        if (cut_at(text, end, spec) && suffix_of(spec->path))
            return PUMICE_OK;
    return cut_at(text, last, spec) ? PUMICE_OK
                                    : BAD_FILE("a path of %td bytes is too long", last - text);
}

/* Names that contain the one asked for come first, as a large model's list is cut short. */
pumice_status choose_tensor(const struct json_members *names, const char *name,
                            const struct json_member **found)
{
    if (!names->items)
        return BAD_FILE("it has no tensors");
    *found = name ? json_members_find(names, name) : names->count == 1 ? names->items : NULL;
    if (*found)
        return PUMICE_OK;
    char list[MESSAGE_BYTES - 512] = "";
    for (int similar = 1; similar >= 0; similar--)
        for (size_t i = 0; i < names->count && strlen(list) < sizeof list - 1; i++)
            if ((name && strstr(names->items[i].key, name)) == similar)
                text_list(list, sizeof list, names->items[i].key);
    if (name)
        return BAD_FILE("it has no tensor \"%s\"; its %zu are: %s", name, names->count, list);
    return BAD_FILE("it has %zu tensors, so add :NAME to choose one: %s", names->count, list);
}

/* ---- Contents ---- */

/* A file's first bytes, and zeros after its end. */
struct first_bytes {
    char bytes[32];
};

static pumice_status read_start(const struct input_file *file, struct first_bytes *start)
{
    *start = (struct first_bytes){0};
    return input_read(file, 0, start->bytes, MIN(file->bytes, (int64_t)sizeof start->bytes));
}

static bool starts_with(const struct first_bytes *start, const char *magic)
{
    return strncmp(start->bytes, magic, strlen(magic)) == 0;
}

/* safetensors has no magic, but a length of 8 bytes that is far below 2^56, and then an object. */
pumice_status format_of_contents(const struct input_file *file, enum file_format *format)
{
    struct first_bytes start;
    TRY(read_start(file, &start));
    if (starts_with(&start, NPY_MAGIC))
        *format = FORMAT_NPY;
    else if (start.bytes[7] == 0 && start.bytes[8] == '{')
        *format = FORMAT_SAFETENSORS;
    else if (starts_with(&start, "PK\3\4") || starts_with(&start, "PK\5\6"))
        *format = FORMAT_ZIP;
    else
        *format = FORMAT_UNKNOWN;
    return PUMICE_OK;
}

pumice_status refuse_pytorch(void)
{
    return BAD_FILE("it is " FROM_PYTORCH);
}

pumice_status refuse_format(const struct input_file *file, const char *problem)
{
    struct first_bytes start;
    TRY(read_start(file, &start));
    const struct known_suffix *known = file->path ? suffix_of(file->path) : NULL;
    if (starts_with(&start, "version https://git-lfs"))
        return BAD_FILE("it is only a Git LFS pointer; fetch the file with `git lfs pull`");
    if (starts_with(&start, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46")) /* from before it used zip */
        return refuse_pytorch();
    if (starts_with(&start, "PK\3\4") && file->path && path_has_suffix(file->path, ".bin"))
        return refuse_pytorch();
    if (file->bytes && known && known->advice)
        problem = known->advice;
    return BAD_FILE("it is %s", file->bytes ? problem : "empty");
}
