/* Tensile folders, which hold the GEMM kernels of rocBLAS and hipBLASLt.
 *
 * A chip is served if it has an index: TensileLibrary_lazy_<chip>.dat, TensileLibrary_<chip>.dat,
 * or TensileLibrary.dat, which serves the chips whose code files lie beside it. Newer releases keep
 * each chip's files in a subfolder with its name. */
#include <ctype.h>

#include "base/file.h"
#include "diagnose/binaries/reader.h"

bool is_tensile_file(const char *name)
{
    return starts_with(name, "TensileLibrary") || starts_with(name, "Kernels.so-");
}

const char *tensile_file_target(struct region *region, const char *name)
{
    const char *chip = strstr(name, "gfx");
    if (!chip)
        return NULL;
    int length = 0;
    while (isalnum((unsigned char)chip[length]))
        length++;
    bool is_mode = starts_with(chip + length, "-xnack");
    while (!is_mode && (chip[length] == '-' || isalnum((unsigned char)chip[length])))
        length++; /* gfx10-3-generic */
    return region_print(region, "%.*s", length, chip);
}

static bool is_index(const char *name, const char *stem)
{
    if (!starts_with(name, stem))
        return false;
    const char *extension = strchr(name, '.');
    return extension &&
           (starts_with(stem, "TensileLibrary_") || extension == name + strlen(stem)) &&
           (same_text(extension, ".dat") || same_text(extension, ".dat.zlib") ||
            same_text(extension, ".yaml"));
}

/* The thousands of files for single types of problem add nothing to these. */
static bool tells_of_a_chip(const char *name, const void *unused)
{
    (void)unused;
    if (!starts_with(name, "TensileLibrary_"))
        return is_tensile_file(name) || starts_with(name, "gfx");
    return starts_with(name, "TensileLibrary_lazy_") || starts_with(name, "TensileLibrary_gfx");
}

static strings indexed_chips(struct region *region, strings names)
{
    bool shared_index = false;
    FOR_EACH (name, names)
        shared_index |= is_index(*name, "TensileLibrary");
    strings chips = {0};
    FOR_EACH (name, names) {
        bool is_code =
            is_tensile_file(*name) && (ends_with(*name, ".co") || ends_with(*name, ".hsaco"));
        bool counts = is_index(*name, "TensileLibrary_lazy_gfx") ||
                      is_index(*name, "TensileLibrary_gfx") || (shared_index && is_code);
        const char *chip = counts ? tensile_file_target(region, *name) : NULL;
        if (chip)
            strings_add(region, &chips, chip);
    }
    return chips;
}

strings tensile_targets(struct region *region, const char *folder, enum tensile_layout layout)
{
    struct region scratch = {0};
    strings names = folder_select(&scratch, folder, tells_of_a_chip, NULL), found = {0},
            hidden = {0};
    FOR_EACH (name, names) {
        if (layout == TENSILE_NEVER_ENTERS || !starts_with(*name, "gfx"))
            continue;
        const char *path = path_join(&scratch, folder, *name);
        const char *chip = tensile_file_target(&scratch, *name), *mode = *name + strlen(chip);
        if (*mode && !same_text(mode, "-xnack+") && !same_text(mode, "-xnack-"))
            continue;
        strings inside = folder_select(&scratch, path, tells_of_a_chip, NULL);
        if (strings_have(indexed_chips(&scratch, inside), chip))
            strings_add(region, &found,
                        *mode ? region_print(&scratch, "%s:%s", chip, mode + 1) : chip);
        else if (layout == TENSILE_ENTERS_ALWAYS && !*mode && path_is_folder(path))
            strings_add(&scratch, &hidden, chip);
    }
    strings beside = indexed_chips(&scratch, names);
    FOR_EACH (chip, beside)
        if (!strings_have(hidden, *chip))
            strings_add(region, &found, *chip);
    strings_sort(found);
    region->exhausted |= scratch.exhausted;
    region_free(&scratch);
    return found;
}

/* The innermost name decides: lib/hipblaslt/library, but also rocblas/2.47.0/library. */
const char *tensile_owner(const char *folder)
{
    static const char *const owners[] = {"rocblas", "hipblaslt", "hipsparselt"};
    const char *owner = owners[0];
    for (const char *at = folder; *at; at++)
        for (int i = 0; i < COUNT_OF(owners); i++)
            if (starts_with(at, owners[i]))
                owner = owners[i];
    return owner;
}

enum tensile_layout tensile_layout_of(const char *owner)
{
    return strcmp(owner, "rocblas") == 0 ? TENSILE_ENTERS_ALWAYS : TENSILE_ENTERS_IF_INDEXED;
}
