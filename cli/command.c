#include "cli/command.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/text.h"

enum { MOST_FLAGS = 32, FIRST_LONG_CODE = 256 };

static const struct command *current;

void usage_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "pumice %s: ", current->name);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\nusage: pumice %s %s\nSee `pumice %s --help`.\n", current->name,
            current->usage, current->name);
    exit(EXIT_USAGE);
}

/* The man page and the shells' completion are read from this, and tell a form from its help by the
 * two spaces. */
static void print_help(const struct flag *flags)
{
    printf("usage: pumice %s %s\n\n%s\n\n", current->name, current->usage, current->description);
    for (const struct flag *flag = flags; flag->name; flag++) {
        char form[64] = "";
        if (flag->letter)
            text_append(form, sizeof form, "-%c, ", flag->letter);
        text_append(form, sizeof form, "--%s %s", flag->name, flag->value ? flag->value : "");
        printf("  %-21s  %s\n", form, flag->help);
    }
    printf("  %-21s  %s\n", "-h, --help", "show this");
}

static void add_word(struct words *words, const char *word)
{
    if (words->count == MOST_REPEATS)
        usage_error("more than %d of one kind of argument", MOST_REPEATS);
    words->items[words->count++] = word;
}

static void store(const struct flag *flag, const char *value)
{
    if (flag->present)
        *flag->present = true;
    else if (flag->repeated)
        add_word(flag->repeated, value);
    else if (*flag->text)
        usage_error("--%s is given twice", flag->name);
    else
        *flag->text = value;
}

/* Before paths or a command line, a `--` is never taken for an option's value. */
enum operands { WORDS, PATHS, COMMAND_LINE };

/* Gathers the operands in `argv` itself. */
static char **parse(const struct command *command, const struct flag *flags, int argc, char **argv,
                    enum operands kind)
{
    current = command;
    struct option options[MOST_FLAGS + 2] = {{"help", no_argument, NULL, 'h'}};
    char letters[2 * MOST_FLAGS + 4] = "-:h";
    for (int i = 0; flags[i].name; i++) {
        int code = flags[i].letter ? flags[i].letter : FIRST_LONG_CODE + i;
        options[i + 1] = (struct option){
            flags[i].name, flags[i].value ? required_argument : no_argument, NULL, code};
        if (flags[i].letter)
            text_append(letters, sizeof letters, "%c%s", flags[i].letter,
                        flags[i].value ? ":" : "");
    }

    char **end = argv + 1;
    for (int code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        if (code == 'h') {
            print_help(flags);
            exit(EXIT_SUCCESS);
        }
        /* A letter that is ours stands for its long form, which was given a value and takes none.
         */
        if (code == '?' && optopt > 0 && optopt < FIRST_LONG_CODE &&
            !(isalpha(optopt) && strchr(letters, optopt)))
            usage_error("-%c is not an option", optopt);
        if (code == '?' || code == ':')
            usage_error(code == '?' ? "%s is not an option" : "%s needs a value", argv[optind - 1]);
        if (kind != WORDS && optarg == argv[optind - 1] && strcmp(optarg, "--") == 0)
            usage_error("%s needs a value", argv[optind - 2]);
        if (code == 1)
            *end++ = optarg;
        if (code == 1 && kind == COMMAND_LINE)
            break;
        for (int i = 0; flags[i].name; i++)
            if (options[i + 1].val == code)
                store(&flags[i], optarg);
    }
    while (optind <= argc)
        *end++ = argv[optind++];
    return argv + 1;
}

char **parse_paths(const struct command *command, const struct flag *flags, int argc, char **argv)
{
    return parse(command, flags, argc, argv, PATHS);
}

char **parse_command_line(const struct command *command, const struct flag *flags, int argc,
                          char **argv)
{
    return parse(command, flags, argc, argv, COMMAND_LINE);
}

struct words parse_arguments(const struct command *command, const struct flag *flags, int argc,
                             char **argv, int least, int most)
{
    struct words operands = {0};
    for (char **word = parse(command, flags, argc, argv, WORDS); *word; word++)
        add_word(&operands, *word);
    if (operands.count < least)
        usage_error("an argument is missing");
    if (operands.count > most)
        usage_error("unexpected argument \"%s\"", operands.items[most]);
    return operands;
}

int choice_value(const char *flag, const char *text, const char *const *choices)
{
    char all[256] = "";
    for (int i = 0; choices[i]; i++) {
        if (!text || strcmp(text, choices[i]) == 0)
            return i;
        text_list(all, sizeof all, choices[i]);
    }
    usage_error("%s is \"%s\", and must be one of %s", flag, text, all);
}

int64_t integer_value(const char *flag, const char *text, int64_t least, int64_t most,
                      int64_t otherwise)
{
    if (!text)
        return otherwise;
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (errno || end == text || *end)
        usage_error("%s is \"%s\", and must be a whole number", flag, text);
    if (value < least || value > most)
        usage_error("%s is %s, and must be from %" PRId64 " to %" PRId64, flag, text, least, most);
    return value;
}

int shrink_value(const char *text)
{
    return (int)integer_value("--shrink", text, 1, 1024, 1);
}

double real_value(const char *flag, const char *text, double otherwise)
{
    if (!text)
        return otherwise;
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !isfinite(value))
        usage_error("%s is \"%s\", and must be a finite number such as 0.5", flag, text);
    return value;
}

pumice_type type_value(const char *flag, const char *text, bool allow_f64)
{
    const char *const choices[] = {"f32", "f16", "bf16", allow_f64 ? "f64" : NULL, NULL};
    return text ? type_from_name(choices[choice_value(flag, text, choices)]) : PUMICE_DEFAULT_TYPE;
}

pumice_quantization quantization_value(const char *flag, const char *text)
{
    return (pumice_quantization)(text ? 1 + choice_value(flag, text, quantization_names + 1) : 0);
}

int run_command(const struct command *command, int argc, char **argv)
{
    pumice_status status = command->run(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == PUMICE_OK)
        status = FAILURE(PUMICE_FILE_ERROR, "cannot write the output: %m");
    if (status == PUMICE_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "pumice %s: %s\n", command->name, pumice_last_error());
    return EXIT_FAILURE;
}
