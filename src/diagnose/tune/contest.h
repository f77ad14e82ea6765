/* Comparing settings with a baseline, in rounds.
 *
 * A round runs the baseline and every open candidate once, in random order, and a candidate's
 * sample is the logarithm of its ratio to that round's baseline. So a machine that warms up or gets
 * busy moves both alike. */
#pragma once

#include "diagnose/settings/profile.h"
#include "diagnose/tune/statistics.h"

/* The chance that a whole contest names a winner that is none is below this. */
#define CONTEST_RISK 0.01

enum standing {
    STANDING_OPEN,     /* at the end: within the noise */
    STANDING_GIVEN_UP, /* within the noise too, and not promising */
    STANDING_BETTER,
    STANDING_WORSE,
    STANDING_NO_GAIN, /* any gain is under the least that counts */
    STANDING_FAILED,
};

struct entrant {
    assignments settings;
    enum standing standing;
    const char *failure;
    int rounds;
    double log_values[MOST_SAMPLES], log_ratios[MOST_SAMPLES];
    struct interval change; /* of the value from the baseline's: -0.1 is 10% less */
};

/* Gives a positive value; or sets `*failure`, if the settings made the command fail; or fails
 * itself, which ends the contest. */
typedef pumice_status measure(void *context, assignments settings, double *value,
                              const char **failure);

struct contest {
    measure *measure;
    void *context;
    uint64_t seed;
    bool higher_is_better;
    int most_rounds;
    int patience;      /* from this round on only a promising candidate stays; 0 for never */
    double least_gain; /* 0.02 for 2% */

    struct entrant *entrants; /* the baseline first */
    int count, round;
};

/* The entrants' results stand even after a failure, for the rounds that were run. */
pumice_status contest_run(struct contest *contest);

/* The best of those found better, or NULL; with `variable`, of those that set only it. */
const struct entrant *contest_best(const struct contest *contest, const char *variable);
double typical_value(const struct entrant *entrant);
