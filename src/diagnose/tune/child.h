/* Running a command once, in a process group of its own, so that all of it can be stopped. */
#pragma once

#include <signal.h>

#include "diagnose/settings/profile.h"
#include "diagnose/tune/metric.h"

struct runner {
    char *const *command;
    struct metric *metric; /* is fed standard output and standard error */
    int signals;           /* a signalfd */
    sigset_t old_mask;
    int interruption; /* the signal that asked this process to stop, or 0 */
};

struct child_result {
    double seconds;
    int wait_status;
    bool timed_out;
};

/* Until it is closed, signals to stop this process are held, so that no child is left behind. */
pumice_status runner_open(struct runner *runner, char *const *command, struct metric *metric);
void runner_close(struct runner *runner);

/* Runs the command with this process's environment and `settings`. A limit of 0 is none. It fails
 * if the command cannot be started, and on an interruption. */
pumice_status runner_run(struct runner *runner, assignments settings, double limit_seconds,
                         struct child_result *result);
