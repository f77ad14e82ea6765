#include "compile/compile.h"

#include <elf.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/interruption.h"
#include "base/new_file.h"
#include "base/pool.h"
#include "base/settings.h"
#include "base/text.h"
#include "compile/clang.h"
#include "compile/pack.h"
#include "compile/symbols.h"

struct build {
    const struct compile_request *request;
    struct clang clang;
    char folder[PATH_MAX - 16];
    char *left_out;
    struct bundle_source bundle;
    pumice_status (*step)(struct build *, int image); /* that the tasks take */
    atomic_bool failed;
    struct outcome outcome; /* written by the task that set `failed` */
};

/* Each image has a file for its code, one for its family's assembly, and one for its own. */
static void scratch_path(const struct build *build, int number, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%d", build->folder, number);
}

/* ---- Targets ---- */

static pumice_status add_image(struct build *build, const char *id)
{
    struct bundle_source *bundle = &build->bundle;
    unsigned needed = build->request->features;
    if ((target_find(id)->features & needed) != needed)
        return PUMICE_OK;
    for (int i = 0; i < bundle->image_count; i++)
        if (strcmp(bundle->images[i].target, id) == 0)
            return PUMICE_OK;
    if (bundle->image_count == BUNDLE_MOST_IMAGES || strlen(id) >= sizeof bundle->images[0].target)
        return INVALID("target \"%s\" is too long, or one too many", id);
    struct image_source *image = &bundle->images[bundle->image_count++];
    snprintf(image->target, sizeof image->target, "%s", id);
    return PUMICE_OK;
}

/* A chip that clang does not know gets its family's generic code. */
static pumice_status add_chip(struct build *build, const char *id, bool by_name)
{
    const struct target *target = target_find(id);
    if (clang_knows(&build->clang, target))
        return add_image(build, id);
    text_list(build->left_out, LEFT_OUT_BYTES, target->name);
    if (target->generic && clang_knows(&build->clang, target_find(target->generic)))
        return add_image(build, target->generic);
    return by_name ? FAILURE(PUMICE_UNSUPPORTED, "%s does not know %s", build->clang.path, id)
                   : PUMICE_OK;
}

static pumice_status add_targets(struct build *build, const char *word)
{
    static const char *const vendors[] = {
        [VENDOR_CPU] = "cpu", [VENDOR_NVIDIA] = "nvidia", [VENDOR_AMD] = "amd"};
    if (target_find(word))
        return add_chip(build, word, true);
    bool matched = false;
    for (int i = 0; i < target_count; i++)
        if (strcmp(word, "all") == 0 || strcmp(word, vendors[targets[i].vendor]) == 0) {
            TRY(add_chip(build, targets[i].name, false));
            matched = true;
        }
    if (matched)
        return PUMICE_OK;
    char names[1024] = "all, amd, nvidia, cpu";
    for (int i = 0; i < target_count; i++)
        text_list(names, sizeof names, targets[i].name);
    return INVALID("\"%s\" is not a target; there are %s", word, names);
}

static pumice_status choose_targets(struct build *build)
{
    static const char separators[] = ", ;";
    const char *list = build->request->targets;
    if (!list[strspn(list, separators)])
        return INVALID("the list of targets is empty");
    for (size_t length; list += strspn(list, separators), (length = strcspn(list, separators));
         list += length) {
        char word[128];
        snprintf(word, sizeof word, "%.*s", (int)length, list);
        TRY(add_targets(build, word));
    }
    return PUMICE_OK;
}

/* ---- Kernels ---- */

static pumice_status add_kernel(struct bundle_source *bundle, const char *line)
{
    size_t length = strcspn(line, " ");
    const char *array = strchr(line, '[');
    long bytes = array ? strtol(array + 1, NULL, 10) : 0;
    if (bundle->kernel_count == BUNDLE_MOST_KERNELS)
        return INVALID("a bundle holds at most %d kernels", BUNDLE_MOST_KERNELS);
    struct bundle_kernel *kernel = &bundle->kernels[bundle->kernel_count++];
    if (length >= sizeof kernel->name)
        return INVALID("kernel %.*s has a name of over %zu characters", (int)length, line,
                       sizeof kernel->name - 1);
    memcpy(kernel->name, line, length);
    if (bytes < 1 || bytes > LARGEST_ARGUMENTS)
        return INVALID("kernel %s has %ld bytes of arguments, and may have 1 to %d", kernel->name,
                       bytes, LARGEST_ARGUMENTS);
    kernel->argument_bytes = (uint32_t)bytes;
    return PUMICE_OK;
}

