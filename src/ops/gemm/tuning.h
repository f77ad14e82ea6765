/* The tuning file and the log of shapes. docs/gemm-tuning.md gives both formats. */
#pragma once

#include <limits.h>

#include "ops/gemm/select.h"

/* ---- The tuning file ---- */

struct tuned {
    struct gemm_shape shape;
    char choice[CHOICE_TEXT_BYTES];
};

/* $PUMICE_GEMM_TUNING, or the file in the user's cache. False if there is neither. */
bool tuning_path(char path[PATH_MAX]);

/* The device's part of that file, which is read once. What is wrong with the file is said on
 * standard error, and leaves the part empty. NULL if memory is short. */
struct tuning *tuning_for(const pumice_device *device);

/* The choice for the shape, or NULL. */
const char *tuning_find(const struct tuning *tuning, const struct gemm_shape *shape);

/* Whether it has a choice for any shape whose sides are all at most that long. */
bool tuning_has_within(const struct tuning *tuning, int64_t side);

/* Says, once, that a choice could not be used. */
void tuning_complain(struct tuning *tuning, const char *why);

/* Puts the entries into a file, in place of the device's older ones for the same shapes. Any number
 * of processes may do so at once. A damaged file is set aside; a file of any other kind or version
 * is refused, and stays as it is. */
pumice_status tuning_merge(const char *path, const pumice_device *device,
                           const struct tuned *entries, int count);

/* ---- The log (log.c) ---- */

#define SHAPE_LOG_HEADER "pumice-gemm-log 1"

bool shape_log_is_open(void);

/* Appends the call's shape to $PUMICE_GEMM_LOG, unless this process has already. */
void shape_log(const struct gemm_call *call);
