/* What `pumice tune env` prints. */
#pragma once

#include "diagnose/tune/contest.h"

struct tuning_result {
    const struct contest *alone, *together;
    const struct entrant *winner; /* or NULL */
    bool finished, by_pattern;
    const char *saved; /* the profile that was written, or NULL */
};

void print_tuning(struct region *region, const struct tuning_result *result);
void print_tuning_json(struct region *region, const struct tuning_result *result);

/* "A=1 B=2", or "baseline"; and "+5.0% (+3.1% to +6.8%)". */
const char *settings_text(struct region *region, assignments settings);
const char *change_text(struct region *region, const struct entrant *entrant);
