#include "diagnose/machine/shell.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

/* In a word, these stand for what only running the script would tell, and for its arguments. */
#define UNKNOWN_TEXT "\001"
#define ARGUMENTS "\001@"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define WORD_ENDS " \t\r\n;&|()<>"

enum { DEEPEST = 16, MOST_COMMANDS = 512, LONGEST_WORD = 8192, LARGEST_SCRIPT = 64 * 1024 };

static bool is_known(const char *text)
{
    return !strstr(text, UNKNOWN_TEXT);
}

bool is_shell(const char *program)
{
    return is_among(path_name(program), "sh bash dash zsh ksh");
}

/* ---- Variables and paths ---- */

static const char *value_of(struct shell *shell, const char *name)
{
    for (int i = shell->variables.count - 1; i >= 0; i--) {
        const char *entry = shell->variables.items[i];
        if (starts_with(entry, name) && entry[strlen(name)] == '=')
            return entry + strlen(name) + 1;
    }
    const char *value = bears_on_gpus(name) ? machine_variable(shell->machine, name) : getenv(name);
    return value ? value : "";
}

static const char *in_folder(struct shell *shell, const char *path)
{
    return shell->folder && *path != '/' ? path_join(&shell->machine->region, shell->folder, path)
                                         : path;
}

static const char *list_in_folder(struct shell *shell, const char *list)
{
    strings paths = strings_split(&shell->machine->region, list, ':');
    FOR_EACH (path, paths)
        *path = in_folder(shell, *path);
    return strings_join(&shell->machine->region, paths, ":");
}

/* `value` is NULL to unset it. Within a branch, which may not be taken, it becomes unknown. */
static void assign(struct shell *shell, const char *name, const char *value, bool exported)
{
    struct machine *machine = shell->machine;
    if (shell->branches)
        value = UNKNOWN_TEXT;
    APPEND(&machine->region, shell->variables,
           region_print(&machine->region, "%s=%s", name, value ? value : ""));
    bool is_path = same_text(name, "PATH");
    if (!is_path && !(bears_on_gpus(name) && (exported || machine_variable(machine, name))))
        return;
    if (value && !is_known(value)) {
        shell->is_unsure = true;
        return;
    }
    if (value && ends_with(name, "PATH"))
        value = list_in_folder(shell, value);
    if (is_path) {
        machine->command_path = value;
    } else {
        /* One machine cannot hold other settings for each of several programs. */
        shell->is_unsure |= machine->software.hip != NULL;
        shell->sets_for_gpus = true;
        machine_set_variable(machine, name, value);
    }
}

static bool is_assignment(const char *word)
{
    size_t length = strspn(word, NAME_LETTERS);
    return length && word[length] == '=';
}

static void take_assignment(struct shell *shell, const char *word, bool exported)
{
    int length = (int)strcspn(word, "=");
    const char *name = region_print(&shell->machine->region, "%.*s", length, word);
    assign(shell, name, word[length] ? word + length + 1 : value_of(shell, name), exported);
}

bool shell_export(struct shell *shell, const char *word)
{
    if (is_assignment(word))
        take_assignment(shell, word, true);
    return is_assignment(word);
}

const char *shell_find(struct shell *shell, const char *word)
{
    if (!is_known(word))
        return NULL;
    return find_program(shell->machine, strchr(word, '/') ? in_folder(shell, word) : word);
}

void shell_activate(struct shell *shell, const char *folder_of_programs)
{
    struct machine *machine = shell->machine;
    machine->command_path =
        region_print(&machine->region, "%s:%s", folder_of_programs, value_of(shell, "PATH"));
    APPEND(&machine->region, shell->variables,
           region_print(&machine->region, "PATH=%s", machine->command_path));
}

static const char *real_path(struct shell *shell, const char *path)
{
    struct machine *machine = shell->machine;
    const char *real = host_resolve(machine, host_locate(machine, in_folder(shell, path)));
    return real ? machine_path(machine, real) : UNKNOWN_TEXT;
}

/* ---- Words ---- */

static const char *read_commands(struct shell *shell, const char **at, char closer);
static const char *read_word(struct shell *shell, const char **at, const char *ends);

static void give_up(struct shell *shell, const char **at)
{
    shell->is_unsure = true;
    *at += strlen(*at);
}

/* What follows the name in ${NAME:-word}, ${NAME:+word}, and the form that drops a file's name. */
static const char *apply_operator(struct shell *shell, const char *value, const char *rest)
{
    if (!*rest || same_text(rest, "[0]"))
        return value;
    if (!is_known(value))
        return UNKNOWN_TEXT;
    if (same_text(rest, "%/*"))
        return path_folder(&shell->machine->region, value);
    rest += *rest == ':';
    if (*rest == '-')
        return *value ? value : rest + 1;
    return *rest != '+' ? UNKNOWN_TEXT : *value ? rest + 1 : "";
}