static pumice_status list_kernels(struct build *build)
{
    static const char marker[] = "@pumice_kernel_";
    char path[PATH_MAX];
    scratch_path(build, 0, path);
    TRY(clang_compile(&build->clang, build->request, build->bundle.images[0].target, CLANG_LISTING,
                      path));
    FILE *listing = fopen(path, "re");
    if (!listing)
        return FAILURE(PUMICE_FILE_ERROR, "cannot read %s: %m", path);
    pumice_status status = PUMICE_OK;
    char *line = NULL;
    for (size_t size = 0; status == PUMICE_OK && getline(&line, &size, listing) > 0;)
        if (strncmp(line, marker, strlen(marker)) == 0)
            status = add_kernel(&build->bundle, line + strlen(marker));
    free(line);
    fclose(listing);
    if (status == PUMICE_OK && !build->bundle.kernel_count)
        return INVALID("%s has no PUMICE_KERNEL", build->request->source);
    return status;
}

/* ---- Code ---- */

/* Where a GPU lacks a built-in such as sin, clang fails or crashes without naming it. So after a
 * failure, LLVM's text is searched for those. */
static pumice_status compile_for(const struct build *build, const char *id, enum clang_output form,
                                 const char *path)
{
    struct outcome outcome = {0};
    if (outcome_note(&outcome, clang_compile(&build->clang, build->request, id, form, path)))
        return PUMICE_OK;
    char maths[NAMES_BYTES] = "";
    if (clang_compile(&build->clang, build->request, id, CLANG_QUIET_IR, path) == PUMICE_OK)
        symbols_list_maths(path, maths);
    if (!*maths)
        return outcome_return(&outcome);
    return FAILURE(outcome.status,
                   "%s. It uses clang's built-in %s, which not every target has: <pumice/math.h> "
                   "serves them all",
                   outcome.message, maths);
}

/* C has no way to give a PTX kernel its block size, and without that the driver's compiler may use
 * more registers than a block can have. So it is written in after each kernel's parameters. */
static void write_bounded_ptx(FILE *out, const struct file_contents *ptx,
                              const struct compile_request *request)
{
    const unsigned char *at = ptx->data, *end = at + ptx->bytes;
    for (const unsigned char *entry;
         (entry = memmem(at, (size_t)(end - at), ".entry ", strlen(".entry ")));) {
        const unsigned char *close = memchr(entry, ')', (size_t)(end - entry));
        if (!close)
            break;
        fwrite(at, 1, (size_t)(close + 1 - at), out);
        fprintf(out, "\n.maxntid %d, 1, 1", request->block_threads);
        if (request->blocks_per_unit)
            fprintf(out, "\n.minnctapersm %d", request->blocks_per_unit);
        at = close + 1;
    }
    fwrite(at, 1, (size_t)(end - at), out);
}

/* ---- By family ----
 * Most chips differ from their family only in instructions that few kernels use. So a family is
 * compiled once, and that is assembled for its generic target and for its first chip. The other
 * chips' code objects are copies of the first's, under their own names. */

#define AMD_TRIPLE "amdgcn-amd-amdhsa--" /* goes before a target's name */

/* The generic target whose code a chip's image is made from, or NULL. A mode such as SRAM ECC
 * changes what instructions do, so a chip shares only code that was compiled with its modes in
 * mind: gfx906 has SRAM ECC, and gfx9-generic does not. */
static const char *family_of(const struct build *build, int number)
{
    const char *id = build->bundle.images[number].target;
    const struct target *chip = target_find(id);
    if (!build->request->by_family || !chip->generic || (chip->features & FEATURE_MFMA) ||
        strcmp(chip->name, id) != 0)
        return NULL;
    const struct target *family = target_find(chip->generic);
    bool same_modes = !((chip->amd.traits ^ family->amd.traits) & (TRAIT_XNACK | TRAIT_SRAMECC));
    bool same_units = !((chip->features ^ family->features) & build->request->used_features);
    return same_modes && same_units && clang_knows(&build->clang, family) ? family->name : NULL;
}

/* The first image that is made from the generic target's code, or -1. */
static int first_of_family(const struct build *build, const char *family)
{
    for (int first = 0; first < build->bundle.image_count; first++) {
        const char *other = family_of(build, first);
        if (other && strcmp(other, family) == 0)
            return first;
    }
    return -1;
}

