#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/interruption.h"
#include "base/new_file.h"
#include "diagnose/doctor/doctor.h"

static pumice_status write_file(struct region *region, const char *folder, const char *path,
                                const char *text)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        mkdir(region_print(region, "%s%.*s", folder, (int)(slash - path), path), 0777);
    FILE *file = fopen(region_print(region, "%s%s", folder, path), "we");
    bool written = file && fputs(text, file) >= 0;
    if (file && fclose(file) != 0)
        written = false;
    return written ? PUMICE_OK : FAILURE(PUMICE_FILE_ERROR, "%m");
}

static pumice_status write_files(struct machine *machine, const char *folder)
{
    FOR_EACH (file, machine->files_read)
        TRY(write_file(&machine->region, folder, file->path, file->text));
    TRY(write_file(&machine->region, folder, "/" SAVED_RECORD, saved_text(machine)));
    return region_status(&machine->region);
}

static pumice_status write_folder(struct machine *machine, const char *folder)
{
    int length = (int)strlen(folder);
    while (length > 1 && folder[length - 1] == '/')
        length--;
    const char *draft =
        region_print(&machine->region, "%.*s.pumice-%d", length, folder, (int)getpid());
    if (mkdir(draft, 0777) != 0)
        return FAILURE(PUMICE_FILE_ERROR, "cannot write %s: %m", folder);
    pumice_status status = write_files(machine, draft);

    /* rename replaces an empty folder, and nothing else. */
    if (status == PUMICE_OK && rename(draft, folder) != 0)
        status = errno == ENOTEMPTY || errno == EEXIST || errno == ENOTDIR || errno == EBUSY
                     ? FAILURE(PUMICE_FILE_ERROR, "it exists; name a new folder")
                     : FAILURE(PUMICE_FILE_ERROR, "%m");
    if (status == PUMICE_OK)
        return PUMICE_OK;
    folder_remove(draft);
    return FAILURE(status, "cannot write %s: %s", folder, pumice_last_error());
}

pumice_status save_machine(struct machine *machine, const char *folder)
{
    interruption_hold();
    pumice_status status = write_folder(machine, folder);
    interruption_release();
    return status;
}
