#include "cli/progress.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "cli/terminal.h"

enum { SECONDS_BETWEEN_LOG_LINES = 10 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static pthread_t ticker;
static const char *step; /* NULL unless the ticker runs */

/* A terminal gets one line, rewritten each second. A log gets a line now and then. */
static void *tick(void *unused)
{
    bool terminal = isatty(STDERR_FILENO), shown = false;
    struct timespec next;
    clock_gettime(CLOCK_REALTIME, &next);
    pthread_mutex_lock(&lock);
    for (int seconds = 1; step; seconds++) {
        next.tv_sec++;
        while (step && pthread_cond_timedwait(&ended, &lock, &next) == 0)
            continue;
        char line[256];
        snprintf(line, sizeof line, "%s (%d s)", step ? step : "", seconds);
        if (step && terminal)
            terminal_rewrite_line(line);
        else if (step && seconds % SECONDS_BETWEEN_LOG_LINES == 0)
            fprintf(stderr, "%s\n", line);
        shown |= step && terminal;
    }
    pthread_mutex_unlock(&lock);
    if (shown)
        terminal_rewrite_line("");
    return unused;
}

void progress_step(const char *doing)
{
    pthread_mutex_lock(&lock);
    if (step || pthread_create(&ticker, NULL, tick, NULL) == 0)
        step = doing;
    pthread_mutex_unlock(&lock);
}

void progress_end(void)
{
    pthread_mutex_lock(&lock);
    bool running = step;
    step = NULL;
    pthread_cond_signal(&ended);
    pthread_mutex_unlock(&lock);
    if (running)
        pthread_join(ticker, NULL);
}
