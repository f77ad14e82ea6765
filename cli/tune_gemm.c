/* `pumice tune gemm`: times the candidates for each shape, and saves the winners. */
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "cli/bench/gemm_case.h"
#include "cli/command.h"
#include "cli/shape_list.h"
#include "ops/gemm/tuning.h"

enum { MOST_SHAPES = 10000, FINALISTS = 4 };

/* A rival must be this much faster than the default, or the difference may be noise. */
#define MARGIN 1.01

struct tuner {
    struct bench bench;
    struct gemm_shape defaults, shapes[MOST_SHAPES];
    int shape_count, most_candidates;
    bool dry_run, verbose;
    char path[PATH_MAX];
    double loss; /* the sum over the shapes of the default's time over the best's */
};

/* ---- The shapes ---- */

static pumice_status add_shape(void *context, const char *text)
{
    struct tuner *tuner = context;
    struct gemm_shape shape = tuner->defaults;
    TRY(shape_read(text, &shape));
    for (int i = 0; i < tuner->shape_count; i++)
        if (shape_compare(&shape, &tuner->shapes[i]) == 0)
            return PUMICE_OK;
    if (tuner->shape_count == MOST_SHAPES)
        return INVALID("there are over %d shapes; tune them in parts", MOST_SHAPES);
    tuner->shapes[tuner->shape_count++] = shape;
    return PUMICE_OK;
}

/* ---- One shape ---- */

struct candidate {
    char name[CHOICE_TEXT_BYTES];
    double seconds;
};

static int by_time(const void *left, const void *right)
{
    double a = ((const struct candidate *)left)->seconds,
           b = ((const struct candidate *)right)->seconds;
    return (a > b) - (a < b);
}

/* The default comes first. Also gives the shape as the library sees it. */
static pumice_status list_candidates(const struct tuner *tuner, const struct gemm_case *product,
                                     struct gemm_shape *shape, struct candidate *candidates,
                                     int *count)
{
    pumice_gemm_params given = gemm_case_params(product, 0), params;
    struct gemm_call call = {.queue = product->queue};
    struct gemm_choice choices[MOST_CANDIDATES];
    TRY(pumice_device_supported(tuner->bench.job.device));
    TRY(gemm_check(&given, &params, &call));
    *shape = gemm_shape_of(&call);
    *count = 0;
    for (int i = 0, all = gemm_candidates(&call, choices); i < MIN(all, tuner->most_candidates);
         i++)
        if (choices[i].kernel->family != &reference_family)
            choice_write(choices[i], candidates[(*count)++].name);
    return *count ? PUMICE_OK : INVALID("no kernel takes so large a product");
}

static pumice_status race_candidates(struct bench *bench, const struct gemm_case *product,
                                     struct candidate *candidates, int count)
{
    struct gemm_case cases[FINALISTS];
    struct contender contenders[FINALISTS];
    for (int i = 0; i < count; i++) {
        cases[i] = *product;
        cases[i].params.kernel = candidates[i].name;
        contenders[i] = (struct contender){gemm_case_enqueue, &cases[i]};
    }
    TRY(race(bench, contenders, count, product->sets));
    for (int i = 0; i < count; i++)
        candidates[i].seconds = contenders[i].seconds;
    return PUMICE_OK;
}

/* A wrong result is a fault in Pumice or in the machine, so it ends the tuning. */
static pumice_status try_candidate(struct tuner *tuner, struct gemm_case product,
                                   struct candidate *candidate)
{
    product.params.kernel = candidate->name;
    TRY(WITH_CONTEXT(gemm_case_check(&tuner->bench, &product), "kernel %s", candidate->name));
    tuner->bench.brief = true;
    TRY(race_candidates(&tuner->bench, &product, candidate, 1));
    if (tuner->verbose)
        printf("    %-24s %11.2f us\n", candidate->name, candidate->seconds * 1e6);
    return PUMICE_OK;
}

