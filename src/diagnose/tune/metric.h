/* Finding a number in a command's output, which arrives in pieces and may be of any length. */
#pragma once

#include <regex.h>

#include "base/status.h"
#include "diagnose/tune/quantity.h"

enum { LONGEST_LINE = 16 * 1024 };

struct metric {
    bool has_pattern;
    regex_t pattern;
    bool found;
    bool ambiguous;           /* the match is a unit, with a number on each side */
    struct quantity quantity; /* from the last line that matched */
    struct quantity first;    /* of the first run, in whose unit all are given */
    char line[LONGEST_LINE + 1], last_line[161];
    size_t length;
};

/* `pattern` is an extended regular expression, in which \d is a digit. The number is the first in
 * its first group or, if it has none, the one that the match labels or is the unit of. With NULL
 * only the last line is kept. */
pumice_status metric_open(struct metric *metric, const char *pattern);
void metric_close(struct metric *metric);

void metric_restart(struct metric *metric);
void metric_feed(struct metric *metric, const char *data, size_t bytes);

/* Gives what was found, in the first run's unit. It fails if the two units do not convert. */
bool metric_value(struct metric *metric, double *value);
