#include "cli/bench/bench.h"

#include "cli/command.h"
#include "cli/progress.h"

static const char *const names[] = {"embed", "gemm", "copy", "queue", NULL};
static pumice_status (*const suites[])(struct bench *) = {bench_embed, bench_gemm, bench_copy,
                                                          bench_queue};

/* Lines of text are their own progress. */
static pumice_status run_suites(struct bench *bench, int chosen)
{
    for (int i = 0; names[i]; i++) {
        if (chosen >= 0 && i != chosen)
            continue;
        bench->suite = names[i];
        if (bench->results)
            progress_step(names[i]);
        TRY(suites[i](bench));
    }
    return PUMICE_OK;
}

static pumice_status run(int argc, char **argv)
{
    struct bench bench = {0};
    const char *device = NULL, *seed = NULL, *cases = NULL, *shrink = NULL;
    bool json = false;
    const struct flag flags[] = {
        {"only", 0, "TEXT", "run only the cases whose names contain it", .text = &bench.only},
        {"kernel", 0, "NAME", "force a kernel of embed or gemm", .text = &bench.kernel},
        {"peer", 0, NULL, "time gemm beside cuBLAS, rocBLAS or OpenBLAS",
         .present = &bench.with_peer},
        {"seed", 0, "N", "that gemm's cases are drawn from (default: 1)", .text = &seed},
        {"cases", 0, "N", "of each kind, for gemm (default: 12)", .text = &cases},
        {"listed", 0, NULL, "time gemm on a fixed list of shapes instead",
         .present = &bench.listed},
        SHRINK_FLAG(&shrink),
        {"json", 0, NULL, "print JSON", .present = &json},
        DEVICE_FLAG(&device),
        {0},
    };
    const char *suite = parse_arguments(&bench_command, flags, argc, argv, 0, 1).items[0];
    int chosen = suite ? choice_value("the suite", suite, names) : -1;
    bench.seed = (uint64_t)integer_value("--seed", seed, 0, INT64_MAX, 1);
    bench.cases = (int)integer_value("--cases", cases, 1, 1000, 12);
    bench.shrink = shrink_value(shrink);
    pumice_status status = bench_start(&bench, device, json);
    return bench_end(&bench, status == PUMICE_OK ? run_suites(&bench, chosen) : status);
}

const struct command bench_command = {
    "bench",
    "measure a device",
    "[embed|gemm|copy|queue] [--json] [OPTIONS]",
    "Times one suite, or all four, on random data, and checks the results. Figures are medians.",
    run,
};
