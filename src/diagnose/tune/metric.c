#include "diagnose/tune/metric.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* People bring \d from Python and Perl. */
static void translate(const char *pattern, char *out)
{
    for (bool in_brackets = false; *pattern; pattern++) {
        if (pattern[0] == '\\' && pattern[1] == 'd') {
            out = stpcpy(out, in_brackets ? "0-9" : "[0-9]");
            pattern++;
            continue;
        }
        if (*pattern == '\\' && pattern[1] && !in_brackets)
            *out++ = *pattern++;
        else if (*pattern == '[' || *pattern == ']')
            in_brackets = *pattern == '[';
        *out++ = *pattern;
    }
    *out = '\0';
}

pumice_status metric_open(struct metric *metric, const char *pattern)
{
    *metric = (struct metric){0};
    if (!pattern)
        return PUMICE_OK;
    char *translated = malloc(3 * strlen(pattern) + 1), why[128];
    if (!translated)
        return OUT_OF_HOST_MEMORY();
    translate(pattern, translated);
    int error = regcomp(&metric->pattern, translated, REG_EXTENDED);
    free(translated);
    metric->has_pattern = !error;
    if (error)
        regerror(error, &metric->pattern, why, sizeof why);
    return error ? INVALID("\"%s\" is no regular expression: %s", pattern, why) : PUMICE_OK;
}

void metric_close(struct metric *metric)
{
    if (metric->has_pattern)
        regfree(&metric->pattern);
}

void metric_restart(struct metric *metric)
{
    metric->found = false;
    metric->length = 0;
    *metric->last_line = '\0';
}

/* A colour's code has digits in it. */
static void strip_colours(char *line)
{
    char *out = line;
    for (const char *at = line; *at; at++) {
        if (at[0] == '\033' && at[1] == '[') {
            at += 2 + strspn(at + 2, "0123456789;?");
            at -= !*at;
        } else {
            *out++ = iscntrl((unsigned char)*at) && *at != '\t' ? ' ' : *at;
        }
    }
    *out = '\0';
}

/* A comma before exactly three digits groups thousands. Before any other number of them it is the
 * decimal mark, unless the number has had a point. */
static bool read_number(const char *text, double *value)
{
    const char *at = text + strcspn(text, "0123456789");
    if (!*at)
        return false;
    at -= at > text && at[-1] == '.' && (at - 1 == text || at[-2] != '.');
    at -= at > text && at[-1] == '-';
    char digits[64];
    size_t length = 0;
    for (bool pointed = false; *at && length < sizeof digits - 1; at++) {
        size_t after = strspn(at + 1, "0123456789");
        if (*at == ',' && after == 3 && !pointed)
            continue;
        digits[length++] = *at == ',' && after && !pointed ? '.' : *at;
        pointed |= digits[length - 1] == '.';
    }
    digits[length] = '\0';
    *value = strtod(digits, NULL);
    return true;
}

static void end_line(struct metric *metric)
{
    char *line = metric->line;
    line[metric->length] = '\0';
    metric->length = 0;
    strip_colours(line);
    if (line[strspn(line, " \t")])
        snprintf(metric->last_line, sizeof metric->last_line, "%.160s", line);
    regmatch_t match[2];
    if (!metric->has_pattern || regexec(&metric->pattern, line, 2, match, 0) != 0)
        return;
    bool grouped = match[1].rm_so >= 0;
    if (grouped)
        line[match[1].rm_eo] = '\0';
    metric->found |=
        read_number(line + (grouped ? match[1].rm_so : match[0].rm_eo), &metric->value);
}

void metric_feed(struct metric *metric, const char *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++) {
        if (data[i] == '\n' || data[i] == '\r')
            end_line(metric);
        else if (metric->length < LONGEST_LINE)
            metric->line[metric->length++] = data[i] ? data[i] : ' ';
    }
}
