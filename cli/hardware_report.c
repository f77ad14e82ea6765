/* `pumice report`: tests and measures a GPU, and writes what it finds as one text to paste.
 *
 * Each step is one of the other commands, in a process of its own. A driver that aborts or hangs
 * then costs one step, and that is itself a finding. */
#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/interruption.h"
#include "base/new_file.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/command.h"

#define REPORT_START "```text\nA hardware report from Pumice"

enum { MOST_WORDS = 16, LONGEST_STEP = 1800 };

struct report {
    FILE *file;
    unsigned step_seconds;
    char host[HOST_NAME_MAX + 1];
    const char *user, *home;
    char failed[128]; /* the steps that did, with commas */
};

/* ---- Leaving out what is personal ---- */

static bool is_system_path(const char *path)
{
    static const char *const folders[] = {"/dev/", "/sys/", "/usr/", "/lib/", "/opt/rocm"};
    for (int i = 0; i < COUNT_OF(folders); i++)
        if (strncmp(path, folders[i], strlen(folders[i])) == 0)
            return true;
    return false;
}

/* The word's length if the text starts with it, and else 0. */
static size_t word_at(const char *text, const char *word)
{
    size_t length = word ? strlen(word) : 0;
    return length > 1 && strncmp(text, word, length) == 0 && !isalnum((unsigned char)text[length])
               ? length
               : 0;
}

/* The length of the folders that a path at the start of the text names, or 0 if it may stay. */
static size_t folders_at(const struct report *report, const char *text)
{
    if (*text != '/' || is_system_path(text))
        return 0;
    size_t home = word_at(text, report->home); /* which may hold blanks */
    const char *slash = memrchr(text + home, '/', strcspn(text + home, " \t\n:;,\"'"));
    return slash ? (size_t)(slash - text) : home;
}

/* Drivers' messages name files, and a kernel's version may name the machine that built it. */
static void write_anonymously(const struct report *report, FILE *out, const char *line)
{
    for (const char *at = line; *at;) {
        bool starts_word = at == line || !isalnum((unsigned char)at[-1]);
        size_t hidden = starts_word ? folders_at(report, at) : 0;
        if (starts_word && !hidden)
            hidden = MAX(word_at(at, report->user), word_at(at, report->host));
        if (hidden)
            fputs("...", out);
        else
            fputc(iscntrl((unsigned char)*at) && !isspace((unsigned char)*at) ? '?' : *at, out);
        at += MAX(hidden, 1);
    }
    fflush(out);
}

/* Every line is on the disk at once, so that a machine that locks up still leaves a report. */
static void add_line(const struct report *report, const char *line)
{
    write_anonymously(report, stdout, line);
    write_anonymously(report, report->file, line);
    fdatasync(fileno(report->file));
}

__attribute__((format(printf, 2, 3))) static void add(const struct report *report,
                                                      const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    add_line(report, line);
}

/* ---- Steps ---- */

__attribute__((noreturn)) static void become_step(const struct report *report, char *const *words,
                                                  int output)
{
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    alarm(report->step_seconds);
    execv("/proc/self/exe", words);
    _exit(EXIT_FAILURE);
}

/* Adds the command's output to the report, and gives its status as waitpid does. */
static pumice_status run_child(const struct report *report, char *const *words, int *status)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAILURE(PUMICE_FILE_ERROR, "cannot make a pipe: %m");
    pid_t child = fork();
    if (child == 0)
        become_step(report, words, ends[1]);
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    char *line = NULL;
    for (size_t room = 0; output && getline(&line, &room, output) > 0;)
        add_line(report, line);
    free(line);
    if (output)
        fclose(output);
    if (child < 0 || waitpid(child, status, 0) != child)
        return FAILURE(PUMICE_NO_MEMORY, "cannot run a process: %m");
    return PUMICE_OK;
}

/* `command` is words with blanks between, to which `path` is added unless it is NULL. */
static bool passes(const struct report *report, const char *command, const char *path)
{
    char text[256], *rest = text, *words[MOST_WORDS] = {0};
    snprintf(text, sizeof text, "pumice %s", command);
    add(report, "\n$ %s%s\n", text, path ? " FILE" : "");
    int count = 0, status = 0;
    while (rest && count < MOST_WORDS - 2)
        words[count++] = strsep(&rest, " ");
    words[count] = (char *)path;
    if (run_child(report, words, &status) != PUMICE_OK) {
        add(report, "%s\n", pumice_last_error());
        return false;
    }
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        add(report, "It was stopped after %u s.\n", report->step_seconds);
    else if (WIFSIGNALED(status))
        add(report, "It ended with the signal \"%s\".\n", strsignal(WTERMSIG(status)));
    return status == 0;
}

static void note(struct report *report, const char *step, bool passed)
{
    if (!passed)
        text_list(report->failed, sizeof report->failed, step);
}

struct sizes {
    int seed, cases, shrink;
};

/* The peer is the one to blame if the same products then run without it. Tuning takes the shapes
 * that ran. */
