#include "cli/tune_report.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "cli/report.h"

const char *settings_text(struct region *region, assignments settings)
{
    strings words = {0};
    FOR_EACH (setting, settings)
        APPEND(region, words,
               region_print(region, "%s=%s", setting->name, shell_word(region, setting->value)));
    return settings.count ? strings_join(region, words, " ") : "baseline";
}

static const char *const verdicts[] = {
    [STANDING_OPEN] = "within the noise", [STANDING_GIVEN_UP] = "within the noise",
    [STANDING_BETTER] = "better",         [STANDING_WORSE] = "worse",
    [STANDING_NO_GAIN] = "no gain",       [STANDING_FAILED] = "failed",
};

const char *change_text(struct region *region, const struct entrant *entrant)
{
    struct interval change = entrant->change;
    if (!isfinite(change.high))
        return region_print(region, "%+.1f%%", 100 * change.middle);
    return region_print(region, "%+.1f%% (%+.1f%% to %+.1f%%)", 100 * change.middle,
                        100 * change.low, 100 * change.high);
}

static void print_contest(struct region *region, const struct contest *contest, bool by_pattern)
{
    int width = 0;
    for (int i = 0; i < contest->count; i++)
        width = MAX(width, (int)strlen(settings_text(region, contest->entrants[i].settings)));
    printf("%-*s  %4s  %10s  change (99%% interval)\n", width, "", "runs",
           by_pattern ? "value" : "seconds");
    for (const struct entrant *entrant = contest->entrants;
         entrant < contest->entrants + contest->count; entrant++) {
        printf("%-*s", width, settings_text(region, entrant->settings));
        if (entrant->failure)
            printf("  failed: it %s", entrant->failure);
        else if (entrant->rounds)
            printf("  %4d  %10.4g", entrant->rounds, typical_value(entrant));
        if (entrant->rounds && entrant->settings.count)
            printf("  %-28s  %s", change_text(region, entrant), verdicts[entrant->standing]);
        putchar('\n');
    }
    putchar('\n');
}

static json_t *json_settings(assignments settings)
{
    json_t *object = json_object();
    FOR_EACH (setting, settings)
        json_object_set_new(object, setting->name, json_text(setting->value));
    return object;
}

static json_t *json_number(bool known, double value)
{
    return known && isfinite(value) ? json_real(value) : json_null();
}

static json_t *json_contest(const struct contest *contest)
{
    json_t *rows = json_array();
    for (int i = 0; i < contest->count; i++) {
        const struct entrant *entrant = &contest->entrants[i];
        bool compared = i && entrant->rounds, bounded = compared && isfinite(entrant->change.high);
        json_array_append_new(
            rows, json_pack("{s:o,s:i,s:o,s:o,s:o,s:o,s:s,s:o}", "settings",
                            json_settings(entrant->settings), "runs", entrant->rounds, "value",
                            json_number(entrant->rounds, typical_value(entrant)), "change",
                            json_number(compared, entrant->change.middle), "low",
                            json_number(bounded, entrant->change.low), "high",
                            json_number(bounded, entrant->change.high), "verdict",
                            i ? verdicts[entrant->standing] : "baseline", "failure",
                            json_text_or_null(entrant->failure)));
    }
    return rows;
}

void print_tuning_json(struct region *region, const struct tuning_result *result)
{
    (void)region;
    json_print(json_pack("{s:b,s:o,s:o,s:o,s:o}", "finished", result->finished, "alone",
                         json_contest(result->alone), "together", json_contest(result->together),
                         "winner",
                         result->winner ? json_settings(result->winner->settings) : json_null(),
                         "profile", json_text_or_null(result->saved)));
}

void print_tuning(struct region *region, const struct tuning_result *result)
{
    print_contest(region, result->alone, result->by_pattern);
    if (result->together->count)
        print_contest(region, result->together, result->by_pattern);
    if (result->winner)
        printf("Winner: %s, %s\n", settings_text(region, result->winner->settings),
               change_text(region, result->winner));
    else if (result->finished)
        printf("No winner: no setting gains more than the noise.%s\n",
               result->saved ? "" : " No profile was changed.");
    if (result->saved)
        printf("Saved. Use it with: pumice run --profile %s -- ...\n",
               shell_word(region, result->saved));
}
