#include "diagnose/tune/metric.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "diagnose/typed_text.h"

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

/* The number that ends at `end`, but for blanks and a multiplier, or NULL. */
static const char *number_before(const char *line, const char *end)
{
    struct quantity quantity;
    for (const char *at = line, *number; (number = find_number(at)) && number < end;) {
        at = MAX(quantity_read(number, end, &quantity), number + 1);
        if (at + strspn(at, " \t") >= end)
            return number;
    }
    return NULL;
}

/* A unit follows its number, as in "10 tokens/s", and a label leads it, as in "loss 0.5" and
 * "tokens/s: 10". */
static const char *number_beside(struct metric *metric, const char *start, const char *end)
{
    const char *before = number_before(metric->line, start), *after = find_number(end);
    const char *next = end + strspn(end, " \t");
    if (!before || !after)
        return before ? before : after;
    if (!is_unit(start + strspn(start, " "), end) || strchr(":=", end[-1]) || strchr(":=", *next))
        return after;
    metric->ambiguous = after == next;
    return before;
}

/* A group such as ([0-9.]+) takes only a part of 1,234.5. Widens it to the whole number, unless the
 * pattern itself matched the comma, or the commas cannot be those of thousands. */
static void take_whole_number(const char *line, regmatch_t match, const char **start,
                              const char **end)
{
    static const char digits[] = "0123456789";
    const char *first = *start;
    while (first > line && strchr("0123456789,", first[-1]))
        first--;
    first += strspn(first, ",");
    size_t leading = strspn(first, digits);
    const char *last = first + leading;
    for (; *last == ',' && strspn(last + 1, digits) == 3; last += 4)
        if ((last < *start || last >= *end) && last >= line + match.rm_so &&
            last < line + match.rm_eo)
            return;
    bool among_numbers =
        (first > line && first[-1] == '.') || (*last == ',' && strspn(last + 1, digits));
    if (leading <= 3 && last > *start && last > first + leading && !among_numbers) {
        *start = MIN(*start, first);
        *end = MAX(*end, last);
    }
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
    const char *start = line + match[grouped].rm_so, *end = line + match[grouped].rm_eo;
    const char *number = find_number(start);
    metric->ambiguous = false;
    if (grouped && (!number || number >= end))
        return;
    if (grouped)
        take_whole_number(line, match[0], &number, &end);
    if (!grouped && !(number = number_beside(metric, start, end)))
        return;
    quantity_read(number, grouped ? end : line + strlen(line), &metric->quantity);
    metric->found = true;
}

bool metric_value(struct metric *metric, double *value)
{
    if (metric->first.scale == 0)
        metric->first = metric->quantity;
    return quantity_convert(&metric->quantity, &metric->first, value);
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
