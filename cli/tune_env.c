#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/run.h"
#include "cli/terminal.h"
#include "cli/tune_report.h"
#include "diagnose/tune/child.h"
#include "diagnose/tune/contest.h"

#define DEFAULT_PROFILE "pumice.env"

enum { SECONDS_BETWEEN_LOG_LINES = 10 };

/* Without --rounds. A short command is the noisier, and can afford more. */
enum { PATIENCE = 29, ROUNDS_IF_LONG = 40, ROUNDS_IF_SHORT = 200 };
#define AFFORDABLE_SECONDS 120.0

struct tuning {
    struct machine machine;
    struct runner runner;
    struct metric metric;
    const char *pattern, *output;
    double limit_seconds;
    bool json, has_limit;
    assignments base; /* the profile that was loaded, which the new one keeps */

    struct contest alone, together, *running;
    const struct entrant *winner;
    uint64_t last_progress;
};

/* ---- One run ---- */

static void show_progress(struct tuning *tuning, assignments settings)
{
    bool terminal = isatty(STDERR_FILENO);
    if (!tuning->running || (!terminal && clock_now() - tuning->last_progress <
                                              SECONDS_BETWEEN_LOG_LINES * UINT64_C(1000000000)))
        return;
    tuning->last_progress = clock_now();
    struct region *region = &tuning->machine.region;
    const char *line =
        region_print(region, "round %d of at most %d: %s", tuning->running->round + 1,
                     tuning->running->most_rounds, settings_text(region, settings));
    if (terminal)
        terminal_rewrite_line(region_print(region, "%.76s", line));
    else
        fprintf(stderr, "%s\n", line);
}

static const char *read_metric(struct tuning *tuning, double *value)
{
    struct metric *metric = &tuning->metric;
    if (!metric->found)
        return "printed no number that matches the pattern";
    if (metric->ambiguous)
        return "printed a number on each side of the pattern: put a group, such as ([0-9.]+), "
               "where the right one stands";
    if (!metric_value(metric, value))
        return "printed a number whose unit cannot be compared with the first run's";
    if (!(*value > 0 && isfinite(*value)))
        return region_print(&tuning->machine.region,
                            "printed %g, and only positive numbers can be compared",
                            metric->quantity.number);
    return NULL;
}

/* Gives the run's value, or why it has none. */
static const char *judge_run(struct tuning *tuning, const struct child_result *result,
                             double *value)
{
    struct region *region = &tuning->machine.region;
    const char *last_line = tuning->metric.last_line, *what = NULL;
    int status = result->wait_status;
    *value = result->seconds;
    if (result->timed_out)
        what = region_print(region, "timed out after %.3g s", tuning->limit_seconds);
    else if (WIFSIGNALED(status))
        what = region_print(region, "crashed (%s)", strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status))
        what = region_print(region, "exited with status %d", WEXITSTATUS(status));
    else if (tuning->pattern)
        what = read_metric(tuning, value);
    return what && *last_line ? region_print(region, "%s; its last line: %s", what, last_line)
                              : what;
}

static pumice_status measure_once(void *context, assignments settings, double *value,
                                  const char **failure)
{
    struct tuning *tuning = context;
    struct child_result result;
    show_progress(tuning, settings);
    TRY(runner_run(&tuning->runner, settings, tuning->limit_seconds, &result));
    *failure = judge_run(tuning, &result, value);
    if (!tuning->has_limit && !settings.count && !*failure)
        tuning->limit_seconds = fmax(tuning->limit_seconds, 5 * result.seconds + 2);
    return PUMICE_OK;
}

/* ---- The contests ---- */

static pumice_status hold(struct tuning *tuning, struct contest *contest,
                          const assignments *settings, int count)
{
    contest->entrants =
        region_allocate(&tuning->machine.region, (size_t)(count + 1) * sizeof *contest->entrants);
    if (!contest->entrants)
        return OUT_OF_HOST_MEMORY();
    contest->count = count + 1;
    for (int i = 0; i < count; i++)
        contest->entrants[i + 1].settings = settings[i];
    tuning->running = contest;
    pumice_status status = contest_run(contest);
    if (isatty(STDERR_FILENO))
        terminal_rewrite_line("");
    return status;
}

/* Settings that each help can clash, so together they must beat the best of them alone. */
static pumice_status try_together(struct tuning *tuning)
{
    assignments rivals[] = {{0}, tuning->winner->settings};
    for (int i = 1; i < tuning->alone.count; i++) {
        const struct entrant *entrant = &tuning->alone.entrants[i];
        if (entrant == contest_best(&tuning->alone, entrant->settings.items->name))
            APPEND(&tuning->machine.region, rivals[0], *entrant->settings.items);
    }
    if (rivals[0].count < 2)
        return PUMICE_OK;
    TRY(hold(tuning, &tuning->together, rivals, COUNT_OF(rivals)));
    const struct entrant *best = contest_best(&tuning->together, NULL);
    if (best)
        tuning->winner = best;
    return PUMICE_OK;
}