static pumice_status compile_family(struct build *build, int number)
{
    const char *family = family_of(build, number);
    if (!family || first_of_family(build, family) != number || build->bundle.images[number].code)
        return PUMICE_OK;
    char path[PATH_MAX];
    scratch_path(build, build->bundle.image_count + number, path);
    return compile_for(build, family, CLANG_ASSEMBLY, path);
}

/* Copies the family's assembly, with the chip's name for its own, and the chip's object version. */
static void rename_target(FILE *from, FILE *to, const char *family, const char *chip)
{
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, from) > 0;) {
        const char *name = strstr(line, AMD_TRIPLE) ? strstr(line, family) : NULL;
        if (name)
            fprintf(to, "%.*s%s%s", (int)(name - line), line, chip, name + strlen(family));
        else
            fputs(strstr(line, ".amdhsa_code_object_version") ? ".amdhsa_code_object_version 5\n"
                                                              : line,
                  to);
    }
    free(line);
}

/* For a family's first chip, or for its generic target. */
static pumice_status assemble(const struct build *build, int number, int first, const char *output)
{
    const char *family = family_of(build, first), *chip = build->bundle.images[number].target;
    char shared[PATH_MAX], own[PATH_MAX];
    scratch_path(build, build->bundle.image_count + first, shared);
    if (number != first)
        return clang_assemble(&build->clang, shared, family, output);
    scratch_path(build, 2 * build->bundle.image_count + number, own);
    FILE *from = fopen(shared, "re"), *to = fopen(own, "we");
    if (from && to)
        rename_target(from, to, family, chip);
    bool read = from && fclose(from) == 0, written = to && fclose(to) == 0;
    if (!read || !written)
        return FAILURE(PUMICE_FILE_ERROR, "cannot write %s: %m", own);
    return clang_assemble(&build->clang, own, chip, output);
}

/* A code object names its chip in its header and in its metadata. The names of a family's chips
 * are of one length. */
static pumice_status copy_from_first(struct build *build, int number)
{
    const char *family = family_of(build, number);
    struct image_source *image = &build->bundle.images[number];
    if (!family || image->code)
        return PUMICE_OK;
    const struct image_source *first = &build->bundle.images[first_of_family(build, family)];
    if (!(image->code = malloc(first->bytes)))
        return OUT_OF_HOST_MEMORY();
    memcpy(image->code, first->code, image->bytes = first->bytes);
    image->code[offsetof(Elf64_Ehdr, e_flags)] = (char)target_find(image->target)->amd.machine;
    char name[sizeof AMD_TRIPLE + sizeof first->target];
    size_t length = (size_t)snprintf(name, sizeof name, AMD_TRIPLE "%s", first->target);
    const char *end = image->code + image->bytes;
    for (char *at = image->code; (at = memmem(at, (size_t)(end - at), name, length)); at += length)
        memcpy(at + strlen(AMD_TRIPLE), image->target, length - strlen(AMD_TRIPLE));
    return PUMICE_OK;
}

/* ---- From another bundle ---- */

static bool has_same_kernels(const struct bundle *other, const struct bundle_source *bundle)
{
    bool same = other->header.kernel_count == bundle->kernel_count &&
                other->header.block_threads == (uint32_t)bundle->block_threads;
    for (int i = 0; same && i < bundle->kernel_count; i++) {
        struct bundle_kernel kernel = bundle_kernel(other, i);
        same = strcmp(kernel.name, bundle->kernels[i].name) == 0 &&
               kernel.argument_bytes == bundle->kernels[i].argument_bytes;
    }
    return same;
}

static pumice_status copy_image(const struct bundle *other, struct image_source *image)
{
    for (int i = 0; i < other->header.image_count; i++) {
        struct bundle_image entry = bundle_image(other, i);
        if (strcmp(entry.target, image->target) == 0)
            return bundle_unpack(other, i, &image->code, &image->bytes);
    }
    return INVALID("it has no code for %s", image->target);
}

static pumice_status copy_gpu_images(const struct file_contents *file, struct bundle_source *bundle)
{
    struct bundle other;
    TRY(bundle_open(file->data, file->bytes, &other));
    if (!has_same_kernels(&other, bundle))
        return INVALID("its kernels, their arguments or their blocks are not this source's");
    for (int i = 0; i < bundle->image_count; i++)
        if (target_find(bundle->images[i].target)->vendor != VENDOR_CPU)
            TRY(copy_image(&other, &bundle->images[i]));
    return PUMICE_OK;
}

