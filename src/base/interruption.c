#include "base/interruption.h"

#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

/* The command writes a trace, and one other file at a time. */
enum { MOST_LISTED = 2 };

static bool is_catching;
static atomic_int holds, waiting_signal;

/* The handler may run on any thread at any moment, so the paths are never freed. */
static struct {
    atomic_bool is_taken, is_listed;
    char path[PATH_MAX];
} files[MOST_LISTED];

void interruption_remove_files(void)
{
    for (int i = 0; i < MOST_LISTED; i++)
        if (files[i].is_listed)
            unlink(files[i].path);
}

static void die_of(int number)
{
    interruption_remove_files();
    signal(number, SIG_DFL);
    raise(number);
}

static void on_signal(int number)
{
    waiting_signal = number;
    if (!holds)
        die_of(number);
}

void interruption_catch(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    const struct sigaction ours = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    is_catching = true;
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction old;
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN) /* as by nohup */
            sigaction(numbers[i], &ours, NULL);
    }
}

void interruption_list_file(const char *path)
{
    for (int i = 0; is_catching && i < MOST_LISTED; i++)
        if (!atomic_exchange(&files[i].is_taken, true)) {
            snprintf(files[i].path, sizeof files[i].path, "%s", path);
            files[i].is_listed = true;
            return;
        }
}

void interruption_unlist_file(const char *path)
{
    for (int i = 0; i < MOST_LISTED; i++)
        if (files[i].is_listed && strcmp(files[i].path, path) == 0) {
            files[i].is_listed = false;
            files[i].is_taken = false;
        }
}

void interruption_hold(void)
{
    holds++;
}

bool interruption_is_waiting(void)
{
    return waiting_signal != 0;
}

void interruption_release(void)
{
    if (--holds == 0 && waiting_signal)
        die_of(waiting_signal);
}
