/* Profiles: files of NAME=value lines, which `pumice tune env` writes and `pumice run` loads. */
#pragma once

#include "diagnose/region.h"

struct assignment {
    const char *name, *value;
};

typedef LIST(struct assignment) assignments;

/* Replaces the value, if the list has that name. */
void assign(struct region *region, assignments *list, const char *name, const char *value);
bool is_variable_name(const char *text);

pumice_status profile_read(struct region *region, const char *path, assignments *profile);

/* Succeeds if writing to the path would replace nothing but a profile that Pumice wrote. */
pumice_status profile_may_replace(const char *path);
pumice_status profile_write(const char *path, strings comments, assignments profile);
