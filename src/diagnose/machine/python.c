/* Python environments: where their packages are, and which GPU libraries those load. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "diagnose/machine/overrides.h"
#include "diagnose/machine/scan.h"

/* All but the name are shell patterns under a folder of packages, or NULL. */
static const struct layout {
    const char *name, *folder;
    const char *libraries[3]; /* that importing it loads */
    const char *rocm, *cuda;  /* files that show a backend, beside what the libraries hold */
    bool opens_rocblas;       /* with dlopen, from where HIP is */
} layouts[] = {
    {PYTORCH,
     "torch/@(lib|version.py)",
     {"torch/lib/lib@(torch|c10)*.so"},
     "torch/lib/lib@(torch_hip|c10_hip|amdhip64).so*",
     "torch/lib/lib@(torch|c10)_cuda*.so"},
    {"vLLM", "vllm/_*C*.so", {"vllm/_*C*.so"}},
    {"JAX",
     "@(jaxlib|jax_plugins)",
     {"jax_plugins/xla_rocm*/*.so", "jax_rocm*/*.so", "jaxlib/rocm/*.so"},
     "jax_plugins/xla_rocm*",
     "jax_plugins/xla_cuda*",
     true},
    {"CuPy",
     "@(cupy|cupy_backends)/*",
     {"cupy_backends/*/*/*.so", "cupy/*/*.so", "cupy/*.so"},
     "*cupy*rocm*.dist-info",
     "cupy_cuda*.dist-info",
     true},
    {"TensorFlow",
     "tensorflow/libtensorflow_*",
     {"tensorflow/libtensorflow_*.so*"},
     "tensorflow_rocm-*.dist-info",
     NULL,
     true},
    {"ONNX Runtime",
     "onnxruntime/capi",
     {"onnxruntime/capi/libonnxruntime_providers_*.so"},
     "onnxruntime/capi/*_@(rocm|migraphx).so",
     "onnxruntime/capi/*_cuda.so"},
    {LLAMA_CPP,
     "llama_cpp/lib",
     {"llama_cpp/lib/libggml*.so"},
     "llama_cpp/lib/libggml-hip.so",
     "llama_cpp/lib/libggml-cuda.so"},
};

/* ---- Where the packages are ---- */

static void add_sites(struct region *region, const char *prefix, const char *version,
                      strings *sites)
{
    static const char *const forms[] = {"lib/%s/site-packages",       "lib64/%s/site-packages",
                                        "local/lib/%s/dist-packages", "local/lib/%s/site-packages",
                                        "lib/%s/dist-packages",       "lib/python3/dist-packages"};
    for (int i = 0; i < COUNT_OF(forms); i++)
        strings_extend(region, sites,
                       folder_glob(region, prefix, region_print(region, forms[i], version)));
}

/* A virtual environment is known by the link's own place, and its version and its base by where
 * the link leads. */
static strings sites_of(struct machine *machine, const char *python)
{
    struct region *region = &machine->region;
    const char *prefix = path_join(region, path_folder(region, python), "..");
    const char *real = host_resolve(machine, python), *home = getenv("HOME");
    const char *version =
        real && starts_with(path_name(real), "python3.") ? path_name(real) : "python3.*";
    const char *settings = read_text(region, path_join(region, prefix, "pyvenv.cfg"), 4 * KIB);
    bool isolated = settings && !strstr(settings, "include-system-site-packages = true");
    strings sites = search_list(machine, getenv("PYTHONPATH"), NULL);
    if (settings)
        add_sites(region, prefix, version, &sites);
    if (isolated)
        return sites;
    if (home && !*machine->root)
        add_sites(region, path_join(region, home, ".local"), version, &sites);
    if (!settings)
        add_sites(region, prefix, version, &sites);
    if (real && !same_text(real, python))
        add_sites(region, path_join(region, path_folder(region, real), ".."), version, &sites);
    return sites;
}

static void note_packages(struct machine *machine, const char *site)
{
    struct region *region = &machine->region;
    strings paths =
        folder_glob(region, site, "@(torch|torchvision|torchaudio|vllm|ray)-*.dist-info");
    FOR_EACH (path, paths) {
        const char *name = path_name(*path), *version = strchr(name, '-') + 1;
        struct package package = {
            region_print(region, "%.*s", (int)(version - 1 - name), name),
            region_print(region, "%.*s", (int)(strlen(version) - strlen(".dist-info")), version)};
        if (!package_version(machine, package.name))
            APPEND(region, machine->software.packages, package);
    }
}

/* ---- What they load ---- */

/* PyTorch's version.py has a line such as `hip: Optional[str] = '6.1'`, or `= None`. */
static bool torch_names(struct region *region, const char *site, const char *key)
{
    const char *text = read_text(region, path_join(region, site, "torch/version.py"), 4 * KIB);
    const char *line = text ? strstr(text, key) : NULL;
    return line && isdigit((unsigned char)line[1 + strcspn(line + 1, "0123456789\n")]);
}

static unsigned backends_by_name(struct region *region, const struct layout *layout,
                                 const char *site)
{
    bool is_torch = same_text(layout->name, PYTORCH);
    unsigned backends = 0;
    if ((layout->rocm && folder_glob(region, site, layout->rocm).count) ||
        (is_torch && torch_names(region, site, "\nhip")))
        backends |= BACKEND_ROCM;
    if ((layout->cuda && folder_glob(region, site, layout->cuda).count) ||
        (is_torch && torch_names(region, site, "\ncuda")))
        backends |= BACKEND_CUDA;
    return backends;
}