/* These commands have a process of their own, so their `cd` and `exec` end with them. */
static const char *read_in_subshell(struct shell *shell, const char **at, char closer)
{
    const char *folder = shell->folder, *output = read_commands(shell, at, closer);
    shell->folder = folder;
    shell->has_ended = false;
    return output;
}

/* `*at` is just after the dollar sign. */
static const char *expand(struct shell *shell, const char **at)
{
    if (**at == '(') {
        ++*at;
        return read_in_subshell(shell, at, ')');
    }
    bool braced = **at == '{';
    *at += braced;
    int length = **at && strchr("@*#?$!", **at) ? 1 : (int)strspn(*at, NAME_LETTERS);
    const char *name = region_print(&shell->machine->region, "%.*s", length, *at);
    *at += length;
    const char *value = is_among(name, "@ *")            ? ARGUMENTS
                        : same_text(name, "BASH_SOURCE") ? value_of(shell, "0")
                        : same_text(name, "PWD")         ? real_path(shell, ".")
                        : strchr("123456789#?$!", *name) ? UNKNOWN_TEXT
                                                         : value_of(shell, name);
    if (!braced)
        return value;
    const char *rest = read_word(shell, at, "}");
    *at += **at == '}';
    return apply_operator(shell, value, rest);
}

/* Gives the word without its quotes, and expanded. */
static const char *read_word(struct shell *shell, const char **at, const char *ends)
{
    if (!shell->words)
        shell->words = region_allocate(&shell->machine->region, (size_t)DEEPEST * LONGEST_WORD);
    if (!shell->words || shell->depth >= DEEPEST) {
        give_up(shell, at);
        return UNKNOWN_TEXT;
    }
    char *word = shell->words + (size_t)shell->depth++ * LONGEST_WORD;
    size_t length = 0;
    *word = '\0';
    for (char quote = 0; **at && (quote || !strchr(ends, **at));) {
        char letter = *(*at)++, plain[] = {letter, '\0'};
        const char *part = plain;
        if (letter == quote || (!quote && strchr("'\"", letter))) {
            quote = (char)(quote ? 0 : letter);
            part = "";
        } else if (letter == '\\' && quote != '\'' && **at) {
            *plain = (char)(**at == '\n' ? '\0' : **at);
            ++*at;
        } else if (letter == '$' && quote != '\'') {
            part = expand(shell, at);
        } else if (letter == '`' && quote != '\'') {
            part = read_in_subshell(shell, at, '`');
        } else if (letter == '~' && !quote && (!length || strchr("=:", word[length - 1]))) {
            part = value_of(shell, "HOME");
        }
        size_t added = strnlen(part, LONGEST_WORD - 1 - length);
        memcpy(word + length, part, added);
        word[length += added] = '\0';
    }
    shell->depth--;
    return length + 1 < LONGEST_WORD ? region_copy(&shell->machine->region, word) : UNKNOWN_TEXT;
}

/* ---- Commands ---- */

static const char *text_of(struct shell *shell, const char *path)
{
    const char *real = host_resolve(shell->machine, path);
    const char *text = real ? read_text(&shell->machine->region, real, LARGEST_SCRIPT) : NULL;
    shell->is_unsure |= !text || strlen(text) == LARGEST_SCRIPT;
    return text ? text : "";
}

static void source(struct shell *shell, const char *word)
{
    const char *path = host_locate(shell->machine, in_folder(shell, word));
    if (same_text(path_name(path), "activate") && host_resolve(shell->machine, path)) {
        shell_activate(shell, path_folder(&shell->machine->region, path));
    } else {
        const char *text = text_of(shell, path);
        read_commands(shell, &text, '\0');
    }
}

/* The commands with which a script finds its own folder. Gives what one prints, or NULL. */
static const char *print_path(struct shell *shell, const char *name, const char *operand)
{
    if (same_text(name, "pwd"))
        return real_path(shell, ".");
    if (!is_among(name, "dirname realpath readlink"))
        return NULL;
    if (!is_known(operand))
        return UNKNOWN_TEXT;
    return same_text(name, "dirname") ? path_folder(&shell->machine->region, operand)
                                      : real_path(shell, operand);
}

/* conda changes the shell's own environment. */
static void start_program(struct shell *shell, const char *const *words)
{
    if (!words[0] || same_text(words[0], ARGUMENTS)) /* which the caller has seen */
        return;
    if (is_among(words[0], "conda mamba micromamba") || !shell_find(shell, words[0]))
        shell->is_unsure = true;
    else
        shell->start(shell->context, words);
}