/* Each candidate is timed briefly, and then the best few take turns with the default. */
static pumice_status tune_shape(struct tuner *tuner, const struct gemm_shape *shape,
                                const char *text)
{
    struct gemm_case product;
    struct candidate candidates[MOST_CANDIDATES];
    struct tuned winner;
    int count;
    TRY(gemm_case_of_shape(&tuner->bench, shape, &product));
    TRY(list_candidates(tuner, &product, &winner.shape, candidates, &count));
    if (shape->grouped) /* the groups that are timed only resemble the program's */
        winner.shape = *shape;
    for (int i = 0; i < count; i++)
        TRY(try_candidate(tuner, product, &candidates[i]));
    qsort(candidates + 1, (size_t)count - 1, sizeof *candidates, by_time);
    tuner->bench.brief = false;
    int finalists = MIN(count, FINALISTS);
    TRY(race_candidates(&tuner->bench, &product, candidates, finalists));

    struct candidate usual = candidates[0];
    qsort(candidates, (size_t)finalists, sizeof *candidates, by_time);
    tuner->loss += usual.seconds / candidates[0].seconds;
    const struct candidate *best =
        usual.seconds > MARGIN * candidates[0].seconds ? candidates : &usual;
    printf("%-36s %-20s %11.2f us  %.2fx the default, %s\n", text, best->name, best->seconds * 1e6,
           usual.seconds / best->seconds, usual.name);
    fflush(stdout);
    memcpy(winner.choice, best->name, sizeof winner.choice);
    return tuner->dry_run ? PUMICE_OK
                          : tuning_merge(tuner->path, tuner->bench.job.device, &winner, 1);
}

/* Each winner is saved at once, so an interruption loses nothing. */
static pumice_status tune_shapes(struct tuner *tuner, const char *device)
{
    TRY(bench_start(&tuner->bench, device, false));
    if (!tuner->dry_run) /* a file that cannot be had is refused before the work */
        TRY(tuning_merge(tuner->path, tuner->bench.job.device, NULL, 0));
    for (int i = 0; i < tuner->shape_count; i++) {
        char text[SHAPE_TEXT_BYTES];
        shape_write(&tuner->shapes[i], text);
        TRY(WITH_CONTEXT(tune_shape(tuner, &tuner->shapes[i], text), "%s", text));
        TRY(job_release(&tuner->bench.job));
    }
    printf("The default took %.1f%% longer than the best candidate, on average.\n",
           100 * (tuner->loss / tuner->shape_count - 1));
    if (!tuner->dry_run)
        printf("Saved in %s\n", tuner->path);
    return PUMICE_OK;
}

static pumice_status run(int argc, char **argv)
{
    static struct tuner tuner;
    static struct words logs;
    const char *device = NULL, *output = NULL, *type = NULL, *most = NULL, *shrink = NULL;
    const struct flag flags[] = {
        {"log", 0, "FILE", "tune the shapes in a $PUMICE_GEMM_LOG, or in a list",
         .repeated = &logs},
        {"type", 0, "TYPE", "for shapes that name none: f16, bf16, f32 or f64", .text = &type},
        {"output", 'o', "FILE", "the tuning file (default: the one that programs read)",
         .text = &output},
        {"candidates", 0, "N", "how many of the likeliest to time (default: 24)", .text = &most},
        {"dry-run", 0, NULL, "measure, and save nothing", .present = &tuner.dry_run},
        {"verbose", 'v', NULL, "print every candidate's time", .present = &tuner.verbose},
        {"shrink", 0, "N", "for a slow device: time briefly, on fewer copies of the inputs",
         .text = &shrink},
        DEVICE_FLAG(&device),
        {0},
    };
    struct words shapes = parse_arguments(&tune_gemm_command, flags, argc, argv, 0, MOST_REPEATS);
    tuner.defaults.type = type_value("--type", type, true);
    tuner.most_candidates = (int)integer_value("--candidates", most, 1, MOST_CANDIDATES, 24);
    tuner.bench.shrink = shrink_value(shrink);
    if (!shapes.count && !logs.count)
        usage_error("give some shapes, or --log");
    for (int i = 0; i < shapes.count; i++)
        if (add_shape(&tuner, shapes.items[i]) != PUMICE_OK)
            usage_error("%s", pumice_last_error());
    bool has_path = output ? *output && snprintf(tuner.path, PATH_MAX, "%s", output) < PATH_MAX
                           : tuning_path(tuner.path);
    if (!has_path && !tuner.dry_run)
        usage_error("there is no place for the tuning file: name one with -o");
    for (int i = 0; i < logs.count; i++)
        TRY(shape_list_read(logs.items[i], add_shape, &tuner));
    if (!tuner.shape_count)
        return INVALID("the log holds no shapes: the program multiplied nothing with Pumice that "
                       "can be tuned");
    return bench_end(&tuner.bench, tune_shapes(&tuner, device));
}

const struct command tune_gemm_command = {
    "tune gemm",
    "find the fastest kernel for each of your matrix products",
    "[SHAPE...] [--log FILE] [OPTIONS]",
    "Checks and times the candidates for each shape, and merges the winners into the tuning file,\n"
    "which every program then reads: $PUMICE_GEMM_TUNING, or ~/.cache/pumice/gemm-tuning.\n"
    "A shape is row-major, such as 8192x512x1024,bf16,NT or 64x64x128,f32,batch=500. To collect a\n"
    "program's shapes, run it with PUMICE_GEMM_LOG=FILE.",
    run,
};
