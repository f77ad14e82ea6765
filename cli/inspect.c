#include <stdlib.h>

#include "base/file.h"
#include "base/settings.h"
#include "cli/command.h"
#include "cli/report.h"
#include "diagnose/binaries/binary.h"

struct inspection {
    struct read_options options;
    json_t *files; /* NULL when printing text */
    int listed, failures;
};

static void print_binary(struct region *region, const char *path, const struct binary *binary)
{
    print_safely(stdout, path);
    printf(" (%s", binary->kind);
    if (binary->bundles > 1)
        printf(", %lld bundles", (long long)binary->bundles);
    printf("%s)\n", binary->uses_kpack ? ", code in kpack archives" : "");
    const char *none = binary->uses_kpack ? "none of its archives is installed" : "no GPU code";
    print_filled(stdout, 2,
                 binary->targets.count ? strings_join(region, binary->targets, " ") : none);
}

/* `error` is NULL if the file was read. */
static void list(struct inspection *inspection, const char *path, const struct binary *binary,
                 const char *error)
{
    struct region region = {0};
    inspection->listed++;
    inspection->failures += error != NULL;
    if (error) {
        fflush(stdout);
        fputs("pumice inspect: ", stderr);
        print_safely(stderr, error);
        fputc('\n', stderr);
    }
    if (inspection->files)
        json_array_append_new(inspection->files,
                              json_pack("{s:o,s:o,s:o,s:I,s:b,s:o}", "path", json_text(path),
                                        "kind", json_text_or_null(binary->kind), "targets",
                                        json_strings(error ? (strings){0} : binary->targets),
                                        "bundles", (json_int_t)binary->bundles, "kpack",
                                        binary->uses_kpack, "error", json_text_or_null(error)));
    else if (!error)
        print_binary(&region, path, binary);
    region_free(&region);
}

/* A file that was asked for by name is listed whatever it holds. */
static void inspect_file(struct inspection *inspection, const char *path, bool named)
{
    struct region region = {0};
    struct binary binary;
    pumice_status status = binary_read(&region, path, inspection->options, &binary);
    if (status == PUMICE_OK && named && !binary.kind)
        status = FAILURE(PUMICE_UNSUPPORTED,
                         "%s: not a 64-bit ELF file, a static library, a bundle, a fat binary or a "
                         "kpack archive",
                         path);
    if (status != PUMICE_OK || named || binary.targets.count || binary.uses_kpack)
        list(inspection, path, &binary, status == PUMICE_OK ? NULL : pumice_last_error());
    region_free(&region);
}

static void visit_file(void *inspection, const char *path, const struct stat *facts)
{
    if (facts->st_size)
        inspect_file(inspection, path, false);
}

static void visit_tensile(void *inspection, const char *folder)
{
    struct region region = {0};
    enum tensile_layout layout = tensile_layout_of(tensile_owner(folder));
    struct binary binary = {.kind = "tensile", .targets = tensile_targets(&region, folder, layout)};
    list(inspection, folder, &binary, region_status(&region) ? pumice_last_error() : NULL);
    region_free(&region);
}

static void visit_unreadable(void *inspection, const char *folder)
{
    list(inspection, folder, &(struct binary){.kind = "folder"}, pumice_last_error());
}

static pumice_status inspect_folder(struct inspection *inspection, const char *folder)
{
    int listed = inspection->listed;
    TRY(walk_folder(folder,
                    &(struct visitor){visit_file, visit_tensile, visit_unreadable, inspection}));
    if (inspection->listed == listed)
        list(inspection, folder, &(struct binary){.kind = "folder"}, NULL);
    return PUMICE_OK;
}

static pumice_status run(int argc, char **argv)
{
    bool json = false, verify = false;
    const struct flag flags[] = {
        {"json", 0, NULL, "print JSON", .present = &json},
        {"verify", 0, NULL, "unpack every compressed bundle in full, to find damage",
         .present = &verify},
        {0},
    };
    char **paths = parse_paths(&inspect_command, flags, argc, argv);
    if (!*paths)
        usage_error("name a file or a folder");

    struct inspection inspection = {
        .options = {verify ? DEPTH_ALL : DEPTH_TABLES,
                    {setting_text("ROCM_KPACK_PATH"), setting_text("ROCM_KPACK_PATH_PREFIX")}},
        .files = json ? json_array() : NULL,
    };
    struct outcome outcome = {0};
    for (; *paths; paths++) {
        if (path_is_folder(*paths))
            outcome_note(&outcome, inspect_folder(&inspection, *paths));
        else
            inspect_file(&inspection, *paths, true);
    }
    if (json)
        json_print(json_pack("{s:o}", "files", inspection.files));
    if (inspection.failures)
        outcome_note(&outcome, FAILURE(PUMICE_FILE_ERROR, "%d of %d could not be read",
                                       inspection.failures, inspection.listed));
    return outcome_return(&outcome);
}

const struct command inspect_command = {
    "inspect",
    "list the GPU targets in programs, libraries and folders",
    "PATH... [--json] [--verify]",
    "Lists the GPUs that each file has code for, without loading or running it. It reads\n"
    "executables, libraries, code objects, bundles, kpack archives, Tensile folders and NVIDIA's\n"
    "fat binaries. In a folder it lists every file that holds GPU code.",
    run,
};