static void plan_rounds(struct tuning *tuning, double round_seconds)
{
    struct contest *contest = &tuning->alone;
    if (!contest->most_rounds) {
        int affordable = (int)fmin(AFFORDABLE_SECONDS / round_seconds, 1e6);
        contest->most_rounds = MAX(MIN(affordable, ROUNDS_IF_SHORT), ROUNDS_IF_LONG);
        contest->patience = PATIENCE;
    }
    tuning->together = *contest;
    double seconds = round_seconds * contest->most_rounds;
    if (seconds > AFFORDABLE_SECONDS)
        fprintf(stderr, "This can take up to %.0f minutes. Ctrl-C shows the results so far.\n",
                ceil(seconds / 60));
}

/* The first run fills caches and compiles kernels, so it only shows that the command works. */
static pumice_status compete(struct tuning *tuning, assignments candidates)
{
    const char *failure;
    double value;
    uint64_t started = clock_now();
    TRY(measure_once(tuning, (assignments){0}, &value, &failure));
    if (failure)
        return INVALID("with no setting changed, the command %s", failure);
    tuning->last_progress = clock_now();
    plan_rounds(tuning, (double)(clock_now() - started) * 1e-9 * (candidates.count + 1));

    LIST(assignments) singles = {0};
    FOR_EACH (candidate, candidates)
        APPEND(&tuning->machine.region, singles, ((assignments){candidate, 1}));
    TRY(region_status(&tuning->machine.region));
    TRY(hold(tuning, &tuning->alone, singles.items, singles.count));
    tuning->winner = contest_best(&tuning->alone, NULL);
    return tuning->winner ? try_together(tuning) : PUMICE_OK;
}

/* The profile keeps what the loaded one set, so that tunings add up. */
static pumice_status save(struct tuning *tuning, const char *path)
{
    struct region *region = &tuning->machine.region;
    const struct entrant *winner = tuning->winner;
    strings comments = {0}, words = {0};
    for (char *const *word = tuning->runner.command; *word; word++)
        APPEND(region, words, shell_word(region, *word));
    APPEND(region, comments, region_print(region, "command: %s", strings_join(region, words, " ")));
    APPEND(region, comments,
           winner ? region_print(region, "%s: %s", tuning->pattern ? tuning->pattern : "wall time",
                                 change_text(region, winner))
                  : "no setting gained more than the noise");
    for (int i = 0; winner && i < winner->settings.count; i++) {
        const struct assignment *setting = &winner->settings.items[i];
        assign(region, &tuning->base, setting->name, setting->value);
    }
    TRY(region_status(region));
    return profile_write(path, comments, tuning->base);
}

/* ---- Arguments ---- */

/* NAME=a,b gives two candidates, and \, is a comma within a value. */
static void add_candidates(struct region *region, const char *text, assignments *candidates)
{
    const char *name = region_print(region, "%.*s", (int)strcspn(text, "="), text),
               *at = text + strlen(name);
    if (*at != '=' || !is_variable_name(name) || strpbrk(text, "\r\n"))
        usage_error("--try is \"%s\", and must be like GPU_MAX_HW_QUEUES=2,8", text);
    for (char *value; *at && (value = region_allocate(region, strlen(at)));) {
        char *end = value;
        for (at++; *at && *at != ','; at++)
            *end++ = *(at += at[0] == '\\' && at[1] == ',');
        bool repeated = false;
        FOR_EACH (other, *candidates)
            repeated |= same_text(other->name, name) && same_text(other->value, value);
        if (!repeated)
            APPEND(region, *candidates, ((struct assignment){name, value}));
    }
    if (candidates->count > MOST_REPEATS)
        usage_error("there are more than %d values to try", MOST_REPEATS);
}

static pumice_status prepare(struct tuning *tuning, const struct plan_options *options,
                             char **command, const struct words *tries, assignments *candidates)
{
    struct region *region = &tuning->machine.region;
    struct plan plan;
    TRY(plan_for_command(options, command, &tuning->machine, &plan));
    tuning->base = plan.profile;
    for (int i = 0; i < tries->count; i++)
        add_candidates(region, tries->items[i], candidates);
    if (!tries->count)
        *candidates = tuning_candidates(&tuning->machine);
    if (!candidates->count)
        usage_error("no GPU here has a list of settings to try: name some with --try NAME=a,b");
    TRY(profile_may_replace(tuning->output ? tuning->output : DEFAULT_PROFILE));
    explain_plan(&tuning->machine, &plan);
    strings warned = {0};
    FOR_EACH (candidate, *candidates)
        if (getenv(candidate->name) && !strings_have(warned, candidate->name)) {
            fprintf(stderr,
                    "pumice: your %s is the baseline; unset it for a profile's value to apply\n",
                    candidate->name);
            APPEND(region, warned, candidate->name);
        }
    return apply_plan(&plan);
}

