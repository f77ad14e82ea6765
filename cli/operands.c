#include "cli/operands.h"

#include <string.h>

/* Whether the word after this option is its value. getopt takes any unambiguous abbreviation. */
static bool takes_next_word(const struct flag *flags, const char *option)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        bool named = option[1] == '-' ? strncmp(flag->name, option + 2, strlen(option + 2)) == 0
                                      : flag->letter == option[strlen(option) - 1] && !option[2];
        if (named)
            return flag->value;
    }
    return false;
}

static void move_word(char **argv, int from, int to)
{
    char *word = argv[from];
    memmove((void *)&argv[to + 1], (void *)&argv[to], (size_t)(from - to) * sizeof *argv);
    argv[to] = word;
}

/* Moves the options to the front, where parse_arguments sees nothing else. */
static char **parse(const struct command *command, const struct flag *flags, int argc, char **argv,
                    bool anywhere)
{
    int options_end = 1;
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i];
        if (word[0] != '-' || !word[1]) {
            if (anywhere)
                continue;
            break;
        }
        move_word(argv, i, options_end++);
        if (strcmp(word, "--") == 0)
            break;
        if (takes_next_word(flags, word) && i + 1 < argc && strcmp(argv[i + 1], "--") != 0)
            move_word(argv, ++i, options_end++);
    }
    bool dashes = strcmp(argv[options_end - 1], "--") == 0;
    parse_arguments(command, flags, options_end - dashes, argv, 0, 0);
    return argv + options_end;
}

char **parse_paths(const struct command *command, const struct flag *flags, int argc, char **argv)
{
    return parse(command, flags, argc, argv, true);
}

char **parse_command_line(const struct command *command, const struct flag *flags, int argc,
                          char **argv)
{
    return parse(command, flags, argc, argv, false);
}