static void time_products(struct report *report, struct sizes sizes)
{
    char log[PATH_MAX], command[128], with_peer[160];
    const char *folder = getenv("TMPDIR");
    snprintf(log, sizeof log, "%s/pumice-shapes-XXXXXX", folder && *folder ? folder : "/tmp");
    interruption_hold();
    int descriptor = mkostemp(log, O_CLOEXEC);
    if (descriptor < 0) {
        add(report, "\nThere is no place for a list of shapes: %m.\n");
    } else {
        interruption_list_file(log);
        setenv("PUMICE_GEMM_LOG", log, true);
    }
    interruption_release();

    snprintf(command, sizeof command, "bench gemm --seed %d --cases %d --shrink %d", sizes.seed,
             sizes.cases, sizes.shrink);
    snprintf(with_peer, sizeof with_peer, "%s --peer", command);
    if (!passes(report, with_peer, NULL)) {
        add(report,
            "The vendor's library may be missing, or lack this chip. Once more without it:\n");
        note(report, "products", passes(report, command, NULL));
    }

    unsetenv("PUMICE_GEMM_LOG");
    snprintf(command, sizeof command,
             "tune gemm --dry-run --verbose --candidates 8 --shrink %d --log", sizes.shrink);
    note(report, "tuning", descriptor >= 0 && passes(report, command, log));
    if (descriptor >= 0) {
        close(descriptor);
        unlink(log);
        interruption_unlist_file(log);
    }
}

static void run_steps(struct report *report, struct sizes sizes)
{
    static const char *const settings[] = {"HSA_OVERRIDE_GFX_VERSION", "HSA_XNACK",
                                           "HSA_ENABLE_SDMA", "PUMICE_DEVICE", "PUMICE_COPY"};
    add(report, REPORT_START " %s\n", pumice_version());
    for (int i = 0; i < COUNT_OF(settings); i++)
        if (getenv(settings[i]))
            add(report, "%s=%s\n", settings[i], getenv(settings[i]));
    note(report, "devices", passes(report, "devices", NULL));

    char command[128];
    snprintf(command, sizeof command, "selftest --seed %d --cases %d --size %d", sizes.seed,
             MAX(40 / sizes.shrink, 1), MAX(200 / sizes.shrink, 8));
    note(report, "selftest", passes(report, command, NULL));
    time_products(report, sizes);
    snprintf(command, sizeof command, "bench embed --only f16 --shrink %d", sizes.shrink);
    note(report, "embeddings", passes(report, command, NULL));
    add(report, *report->failed ? "\nFailed: %s.\n```\n" : "\nEvery step passed.%s\n```\n",
        report->failed);
}

static pumice_status run(int argc, char **argv)
{
    const char *path = NULL, *device = NULL, *seed = NULL, *cases = NULL, *shrink = NULL,
               *timeout = NULL;
    const struct flag flags[] = {
        {"output", 'o', "FILE", "where to write it (default: pumice-report.txt)", .text = &path},
        DEVICE_FLAG(&device),
        {"seed", 0, "N", "of the random cases (default: 1)", .text = &seed},
        {"cases", 0, "N", "products of each kind (default: 4)", .text = &cases},
        SHRINK_FLAG(&shrink),
        {"timeout", 0, "SECONDS", "for each step (default: 1800)", .text = &timeout},
        {0},
    };
    parse_arguments(&report_command, flags, argc, argv, 0, 0);
    path = path ? path : "pumice-report.txt";
    struct sizes sizes = {(int)integer_value("--seed", seed, 0, INT_MAX, 1),
                          (int)integer_value("--cases", cases, 1, 1000, 4), shrink_value(shrink)};
    const struct passwd *user = getpwuid(getuid());
    struct report report = {
        .step_seconds = (unsigned)integer_value("--timeout", timeout, 1, INT_MAX, LONGEST_STEP),
        .user = user ? user->pw_name : NULL,
        .home = getenv("HOME"),
    };
    gethostname(report.host, HOST_NAME_MAX);
    report.host[strcspn(report.host, ".")] = '\0';
    static const struct file_kind kind = {"a report", REPORT_START, ".txt"};
    int descriptor;
    TRY(file_open_in_place(path, &kind, O_TRUNC, &descriptor));
    if (!(report.file = fdopen(descriptor, "w")))
        return file_failure("write", path);
    if (device)
        setenv("PUMICE_DEVICE", device, true);
    setenv("PUMICE_GEMM_TUNING", "none", true);

    run_steps(&report, sizes);
    bool is_damaged = ferror(report.file);
    if (fclose(report.file) != 0 || is_damaged)
        return FAILURE(PUMICE_FILE_ERROR, "cannot write all of %s", path);
    printf("\nThis report is in %s. It has not been sent anywhere.\n", path);
    return *report.failed ? FAILURE(PUMICE_BAD_DATA, "some steps failed: %s", report.failed)
                          : PUMICE_OK;
}

const struct command report_command = {
    "report",
    "test and measure a GPU, and write a report to share",
    "[-o FILE] [OPTIONS]",
    "Runs selftest, times matrix products beside the vendor's library, tries other kernels for "
    "each,\n"
    "and times embedding bags beside a copy. The report names no user, machine or private folder,\n"
    "and no tuning file is changed.",
    run,
};