static pumice_status tune(struct tuning *tuning, char **command, assignments candidates)
{
    TRY(runner_open(&tuning->runner, command, &tuning->metric));
    struct outcome outcome = {0};
    outcome_note(&outcome, compete(tuning, candidates));
    runner_close(&tuning->runner);
    bool finished = outcome.status == PUMICE_OK;
    const char *path = tuning->output ? tuning->output : DEFAULT_PROFILE;

    /* With no winner a profile stays as it is. One that was named is made, for a script to load. */
    if (!tuning->winner && (!tuning->output || path_exists(path)))
        path = NULL;
    if (finished && path)
        outcome_note(&outcome, save(tuning, path));
    if (tuning->alone.count)
        (tuning->json ? print_tuning_json : print_tuning)(
            &tuning->machine.region,
            &(struct tuning_result){&tuning->alone, &tuning->together,
                                    finished ? tuning->winner : NULL, finished, tuning->pattern,
                                    outcome.status == PUMICE_OK ? path : NULL});
    return outcome_return(&outcome);
}

static pumice_status run(int argc, char **argv)
{
    static struct tuning tuning;
    struct plan_options options = {0};
    struct words tries = {0};
    const char *highest = NULL, *lowest = NULL, *rounds = NULL, *timeout = NULL, *gain = NULL;
    const struct flag flags[] = {
        {"try", 0, "NAME=a,b", "values to try, in place of the chip's own list",
         .repeated = &tries},
        {"maximize", 0, "REGEX", "compare the number in its group, or beside it, in the output",
         .text = &highest},
        {"minimize", 0, "REGEX", "the same, where less is better (default: the wall time)",
         .text = &lowest},
        {"rounds", 0, "N", "run each setting at most so often (default: 40 to 200)",
         .text = &rounds},
        {"timeout", 0, "SECONDS", "stop a run (default: 5 times the baseline, plus 2)",
         .text = &timeout},
        {"least-gain", 0, "PERCENT", "a smaller gain wins nothing (default: 2)", .text = &gain},
        {"output", 'o', "FILE", "the profile to write (default: " DEFAULT_PROFILE ")",
         .text = &tuning.output},
        {"json", 0, NULL, "print JSON", .present = &tuning.json},
        PLAN_FLAGS(options),
        {0},
    };
    char **command = parse_command_line(&tune_env_command, flags, argc, argv);
    tuning.pattern = highest ? highest : lowest;
    tuning.has_limit = timeout;
    tuning.limit_seconds = real_value("--timeout", timeout, 0);
    tuning.alone = (struct contest){
        measure_once,
        &tuning,
        clock_now(),
        .higher_is_better = highest,
        .most_rounds = (int)integer_value("--rounds", rounds, FEWEST_SAMPLES, MOST_SAMPLES, 0),
        .least_gain = real_value("--least-gain", gain, 2) / 100};
    if (!*command)
        usage_error("name the command to measure");
    if (highest && lowest)
        usage_error("give --maximize or --minimize, not both");
    if ((timeout && (tuning.limit_seconds <= 0 || tuning.limit_seconds > 1e9)) ||
        tuning.alone.least_gain < 0)
        usage_error("--timeout must be above 0, and --least-gain 0 or more");
    if (metric_open(&tuning.metric, tuning.pattern) != PUMICE_OK)
        usage_error("%s", pumice_last_error());

    assignments candidates = {0};
    pumice_status status = prepare(&tuning, &options, command, &tries, &candidates);
    if (status == PUMICE_OK)
        status = tune(&tuning, command, candidates);
    metric_close(&tuning.metric);
    machine_close(&tuning.machine);
    if (tuning.runner.interruption) { /* a shell's loop must see how this ended */
        fflush(stdout);
        fprintf(stderr, "pumice tune env: %s\n", pumice_last_error());
        raise(tuning.runner.interruption);
    }
    return status;
}

const struct command tune_env_command = {
    "tune env",
    "find the environment variables that make a command faster",
    "[--try NAME=a,b] [--maximize REGEX] [-o FILE] [OPTIONS] -- COMMAND...",
    "Runs COMMAND again and again under each candidate setting, in random order, and compares "
    "each\n"
    "with the baseline, which is what `pumice run` would set. It names a winner only if the gain\n"
    "stands out from the noise, and saves it as a profile for `pumice run --profile`.",
    run,
};
