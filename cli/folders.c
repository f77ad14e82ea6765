#include "cli/folders.h"

#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

static void resolve(const char *base, const char *path, char folder[PATH_MAX])
{
    char joined[PATH_MAX] = "";
    text_append(joined, sizeof joined, "%s/%s", *path == '/' ? "" : base, path);
    if (!realpath(joined, folder))
        snprintf(folder, PATH_MAX, "%s", joined);
}

/* The installed folder counts only if `landmark` is in it. */
static pumice_status find(const char *installed, const char *landmark, const char *plain,
                          char folder[PATH_MAX])
{
    char self[PATH_MAX] = "", path[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return FAILURE(PUMICE_FILE_ERROR, "cannot read /proc/self/exe: %m");
    const char *base = dirname(self);
    resolve(base, installed, folder);
    text_append(path, sizeof path, "%s/%s", folder, landmark);
    if (access(path, F_OK) != 0)
        resolve(base, plain, folder);
    return PUMICE_OK;
}

pumice_status library_folder(char folder[PATH_MAX])
{
    return find(LIBRARY_FOLDER, "libpumice_rocblas.so", "../lib", folder);
}

pumice_status header_folder(char folder[PATH_MAX])
{
    return find(HEADER_FOLDER, "pumice/kernel.h", "../include", folder);
}
