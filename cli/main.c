#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/interruption.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/terminal.h"

static const struct command *const commands[] = {
    &devices_command, &embed_command,    &quantize_command, &gemm_command,
    &bench_command,   &inspect_command,  &doctor_command,   &run_program_command,
    &tune_command,    &selftest_command, &report_command,   &cc_command,
};

static void print_overview(FILE *out)
{
    fputs("usage: pumice COMMAND [ARGUMENTS]\n\n"
          "Embedding bags and matrix products on AMD and NVIDIA GPUs and the CPU.\n\n",
          out);
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nSee `pumice COMMAND --help`, and `pumice --version`.\n", out);
}

int main(int argc, char **argv)
{
    terminal_guard();
    interruption_catch();
    const char *word = argc > 1 ? argv[1] : "";
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(word, commands[i]->name) == 0)
            return run_command(commands[i], argc - 1, argv + 1);
    if (strcmp(word, "--version") == 0) {
        printf("pumice %s\n", pumice_version());
        return EXIT_SUCCESS;
    }
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (argc > 1)
        fprintf(stderr, "pumice: \"%s\" is not a command\n", word);
    print_overview(stderr);
    return EXIT_USAGE;
}
