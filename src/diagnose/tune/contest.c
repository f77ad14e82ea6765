#include "diagnose/tune/contest.h"

#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/util.h"

enum { FIRST_LOOK = 6, MOST_BASELINE_FAILURES = 2 };

/* Every look at the results is another chance to be fooled, so they come ever more rarely. */
static int look_after(const struct contest *contest, int round)
{
    return MIN(MAX(round + (round + 1) * 2 / 3, FIRST_LOOK), contest->most_rounds);
}

/* Bonferroni's share, for one candidate at one look. */
static double risk_of_one(const struct contest *contest)
{
    int looks = 0;
    for (int round = 0; round < contest->most_rounds; round = look_after(contest, round))
        looks++;
    return CONTEST_RISK / looks / (contest->count - 1);
}

static double gain(const struct contest *contest, double change)
{
    return contest->higher_is_better ? change : -change;
}

static void judge(const struct contest *contest, struct entrant *entrant, bool decide)
{
    struct interval logs = trimmed_mean(entrant->log_ratios, entrant->rounds, risk_of_one(contest));
    struct interval change = entrant->change =
        (struct interval){expm1(logs.low), expm1(logs.middle), expm1(logs.high)};
    double least = fmin(gain(contest, change.low), gain(contest, change.high));
    double most = fmax(gain(contest, change.low), gain(contest, change.high));
    if (!decide)
        return;
    if (least > 0 && gain(contest, change.middle) >= contest->least_gain)
        entrant->standing = STANDING_BETTER;
    else if (most < 0 && gain(contest, change.middle) <= -contest->least_gain)
        entrant->standing = STANDING_WORSE;
    else if (most < contest->least_gain || most <= 0)
        entrant->standing = STANDING_NO_GAIN;
    else if (contest->patience && contest->round >= contest->patience &&
             gain(contest, change.middle) < contest->least_gain)
        entrant->standing = STANDING_GIVEN_UP;
}

/* Returns whether any candidate is still open. */
static bool judge_all(struct contest *contest, bool decide)
{
    bool open = false;
    for (struct entrant *entrant = contest->entrants + 1;
         entrant < contest->entrants + contest->count; entrant++) {
        if (entrant->standing == STANDING_OPEN)
            judge(contest, entrant, decide);
        open |= entrant->standing == STANDING_OPEN;
    }
    return open;
}

/* If the baseline fails, the round counts for no one. */
static pumice_status run_round(struct contest *contest, struct random *random, int *order,
                               const char **baseline_failure)
{
    for (int i = 0; i < contest->count; i++) {
        int other = (int)random_between(random, 0, i);
        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < contest->count; i++) {
        struct entrant *entrant = &contest->entrants[order[i]];
        const char *failure = NULL;
        double value = 1;
        if (entrant->standing != STANDING_OPEN)
            continue;
        TRY(contest->measure(contest->context, entrant->settings, &value, &failure));
        if (failure && !order[i]) {
            *baseline_failure = failure;
            return PUMICE_OK;
        }
        if (failure)
            *entrant = (struct entrant){entrant->settings, STANDING_FAILED, failure};
        entrant->log_values[entrant->rounds] = log(value);
    }
    const double baseline = contest->entrants->log_values[contest->round++];
    for (struct entrant *entrant = contest->entrants; entrant < contest->entrants + contest->count;
         entrant++)
        if (entrant->standing == STANDING_OPEN) {
            entrant->log_ratios[entrant->rounds] = entrant->log_values[entrant->rounds] - baseline;
            entrant->rounds++;
        }
    return PUMICE_OK;
}

static pumice_status run_rounds(struct contest *contest, int *order)
{
    struct random random = {contest->seed};
    for (int look = look_after(contest, 0), failures = 0; contest->round < contest->most_rounds;) {
        const char *failure = NULL;
        TRY(run_round(contest, &random, order, &failure));
        if (failure && ++failures > MOST_BASELINE_FAILURES)
            return INVALID("the command failed %d times with no setting changed, so nothing can be "
                           "compared: it %s",
                           failures, failure);
        bool is_look = contest->round == look;
        if (!judge_all(contest, is_look))
            break;
        if (is_look)
            look = look_after(contest, look);
    }
    return PUMICE_OK;
}

pumice_status contest_run(struct contest *contest)
{
    int *order = calloc((size_t)contest->count, sizeof *order);
    if (!order)
        return OUT_OF_HOST_MEMORY();
    pumice_status status = run_rounds(contest, order);
    free(order);
    return status;
}

const struct entrant *contest_best(const struct contest *contest, const char *variable)
{
    const struct entrant *best = NULL;
    for (const struct entrant *entrant = contest->entrants + 1;
         entrant < contest->entrants + contest->count; entrant++)
        if (entrant->standing == STANDING_BETTER &&
            (!variable || same_text(entrant->settings.items[0].name, variable)) &&
            (!best || gain(contest, entrant->change.middle) > gain(contest, best->change.middle)))
            best = entrant;
    return best;
}

double typical_value(const struct entrant *entrant)
{
    return exp(trimmed_mean(entrant->log_values, entrant->rounds, CONTEST_RISK).middle);
}