static unsigned backends_of(const struct object *object)
{
    struct library code = {.targets = object->binary.targets,
                           .uses_kpack = object->binary.uses_kpack};
    unsigned backends =
        (library_is_amd(&code) ? BACKEND_ROCM : 0) | (library_is_nvidia(&code) ? BACKEND_CUDA : 0);
    FOR_EACH (name, object->binary.needed)
        backends |= is_rocm_library(*name)                                          ? BACKEND_ROCM
                    : starts_with(*name, "libcu") && !starts_with(*name, "libcurl") ? BACKEND_CUDA
                    : is_library(*name, "libvulkan")                                ? BACKEND_VULKAN
                                                                                    : 0;
    return backends;
}

/* A build for CUDA loads NVIDIA's libraries by hand, so what it needs is not followed. Where only
 * names are wanted, PyTorch's own copy of ROCm gives them. */
static unsigned load_libraries(struct scan *scan, const struct layout *layout, const char *site,
                               unsigned named)
{
    struct region *region = &scan->machine->region;
    bool followed =
        named != BACKEND_CUDA && !(scan->names_only && same_text(layout->name, PYTORCH));
    unsigned backends = named;
    for (int i = 0; i < COUNT_OF(layout->libraries) && layout->libraries[i]; i++) {
        strings paths = folder_glob(region, site, layout->libraries[i]);
        FOR_EACH (path, paths) {
            const struct object *object =
                followed ? open_library(scan, *path, path_folder(region, *path))
                         : add_file(scan, *path, (strings){0}, false);
            backends |= object ? backends_of(object) : 0;
        }
    }
    return backends;
}

static void open_rocblas(struct scan *scan)
{
    struct machine *machine = scan->machine;
    const struct link *hip = find_link(scan, "libamdhip64");
    strings folders =
        hip && hip->object ? (strings){&hip->object->folder, 1} : install_folders(machine);
    FOR_EACH (folder, folders) {
        strings found = folder_glob(&machine->region, *folder, "librocblas.so*");
        if (found.count && !find_link(scan, "librocblas"))
            open_library(scan, found.items[0], *folder);
    }
}

/* ROCm's own wheels are loaded, by their paths, before the package that needs them. */
static void import(struct scan *scan, const struct layout *layout, const char *site, strings wheels)
{
    struct region *region = &scan->machine->region;
    unsigned backends = backends_by_name(region, layout, site);
    scan->process.in_python = scan->process.opening = true;
    scan->process.first_folders = (strings){0};
    strings_extend(region, &scan->process.first_folders, wheels);
    FOR_EACH (folder, wheels)
        strings_extend(region, &scan->process.first_folders,
                       folder_glob(region, *folder, "@(rocm_sysdeps|host-math|llvm)/lib"));
    if (!scan->quick || backends != BACKEND_CUDA) {
        backends = load_libraries(scan, layout, site, backends);
        if (same_text(layout->name, PYTORCH))
            add_folder(scan, path_join(region, site, "torch/lib"), false);
    }
    if (backends & BACKEND_ROCM) {
        FOR_EACH (folder, wheels)
            add_folder(scan, *folder, false);
        if (layout->opens_rocblas)
            open_rocblas(scan);
    }
    end_process(scan);
    const char *real = host_resolve(scan->machine, site);
    add_framework(scan, layout->name, real ? real : site, backends);
}

/* Each framework is judged as if imported alone, but for vLLM, which imports PyTorch first. */
static bool add_packages(struct scan *scan, const char *python, strings sites)
{
    struct machine *machine = scan->machine;
    struct region *region = &machine->region;
    strings wheels = {0};
    bool found = false;
    FOR_EACH (site, sites) {
        note_packages(machine, *site);
        strings_extend(region, &wheels,
                       folder_glob(region, *site, "_rocm_sdk_@(core|libraries*)/lib"));
    }
    for (const struct layout *layout = layouts; layout < layouts + COUNT_OF(layouts); layout++)
        FOR_EACH (site, sites) {
            if (!folder_glob(region, *site, layout->folder).count)
                continue;
            if (!found || !same_text(layout->name, "vLLM"))
                start_process(scan, python);
            import(scan, layout, *site, wheels);
            found = true;
            break;
        }
    if (found || !wheels.count)
        return found;
    start_process(scan, python);
    FOR_EACH (folder, wheels)
        add_folder(scan, *folder, false);
    end_process(scan);
    return true;
}

bool add_python(struct scan *scan, const char *program)
{
    const char *named = interpreter_named(scan->machine, program);
    const char *python = named ? find_program(scan->machine, named) : program;
    return python && starts_with(path_name(python), "python") &&
           add_packages(scan, python, sites_of(scan->machine, python));
}

/* The folder is an environment, a project with one inside, or a folder of packages. */
bool add_python_folder(struct scan *scan, const char *folder)
{
    struct region *region = &scan->machine->region;
    strings prefixes = {0}, sites = {0};
    APPEND(region, prefixes, folder);
    strings_extend(region, &prefixes, folder_glob(region, folder, "*/pyvenv.cfg"));
    const char *python = NULL;
    FOR_EACH (prefix, prefixes) {
        const char *place = prefix == prefixes.items ? *prefix : path_folder(region, *prefix);
        strings programs = folder_glob(region, place, "bin/python?(3)");
        if (!sites.count && programs.count)
            python = programs.items[0];
        add_sites(region, place, "python3.*", &sites);
    }
    APPEND(region, sites, folder);
    return add_packages(scan, python, sites);
}
