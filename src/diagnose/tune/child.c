#include "diagnose/tune/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"

#define SECOND UINT64_C(1000000000)

struct child {
    pid_t id;
    int output; /* -1 after its end */
};

pumice_status runner_open(struct runner *runner, char *const *command, struct metric *metric)
{
    static const int stops[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    *runner = (struct runner){command, metric};
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGCHLD);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, no exit status would be kept */
    for (int i = 0; i < COUNT_OF(stops); i++) {
        struct sigaction action;
        if (sigaction(stops[i], NULL, &action) == 0 &&
            action.sa_handler != SIG_IGN) /* as by nohup */
            sigaddset(&held, stops[i]);
    }
    runner->signals = signalfd(-1, &held, SFD_CLOEXEC | SFD_NONBLOCK);
    if (runner->signals < 0)
        return FAILURE(PUMICE_UNSUPPORTED, "cannot wait for signals: %m");
    sigprocmask(SIG_BLOCK, &held, &runner->old_mask);
    return PUMICE_OK;
}

void runner_close(struct runner *runner)
{
    close(runner->signals);
    sigprocmask(SIG_SETMASK, &runner->old_mask, NULL);
}

static char *const *environment_with(struct region *region, assignments settings)
{
    strings entries = {0};
    FOR_EACH (setting, settings)
        APPEND(region, entries, region_print(region, "%s=%s", setting->name, setting->value));
    for (char **entry = environ; *entry; entry++) {
        bool replaced = false;
        FOR_EACH (setting, settings)
            replaced |=
                starts_with(*entry, setting->name) && (*entry)[strlen(setting->name)] == '=';
        if (!replaced)
            APPEND(region, entries, *entry);
    }
    APPEND(region, entries, NULL);
    return (char *const *)entries.items;
}

static pumice_status start(struct runner *runner, char *const *environment, struct child *child)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAILURE(PUMICE_FILE_ERROR, "cannot make a pipe: %m");
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &runner->old_mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    int error = posix_spawnp(&child->id, runner->command[0], &files, &attributes, runner->command,
                             environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
    child->output = ends[0];
    fcntl(child->output, F_SETFL, O_NONBLOCK);
    if (!error)
        return PUMICE_OK;
    close(child->output);
    return FAILURE(PUMICE_FILE_ERROR, "cannot run %s: %s", runner->command[0], strerror(error));
}

/* Returns whether there was anything. */
static bool read_output(struct runner *runner, struct child *child)
{
    char data[64 * KIB];
    ssize_t got = child->output < 0 ? -1 : read(child->output, data, sizeof data);
    if (got > 0)
        metric_feed(runner->metric, data, (size_t)got);
    if (got == 0) {
        close(child->output);
        child->output = -1;
    }
    return got > 0;
}

/* It is left a zombie, which keeps its group's number from being used again. */
static bool has_ended(const struct child *child)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)child->id, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid;
}

/* Returns false at the deadline, and on an interruption. */
static bool wait_for(struct runner *runner, struct child *child, uint64_t deadline)
{
    for (uint64_t now; !has_ended(child);) {
        if ((now = clock_now()) >= deadline)
            return false;
        struct pollfd sources[] = {{runner->signals, POLLIN}, {child->output, POLLIN}};
        poll(sources, COUNT_OF(sources), (int)MIN((deadline - now) / 1000000 + 1, 60000));
        read_output(runner, child);
        struct signalfd_siginfo signal;
        while (read(runner->signals, &signal, sizeof signal) > 0)
            if (signal.ssi_signo != SIGCHLD) {
                runner->interruption = (int)signal.ssi_signo;
                return false;
            }
    }
    return true;
}

/* mpirun needs the first signal, to stop its ranks. A process stuck in the GPU's driver can outlast
 * the second, and is left to it. */
static void stop(struct runner *runner, struct child *child, bool ended, int *wait_status)
{
    if (!ended) {
        kill(-child->id, SIGTERM);
        wait_for(runner, child, deadline_after(3 * SECOND));
    }
    kill(-child->id, SIGKILL);
    wait_for(runner, child, deadline_after(10 * SECOND));
    waitpid(child->id, wait_status, WNOHANG);
    for (int i = 0; i < 64 && read_output(runner, child); i++) /* more than a pipe can hold */
        continue;
    metric_feed(runner->metric, "\n", 1);
    if (child->output >= 0)
        close(child->output);
}

pumice_status runner_run(struct runner *runner, assignments settings, double limit_seconds,
                         struct child_result *result)
{
    struct region region = {0};
    struct child child;
    char *const *environment = environment_with(&region, settings);
    metric_restart(runner->metric);
    uint64_t started = clock_now();
    pumice_status status =
        region.exhausted ? OUT_OF_HOST_MEMORY() : start(runner, environment, &child);
    region_free(&region);
    TRY(status);
    bool ended = wait_for(
        runner, &child, limit_seconds > 0 ? started + (uint64_t)(limit_seconds * 1e9) : UINT64_MAX);
    *result = (struct child_result){(double)(clock_now() - started) * 1e-9, .timed_out = !ended};
    stop(runner, &child, ended, &result->wait_status);
    return runner->interruption ? FAILURE(PUMICE_TIMEOUT, "interrupted; nothing was saved")
                                : PUMICE_OK;
}
