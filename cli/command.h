/* What a command is, and how it reads its arguments. */
#pragma once

#include "base/status.h"
#include "pumice/types.h"

enum { EXIT_USAGE = 2, MOST_REPEATS = 256 };

struct command {
    const char *name;
    const char *summary;
    const char *usage;       /* what follows the name */
    const char *description; /* for --help */
    pumice_status (*run)(int argc, char **argv);
};

extern const struct command devices_command, embed_command, quantize_command, gemm_command,
    bench_command, cc_command, selftest_command, tune_command, inspect_command, doctor_command,
    report_command, run_program_command, tune_env_command, tune_gemm_command;

struct words {
    const char *items[MOST_REPEATS + 1]; /* NULL ends them */
    int count;
};

/* Exactly one of the three destinations is set. */
struct flag {
    const char *name;
    char letter;
    const char *value; /* what its value is called in the help */
    const char *help;
    const char **text;
    bool *present;
    struct words *repeated;
};

#define DEVICE_FLAG(destination)                                                           \
    {"device", 0, "NAME", "cpu, cuda:N or hip:N (default: $PUMICE_DEVICE, else the best)", \
     .text = (destination)}

#define SHRINK_FLAG(destination) \
    {"shrink", 0, "N", "for a slow device: time smaller cases, and briefly", .text = (destination)}

/* Fills in the flags' destinations, and gives the operands, of which there must be from `least` to
 * `most`. A flag without a name ends the list. It exits on --help and on wrong usage. */
struct words parse_arguments(const struct command *command, const struct flag *flags, int argc,
                             char **argv, int least, int most);

/* These do the same for any number of operands, and give them with NULL after the last. Among
 * paths, options may stand anywhere before a `--`. In a command line they also end at the first
 * operand, as the rest are the other program's own. */
char **parse_paths(const struct command *command, const struct flag *flags, int argc, char **argv);
char **parse_command_line(const struct command *command, const struct flag *flags, int argc,
                          char **argv);

/* Exits, with a pointer to the help of the command whose arguments were parsed. */
__attribute__((format(printf, 1, 2), noreturn)) void usage_error(const char *format, ...);

/* These read a flag's value, or exit. NULL gives the default: `otherwise`, or the first choice. */
int choice_value(const char *flag, const char *text, const char *const *choices);
int64_t integer_value(const char *flag, const char *text, int64_t least, int64_t most,
                      int64_t otherwise);
int shrink_value(const char *text);
double real_value(const char *flag, const char *text, double otherwise);
pumice_type type_value(const char *flag, const char *text, bool allow_f64);
pumice_quantization quantization_value(const char *flag, const char *text);

/* Runs a command, prints its failure, and gives the exit status. */
int run_command(const struct command *command, int argc, char **argv);