static bool starts_nothing(const char *const *words)
{
    return !words[0] || (same_text(words[0], "command") && same_text(words[1], "-v")) ||
           is_among(words[0],
                    ": [ [[ test true false set shift exit return break continue trap wait "
                    "ulimit umask echo printf read type which sleep cat mkdir rm cp mv "
                    "date tee grep");
}

/* `words` ends with NULL. Gives what the command prints. */
static const char *run_command(struct shell *shell, const char *const *words, const char *last)
{
    for (; *words && is_among(*words, "if then else elif while until do { ! time"); words++)
        shell->branches += is_among(*words, "if while until {");
    for (; *words && is_assignment(*words); words++)
        take_assignment(shell, *words, !is_assignment(last));
    const char *name = *words ? *words : "", *output = print_path(shell, name, last);
    if (output)
        return output;
    if (is_among(name, "for case")) {
        shell->branches++;
    } else if (is_among(name, "fi done esac }")) {
        shell->branches -= shell->branches > 0;
    } else if (is_among(name, "export readonly local")) {
        while (*++words)
            take_assignment(shell, *words, same_text(name, "export"));
    } else if (same_text(name, "unset")) {
        while (*++words)
            assign(shell, *words, NULL, false);
    } else if (same_text(name, "cd")) {
        shell->folder = real_path(shell, last);
    } else if (is_among(name, ". source") && words[1]) {
        source(shell, words[1]);
    } else if (same_text(name, "exec")) {
        start_program(shell, words + 1);
        shell->has_ended = words[1] && !shell->branches;
    } else if (!starts_nothing(words)) {
        start_program(shell, words);
    }
    return UNKNOWN_TEXT;
}

/* Reads up to an operator that ends a command. Redirections are dropped. */
static strings read_command(struct shell *shell, const char **at, char closer)
{
    const char *ends = closer == '`' ? WORD_ENDS "`" : WORD_ENDS;
    strings words = {0};
    for (bool redirects = false; *(*at += strspn(*at, " \t\r"));) {
        if (**at == '#') {
            *at += strcspn(*at, "\n");
        } else if (starts_with(*at, "\\\n")) {
            *at += strlen("\\\n");
        } else if (starts_with(*at, "<<")) { /* the lines that follow are no commands */
            give_up(shell, at);
        } else if (strspn(*at + strspn(*at, "12&"), "<>")) {
            *at += strspn(*at, "12&");
            *at += strspn(*at, "<>&");
            redirects = true;
        } else if (strchr(ends, **at)) {
            break;
        } else {
            const char *word = read_word(shell, at, ends);
            if (!redirects)
                APPEND(&shell->machine->region, words, word);
            redirects = false;
        }
    }
    return words;
}

/* Gives what the last of them prints. */
static const char *read_commands(struct shell *shell, const char **at, char closer)
{
    const char *output = UNKNOWN_TEXT;
    bool chained = false; /* by && or ||, so that it may not run */
    shell->depth++;
    while (**at && **at != closer && !shell->has_ended &&
           !(shell->is_unsure && shell->stops_if_unsure)) {
        strings words = read_command(shell, at, closer);
        int count = words.count;
        APPEND(&shell->machine->region, words, NULL);
        if (shell->depth > DEEPEST || (shell->commands += count > 0) > MOST_COMMANDS) {
            give_up(shell, at);
        } else if (count && words.count > count) {
            shell->branches += chained;
            output = run_command(shell, words.items, words.items[count - 1]);
            shell->branches -= chained && shell->branches;
        }
        chained = starts_with(*at, "&&") || starts_with(*at, "||");
        *at += chained + (**at && **at != closer);
    }
    *at += **at && **at == closer;
    shell->depth--;
    return output;
}

void shell_read_text(struct shell *shell, const char *text)
{
    read_in_subshell(shell, &text, '\0');
}

bool shell_read_file(struct shell *shell, const char *path)
{
    struct region *region = &shell->machine->region;
    const char *interpreter = interpreter_named(shell->machine, path);
    if (interpreter ? !is_shell(interpreter) : !ends_with(path, ".sh"))
        return false;
    const char *caller = value_of(shell, "0");
    const char *own =
        path_join(region, real_path(shell, path_folder(region, path)), path_name(path));
    if (same_text(own, caller)) /* as when it hands itself to Python */
        return true;
    APPEND(region, shell->variables, region_print(region, "0=%s", own));
    shell_read_text(shell, text_of(shell, path));
    APPEND(region, shell->variables, region_print(region, "0=%s", caller));
    return true;
}
