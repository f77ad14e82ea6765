/* Numbers with units, as programs print them: 1,234.5, 1.2k, 950 ms, 0m1.5s, 3 GiB/s, 2.1s/it. */
#pragma once

#include <stdbool.h>

enum { UNIT_BYTES = 24 };

struct quantity {
    double number;                          /* with a multiplier such as k applied */
    double scale;                           /* of its unit: 0.001 for ms, whose `unit` is "s" */
    char unit[UNIT_BYTES], per[UNIT_BYTES]; /* empty if there is none */
};

/* Where the first number in the text starts, with its sign, or NULL. */
const char *find_number(const char *text);

/* Reads the number that starts at `at`, and its unit. A comma from `end` on is no part of it.
 * Returns where the number ends, with its multiplier. */
const char *quantity_read(const char *at, const char *end, struct quantity *quantity);

/* Whether the text is a unit, such as "ms" or "tokens/s", rather than a label. */
bool is_unit(const char *text, const char *end);

/* Gives `quantity` in the unit of `model`. It fails if they measure different things. */
bool quantity_convert(const struct quantity *quantity, const struct quantity *model, double *value);
