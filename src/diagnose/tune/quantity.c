#include "diagnose/tune/quantity.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "diagnose/region.h"

#define DIGITS "0123456789"

const char *find_number(const char *text)
{
    const char *at = text + strcspn(text, DIGITS);
    if (!*at)
        return NULL;
    at -= at > text && at[-1] == '.' && (at - 1 == text || at[-2] != '.');
    return at - (at > text && at[-1] == '-');
}

/* The length of a mark that groups thousands, which comes before exactly three digits, or 0. */
static size_t group_mark(const char *at)
{
    static const char *const marks[] = {",", "'", "_", "\u00a0", "\u2009", "\u202f", "\u2019"};
    for (int i = 0; i < COUNT_OF(marks); i++)
        if (starts_with(at, marks[i]) && strspn(at + strlen(marks[i]), DIGITS) == 3)
            return strlen(marks[i]);
    return 0;
}

/* Any other comma before a digit is the decimal mark, unless the number has had a point. */
static const char *read_number(const char *at, const char *end, double *value)
{
    char digits[64], *stop;
    const char *places[sizeof digits];
    size_t length = 0;
    for (bool pointed = false; *at && length < sizeof digits - 1; at++) {
        size_t after = at < end && !pointed ? strspn(at + 1, DIGITS) : 0;
        size_t mark = at < end && !pointed ? group_mark(at) : 0;
        if (mark) {
            at += mark - 1;
            continue;
        }
        places[length] = at;
        digits[length++] = *at == ',' && after ? '.' : *at;
        pointed |= digits[length - 1] == '.';
    }
    places[length] = at;
    digits[length] = '\0';
    *value = strtod(digits, &stop);
    return places[stop - digits];
}

/* ---- Units ---- */

/* Bytes past ASCII are letters, for the sake of the micro sign. */
static size_t word_length(const char *at)
{
    size_t length = 0;
    while (isalpha((unsigned char)at[length]) || (unsigned char)at[length] >= 0x80)
        length++;
    return length;
}

static double seconds_in(const char *word)
{
    static const struct {
        const char *words;
        double seconds;
    } units[] = {
        {"ns nsec nanoseconds", 1e-9},
        {"us usec usecs \xc2\xb5s \xce\xbcs microseconds", 1e-6},
        {"ms msec msecs milliseconds", 1e-3},
        {"s sec secs second seconds", 1},
        {"min mins minute minutes", 60},
        {"h hr hrs hour hours", 3600},
        {"d day days", 86400},
    };
    for (int i = 0; i < COUNT_OF(units); i++)
        if (is_among(word, units[i].words))
            return units[i].seconds;
    return 0;
}

/* The factor of the prefix that starts `*word`, which is moved past it; 1 if there is none. */
static double take_prefix(const char **word)
{
    static const char prefixes[] = "KMGTP";
    const char *found = **word ? strchr(prefixes, **word == 'k' ? 'K' : **word) : NULL;
    if (!found)
        return 1;
    bool binary = (*word)[1] == 'i' && (*word)[2] != 't';
    *word += 1 + binary;
    return pow(binary ? 1024 : 1000, (double)(found - prefixes + 1));
}

/* Gives the scale of a known unit, or 0. `unit` gets the word without its prefix. */
static double read_unit(const char *at, char unit[UNIT_BYTES])
{
    char word[UNIT_BYTES];
    snprintf(word, sizeof word, "%.*s", (int)word_length(at), at);
    const char *base = word;
    double scale = seconds_in(word);
    if (scale > 0) {
        base = "s";
    } else {
        scale = take_prefix(&base);
        if (!is_among(base, "B b bit bits bps Bps Hz FLOP FLOPS FLOPs flop flops Flops OPS ops op "
                            "it iter tok token tokens req fps")) {
            base = word;
            scale = 0;
        }
    }
    snprintf(unit, UNIT_BYTES, "%s", base);
    return scale;
}

/* The length of the unit of time at `*at`, which is moved past it, or 0. Among others of its kind,
 * m is a minute. */
static double take_time(const char **at)
{
    char word[UNIT_BYTES];
    *at += **at == ' ';
    snprintf(word, sizeof word, "%.*s", (int)word_length(*at), *at);
    *at += word_length(*at);
    return same_text(word, "m") ? 60 : seconds_in(word);
}

/* 1:02:03.5, 1h2m3.5s and 2 min 3 s, from the first number's end. Each part has a smaller
 * unit than the last, and is no rate. */
static const char *read_duration(const char *at, const char *end, double *seconds)
{
    double part;
    while (*at == ':' && at < end && strspn(at + 1, DIGITS) == 2) {
        at = read_number(at + 1, end, &part);
        *seconds = *seconds * 60 + part;
    }
    const char *next = at;
    for (double unit = take_time(&next), total = *seconds * unit; unit >= 60;) {
        bool apart = *next == ' ';
        if (!isdigit((unsigned char)next[apart]))
            break;
        const char *number_end = next = read_number(next + apart, end, &part);
        double smaller = take_time(&next);
        if (smaller == 0 && !apart) /* 1h30 */
            smaller = unit / 60;
        if (smaller == 0 || smaller >= unit || *next == '/')
            break;
        *seconds = total += part * (unit = smaller);
        at = number_end;
    }
    return at;
}

/* The same as take_prefix, for a multiplier that may be spelt out. */
static double take_multiplier(const char **word)
{
    static const char *const names[] = {"thousand", "million", "billion", "trillion"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (starts_with(*word, names[i])) {
            *word += strlen(names[i]);
            return pow(1000, i + 1);
        }
    return take_prefix(word);
}

const char *quantity_read(const char *at, const char *end, struct quantity *quantity)
{
    *quantity = (struct quantity){.scale = 1};
    const char *first = read_number(at, end, &quantity->number);
    at = read_duration(first, end, &quantity->number);
    if (at > first) {
        strcpy(quantity->unit, "s");
        return at;
    }
    const char *word = at + strspn(at, " "), *rest = word;
    double multiplier = take_multiplier(&rest);
    if (rest > word && !word_length(rest) && *rest != '=' && *rest != ':') {
        quantity->number *= multiplier;
        at = rest;
        word = at + strspn(at, " ");
    }

    /* A word that stands apart is the next label, unless it is a known unit or a rate. */
    const char *slash = word + word_length(word);
    double scale = read_unit(word, quantity->unit), per = 0;
    if (*slash == '/')
        per = read_unit(slash + 1, quantity->per);
    const char *after = *quantity->per ? slash + 1 + word_length(slash + 1) : slash;
    if (word > at && ((scale == 0 && per == 0) || *after == ':' || *after == '='))
        *quantity->unit = *quantity->per = '\0';
    else
        quantity->scale = (scale > 0 ? scale : 1) / (per > 0 ? per : 1);
    return at;
}

bool is_unit(const char *text, const char *end)
{
    char unit[UNIT_BYTES];
    size_t length = (size_t)(end - text);
    return memchr(text, '/', length) || memmem(text, length, " per ", strlen(" per ")) ||
           (word_length(text) == length && read_unit(text, unit) > 0);
}

bool quantity_convert(const struct quantity *quantity, const struct quantity *model, double *value)
{
    *value = quantity->number * (quantity->scale / model->scale);
    if (strcmp(quantity->unit, model->unit) == 0 && strcmp(quantity->per, model->per) == 0)
        return true;

    /* A progress bar turns it/s into s/it when it falls below 1. */
    *value = 1 / (quantity->number * quantity->scale * model->scale);
    return *model->per && strcmp(quantity->unit, model->per) == 0 &&
           strcmp(quantity->per, model->unit) == 0;
}
