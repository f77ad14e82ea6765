/* The statistics of `pumice tune env`, its reading of numbers, and pumice_rocm_settings. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "diagnose/tune/contest.h"
#include "diagnose/tune/metric.h"
#include "tests/c/support.h"

static void student_quantiles_are_the_tables(void **state)
{
    static const struct {
        double risk, t;
        int freedom;
    } rows[] = {{0.05, 12.706, 1},  {0.05, 4.303, 2},  {0.01, 5.841, 3},
                {0.001, 4.587, 10}, {0.05, 2.045, 29}, {0.01, 2.617, 120}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        assert_true(fabs(student_quantile(rows[i].risk, rows[i].freedom) - rows[i].t) < 1e-3);
}

/* A machine with 3% of noise, that drifts, and on which one run in 20 is disturbed. */
struct model {
    struct random random;
    double drift;
};

static pumice_status run_model(void *context, assignments settings, double *value,
                               const char **failure)
{
    struct model *model = context;
    double noise =
        random_real(&model->random) + random_real(&model->random) + random_real(&model->random);
    model->drift *= 1.003;
    *value = model->drift * (1 + 0.03 * noise) * (random_one_in(&model->random, 20) ? 1.5 : 1);
    if (settings.count && strcmp(settings.items->name, "PLANTED") == 0)
        *value *= 0.9;
    return PUMICE_OK;
}

/* Of 400 contests among seven candidates, the first of which has that name, how many it wins and
 * how many another wins. */
static void count_winners(const char *first, int *right, int *wrong)
{
    static struct entrant entrants[8];
    struct assignment named = {first, "1"}, idle = {"IDLE", "1"};
    *right = *wrong = 0;
    for (uint64_t trial = 0; trial < 400; trial++) {
        for (int i = 0; i < COUNT_OF(entrants); i++)
            entrants[i] = (struct entrant){{i == 1 ? &named : &idle, i > 0}};
        struct model model = {{~trial}, 1};
        struct contest contest = {run_model,
                                  &model,
                                  trial,
                                  .most_rounds = 40,
                                  .patience = 29,
                                  .least_gain = 0.02,
                                  .entrants = entrants,
                                  .count = COUNT_OF(entrants)};
        OK(contest_run(&contest));
        const struct entrant *best = contest_best(&contest, NULL);
        *right += best == &entrants[1];
        *wrong += best && best != &entrants[1];
    }
}

static void a_planted_effect_is_found(void **state)
{
    int right, wrong;
    count_winners("PLANTED", &right, &wrong);
    print_message("found in %d of 400\n", right);
    assert_in_range(right, 392, 400);
}

static void noise_wins_nothing(void **state)
{
    int right, wrong;
    count_winners("IDLE", &right, &wrong);
    print_message("a false winner in %d of 400\n", right + wrong);
    assert_in_range(right + wrong, 0, 4);
}

static void numbers_are_read_as_programs_print_them(void **state)
{
    static const struct {
        const char *pattern, *output;
        double value;
    } rows[] = {
        {"p99 latency", "p99 latency: 1.5e-3 s\n", 1.5e-3},
        {"([\\d.]+) it/s", "7 1.5 it/s\r8 2.5 it/s\rdone\n", 2.5},
        {"(\\d+) of \\d+", "12 of 34\n", 12},
        {"rate", "rate \033[32m1,234,567.5\033[0m\n", 1234567.5},
        {"rate", "rate 12,5\r\n", 12.5},
        {"rate", "rate 1.25,7\n", 1.25},
        {"rate", "rate...5\nrate unknown\n", 5},
        {"rate", "rate=.5\n", 0.5},
    };
    static struct metric metric;
    for (int i = 0; i < COUNT_OF(rows); i++) {
        OK(metric_open(&metric, rows[i].pattern));
        for (const char *at = rows[i].output; *at; at++)
            metric_feed(&metric, at, 1);
        double value = 0;
        assert_true(metric.found && !metric.ambiguous && metric_value(&metric, &value));
        assert_true(value == rows[i].value);
        metric_close(&metric);
    }
}

static void put_file(const char *path, const char *text)
{
    char folder[256];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(beside_program(folder), 0777);
    }
    FILE *file = must_open(beside_program(path), "w");
    fputs(text, file);
    fclose(file);
}

static void set_variable(const char *name, const char *value, const char *reason, void *calls)
{
    assert_true(strlen(reason) > 10);
    setenv(name, value, 0);
    ++*(int *)calls;
}

static void a_program_can_ask_for_its_settings(void **state)
{
    put_file("mi250/sys/class/kfd/kfd/topology/nodes/1/properties",
             "simd_count 440\ngfx_target_version 90010\n");
    put_file("mi250/opt/rocm/.info/version", "7.13.0\n");
    put_file("mi250/dev/kfd", "");
    clearenv();
    int calls = 0, kfd = open(beside_program("mi250/dev/kfd"), O_RDONLY);
    pumice_rocm_options options = {sizeof options, .root = beside_program("mi250")};
    FAILS(PUMICE_UNSUPPORTED, "ROCm has started",
          pumice_rocm_settings(&options, set_variable, &calls));
    close(kfd);
    assert_null(getenv("HSA_NO_SCRATCH_RECLAIM"));

    for (int again = 0; again < 2; again++) {
        OK(pumice_rocm_settings(&options, set_variable, &calls));
        assert_int_equal(calls, 1);
    }
    assert_string_equal(getenv("HSA_NO_SCRATCH_RECLAIM"), "1");
    options.preset = "throughput";
    OK(pumice_rocm_settings(&options, set_variable, &calls));
    assert_string_equal(getenv("HSA_ENABLE_SDMA"), "1");

    options.preset = "fast";
    FAILS(PUMICE_INVALID_ARGUMENT, "\"fast\"",
          pumice_rocm_settings(&options, set_variable, &calls));
    FAILS(PUMICE_INVALID_ARGUMENT, "`each` is NULL", pumice_rocm_settings(NULL, NULL, NULL));
    OK(pumice_rocm_settings(NULL, set_variable, &calls));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(student_quantiles_are_the_tables),
        cmocka_unit_test(a_planted_effect_is_found),
        cmocka_unit_test(noise_wins_nothing),
        cmocka_unit_test(numbers_are_read_as_programs_print_them),
        cmocka_unit_test(a_program_can_ask_for_its_settings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
