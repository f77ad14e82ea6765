#include "runtime/profiler.h"

#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/text.h"
#include "pumice/trace.h"
#include "runtime/timeline.h"
#include "runtime/trace.h"

static struct outcome from_environment;
static int summary_at_exit;

pumice_status pumice_trace_start(const char *path)
{
    REQUIRE(path);
    const char *marker = strstr(path, "%p");
    if (!marker)
        return trace_open(path);
    char expanded[2 * PATH_MAX] = "";
    text_append(expanded, sizeof expanded, "%.*s%d%s", (int)(marker - path), path, (int)getpid(),
                marker + 2);
    return trace_open(expanded);
}

/* The records from before a fault are worth keeping, so the file is finished either way. */
pumice_status pumice_trace_stop(FILE *summary)
{
    TRY(trace_deactivate());
    struct outcome outcome = {0};
    outcome_note(&outcome, timelines_flush());
    outcome_note(&outcome, trace_close(summary));
    return outcome_return(&outcome);
}

static void start_from_environment(void)
{
    outcome_note(&from_environment, setting_number("PUMICE_TRACE_SUMMARY", 0, 1, &summary_at_exit));
    const char *path = setting_text("PUMICE_TRACE");
    if (path && !trace_active() && from_environment.status == PUMICE_OK)
        outcome_note(&from_environment,
                     WITH_CONTEXT(pumice_trace_start(path), "%s", "PUMICE_TRACE"));
}

pumice_status profiler_from_environment(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_from_environment);
    return outcome_return(&from_environment);
}

/* There is no caller left to return an error to, and the user asked for the file. */
void profiler_at_exit(void)
{
    if (trace_active() && pumice_trace_stop(summary_at_exit ? stderr : NULL) != PUMICE_OK)
        fprintf(stderr, "pumice: the trace is incomplete: %s\n", pumice_last_error());
}
