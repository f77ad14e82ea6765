#include "base/cpu_count.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/settings.h"
#include "base/util.h"

/* The `field`th number in a cgroup's file. "max" and a missing file read as 0. */
static int64_t read_field(const char *folder, const char *name, int field)
{
    char *path, text[64];
    if (asprintf(&path, "%s/%s", folder, name) < 0)
        return 0;
    const char *start = file_read_text(path, text, sizeof text) ? text : NULL;
    free(path);
    if (start && field)
        start = strchr(text, ' ');
    return start ? strtoll(start, NULL, 10) : 0;
}

/* The tightest quota from `mount`/`group` up to `mount`. A container sees its own group at the
 * mount itself, whatever the group is called. */
static int tightest_quota(const char *root, const char *mount, const char *group, bool version2)
{
    char *folder, *slash;
    int64_t cores = MOST_THREADS;
    if (asprintf(&folder, "%s%s%s", root, mount, group) < 0)
        return MOST_THREADS;
    do {
        int64_t quota = read_field(folder, version2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
        int64_t period = read_field(folder, version2 ? "cpu.max" : "cpu.cfs_period_us", version2);
        if (quota > 0 && period > 0)
            cores = MIN(cores, divide_up(quota, period));
        if ((slash = strrchr(folder + strlen(root) + strlen(mount), '/')))
            *slash = '\0';
    } while (slash);
    free(folder);
    return (int)cores;
}

static bool lists_cpu(char *controllers)
{
    for (char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

int cgroup_cpu_quota(const char *root)
{
    char *path, *text = NULL;
    if (asprintf(&path, "%s/proc/self/cgroup", root) < 0)
        return MOST_THREADS;
    FILE *groups = fopen(path, "re");
    free(path);
    int cores = MOST_THREADS;
    for (size_t room = 0; groups && getline(&text, &room, groups) > 0;) {
        char *line = text; /* id:controllers:group */
        line[strcspn(line, "\n")] = '\0';
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        int quota = MOST_THREADS;
        if (line && !*controllers)
            quota = tightest_quota(root, "/sys/fs/cgroup", line, true);
        else if (line && lists_cpu(controllers))
            quota = tightest_quota(root, "/sys/fs/cgroup/cpu", line, false);
        cores = MIN(cores, quota);
    }
    free(text);
    if (groups)
        fclose(groups);
    return cores;
}

static int allowed_cores(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

pumice_status cpu_count(int *threads)
{
    int allowed = allowed_cores(), quota = cgroup_cpu_quota("");
    int count = MAX(1, MIN(allowed, quota));

    /* OpenMP's variable is a list, by nesting level. It is not ours, so a bad one is ignored. */
    const char *openmp = setting_text("OMP_NUM_THREADS");
    long outermost = openmp ? strtol(openmp, NULL, 10) : 0;
    if (outermost > 0 && outermost < count)
        count = (int)outermost;

    TRY(setting_number("PUMICE_THREADS", 1, MOST_THREADS, &count));
    *threads = count;
    return PUMICE_OK;
}
