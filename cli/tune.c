/* `pumice tune` hands over to the tuner that its first word names. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"

/* A tuner is a command whose name is "tune WORD". */
static const struct command *const tuners[] = {
    &tune_env_command,
    &tune_gemm_command,
    NULL,
};

static const char *word_for(const struct command *tuner)
{
    return tuner->name + strlen("tune ");
}

static void print_overview(FILE *out)
{
    fprintf(out, "usage: pumice tune %s\n\n%s\n\n", tune_command.usage, tune_command.description);
    for (int i = 0; tuners[i]; i++)
        fprintf(out, "  %-10s %s\n", word_for(tuners[i]), tuners[i]->summary);
    fputs("\nSee `pumice tune WHAT --help`.\n", out);
}

static pumice_status run(int argc, char **argv)
{
    const char *word = argc > 1 ? argv[1] : "";
    for (int i = 0; tuners[i]; i++)
        if (strcmp(word, word_for(tuners[i])) == 0)
            exit(run_command(tuners[i], argc - 1, argv + 1));
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        print_overview(stdout);
        return PUMICE_OK;
    }
    if (argc > 1)
        fprintf(stderr, "pumice tune: \"%s\" is not something to tune\n", word);
    print_overview(stderr);
    exit(EXIT_USAGE);
}

const struct command tune_command = {
    "tune",
    "find the fastest choices by measuring them",
    "WHAT [ARGUMENTS]",
    "Measures the choices on this machine, and saves the best.",
    run,
};