static pumice_status copy_gpu_code(const char *path, struct bundle_source *bundle)
{
    struct file_contents file;
    TRY(file_load(path, BUNDLE_LARGEST_FILE, &file));
    pumice_status status = WITH_CONTEXT(copy_gpu_images(&file, bundle), "%s", path);
    file_unload(&file);
    return status;
}

/* ---- The bundle ---- */

static pumice_status compile_image(struct build *build, int number)
{
    struct image_source *image = &build->bundle.images[number];
    const char *family = family_of(build, number);
    int first = first_of_family(build, family ? family : image->target);
    if (image->code || (family && first != number))
        return PUMICE_OK; /* it has been copied, or will be */
    char path[PATH_MAX];
    scratch_path(build, number, path);
    TRY(first >= 0 ? assemble(build, number, first, path)
                   : compile_for(build, image->target, CLANG_CODE, path));
    struct file_contents file;
    TRY(file_load(path, BUNDLE_LARGEST_FILE, &file));
    FILE *code = open_memstream(&image->code, &image->bytes);
    if (code && target_find(image->target)->vendor == VENDOR_NVIDIA)
        write_bounded_ptx(code, &file, build->request);
    else if (code)
        fwrite(file.data, 1, file.bytes, code);
    file_unload(&file);
    if (!code || fclose(code) != 0)
        return OUT_OF_HOST_MEMORY();
    char undefined[NAMES_BYTES] = "";
    symbols_list_undefined(image, undefined);
    if (*undefined)
        return INVALID("%s uses %s, which nothing defines for %s: a kernel is linked with no "
                       "library, and has its maths from <pumice/math.h>",
                       build->request->source, undefined, image->target);
    return PUMICE_OK;
}

static void compile_task(const void *context, int64_t number, int thread_index)
{
    (void)thread_index;
    struct build *build = (struct build *)context;
    pumice_status status = build->failed ? PUMICE_OK : build->step(build, (int)number);
    if (status != PUMICE_OK && !atomic_exchange(&build->failed, true))
        outcome_note(&build->outcome, status);
}

static pumice_status run_build(struct build *build)
{
    const struct compile_request *request = build->request;
    char scratch[PATH_MAX];
    scratch_path(build, 0, scratch);
    TRY(clang_find(request->clang, scratch, &build->clang));
    TRY(choose_targets(build));
    if (build->bundle.image_count)
        TRY(list_kernels(build));
    if (build->bundle.image_count && request->gpu_bundle)
        TRY(copy_gpu_code(request->gpu_bundle, &build->bundle));
    int threads;
    TRY(pool_configure(&threads));
    for (int pass = 0; pass < 2; pass++) {
        build->step = pass ? compile_image : compile_family;
        pool_run(request->jobs ? request->jobs : threads, build->bundle.image_count, compile_task,
                 build);
    }
    TRY(outcome_return(&build->outcome));
    for (int i = 0; i < build->bundle.image_count; i++)
        TRY(copy_from_first(build, i));
    return bundle_write(&build->bundle, request->output);
}

pumice_status compile_bundle(const struct compile_request *request, char left_out[LEFT_OUT_BYTES])
{
    int threads = request->block_threads;
    if (threads < 64 || threads > LARGEST_BLOCK || threads % 64)
        return INVALID("a block of %d threads: it must be a multiple of 64, up to %d", threads,
                       LARGEST_BLOCK);
    if (access(request->source, R_OK) != 0)
        return FAILURE(PUMICE_FILE_ERROR, "cannot read %s: %m", request->source);
    TRY(bundle_check_destination(request->output));
    struct build *build = calloc(1, sizeof *build);
    if (!build)
        return OUT_OF_HOST_MEMORY();
    build->request = request;
    build->left_out = left_out;
    build->bundle.block_threads = threads;
    *left_out = '\0';

    const char *temporary = setting_text("TMPDIR");
    snprintf(build->folder, sizeof build->folder, "%s/pumice-cc-XXXXXX",
             temporary ? temporary : "/tmp");
    interruption_hold();
    bool has_folder = mkdtemp(build->folder);
    pumice_status status = has_folder ? run_build(build) : file_failure("create", build->folder);
    if (has_folder)
        folder_remove(build->folder);
    interruption_release();
    for (int i = 0; i < build->bundle.image_count; i++)
        free(build->bundle.images[i].code);
    free(build);
    return status;
}
