#include "runtime/trace.h"

#include <inttypes.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/new_file.h"
#include "base/text.h"
#include "base/util.h"

enum { TRACE_VERSION = 1, MOST_TOTALS = 256 };

static const char *const kind_names[] = {
    [TRACE_KERNEL] = "kernel", [TRACE_COPY] = "copy",      [TRACE_WAIT] = "wait",
    [TRACE_GRAPH] = "graph",   [TRACE_HOST_WAIT] = "wait",
};

#define TRACE_START "{\"pumice_trace_version\":"

struct total {
    struct trace_label label; /* its bytes are the sum */
    int64_t calls;
    double ns;
};

atomic_bool trace_is_active;

static struct mutex lock;
static struct {
    struct new_file file;
    unsigned number; /* counts the traces taken */
    int process;
    double start_ns;
    int total_count;
    struct total totals[MOST_TOTALS];
} trace;

pumice_status trace_open(const char *path)
{
    static const struct file_kind kind = {"a trace", TRACE_START, ".json"};
    MUTEX_GUARD(&lock);
    if (trace.file.stream)
        return INVALID("a trace is already being written, to %s", trace.file.path);
    TRY(new_file_open(path, &kind, &trace.file));
    trace.number++;
    trace.process = (int)getpid();
    trace.start_ns = (double)clock_now();
    trace.total_count = 0;
    fprintf(trace.file.stream,
            TRACE_START
            "%d,\"traceEvents\":[\n"
            "{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"Pumice\"}}",
            TRACE_VERSION, trace.process);
    trace_is_active = true;
    return PUMICE_OK;
}

pumice_status trace_deactivate(void)
{
    return atomic_exchange(&trace_is_active, false) ? PUMICE_OK : INVALID("no trace is active");
}

static int row_of(const struct trace_track *track, bool host)
{
    return 2 * track->id + host;
}

static void name_rows(struct trace_track *track)
{
    FILE *out = trace.file.stream;
    for (int host = 0; host < 2; host++) {
        char name[sizeof track->name + 16];
        snprintf(name, sizeof name, "%s%s", track->name, host ? ": host" : "");
        fprintf(
            out,
            ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,\"args\":{\"name\":",
            trace.process, row_of(track, host));
        write_json_string(out, name);
        fputs("}}", out);
    }
    track->named_in = trace.number;
}

/* Writes nanoseconds as microseconds. printf's %f would follow the program's locale. */
static void write_time(const char *key, int64_t ns)
{
    fprintf(trace.file.stream, ",\"%s\":%" PRId64 ".%03d", key, ns / 1000, (int)(ns % 1000));
}

/* The last row of the table takes whatever the others have no room for. */
static void add_to_total(const struct trace_label *label, double ns)
{
    struct total *total = trace.totals, *end = total + trace.total_count;
    while (total < end && strcmp(total->label.name, label->name) != 0)
        total++;
    if (total == trace.totals + MOST_TOTALS) {
        total--;
    } else if (total == end) {
        bool last = ++trace.total_count == MOST_TOTALS;
        *total = (struct total){.label = last ? (struct trace_label){.name = "(others)"} : *label};
        total->label.bytes = 0;
    }
    total->label.bytes += label->bytes;
    total->calls++;
    total->ns += ns;
}

void trace_record(struct trace_track *track, const struct trace_label *label, double start_ns,
                  double end_ns)
{
    MUTEX_GUARD(&lock);
    FILE *out = trace.file.stream;
    if (!out)
        return;
    if (track->named_in != trace.number)
        name_rows(track);
    fprintf(out, ",\n{\"ph\":\"X\",\"cat\":\"%s\",\"pid\":%d,\"tid\":%d,\"name\":",
            kind_names[label->kind], trace.process, row_of(track, label->kind == TRACE_HOST_WAIT));
    write_json_string(out, label->name);
    /* Whole nanoseconds, so that a record ends exactly where the next begins. */
    int64_t start = (int64_t)MAX(start_ns - trace.start_ns, 0.0);
    int64_t end = (int64_t)(end_ns - trace.start_ns);
    write_time("ts", start);
    write_time("dur", MAX(end - start, 0));
    if (label->bytes)
        fprintf(out, ",\"args\":{\"bytes\":%" PRIu64 "}", label->bytes);
    fputc('}', out);
    add_to_total(label, end_ns - start_ns);
}

static int longest_first(const void *left, const void *right)
{
    double a = ((const struct total *)left)->ns, b = ((const struct total *)right)->ns;
    return (a < b) - (a > b);
}

static void write_summary(FILE *out)
{
    qsort(trace.totals, (size_t)trace.total_count, sizeof *trace.totals, longest_first);
    fprintf(out, "%-44s %-6s %10s %12s %10s %8s\n", "operation", "kind", "calls", "total ms",
            "mean us", "GB/s");
    for (int i = 0; i < trace.total_count; i++) {
        const struct total *total = &trace.totals[i];
        fprintf(out, "%-44s %-6s %10" PRId64 " %12.3f %10.1f", total->label.name,
                kind_names[total->label.kind], total->calls, total->ns / 1e6,
                total->ns / 1e3 / (double)total->calls);
        if (total->label.bytes && total->ns > 0)
            fprintf(out, " %8.1f", (double)total->label.bytes / total->ns);
        fputc('\n', out);
    }
}

pumice_status trace_close(FILE *summary)
{
    MUTEX_GUARD(&lock);
    fputs("\n]}\n", trace.file.stream);
    pumice_status status = new_file_commit(&trace.file);
    if (summary)
        write_summary(summary);
    return status;
}

void trace_after_fork(void)
{
    trace_is_active = false;
    if (!trace.file.stream)
        return;
    __fpurge(trace.file.stream); /* or the child would write the parent's buffer again */
    free(trace.file.temporary);
    trace.file.temporary = NULL;
    new_file_discard(&trace.file);
}
