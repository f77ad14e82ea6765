#include "diagnose/tune/quantity.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define DIGITS "0123456789"

const char *find_number(const char *text)
{
    const char *at = text + strcspn(text, DIGITS);
    if (!*at)
        return NULL;
    at -= at > text && at[-1] == '.' && (at - 1 == text || at[-2] != '.');
    return at - (at > text && at[-1] == '-');
}

/* A comma, apostrophe or underscore before exactly three digits groups thousands. Before any other
 * number of them a comma is the decimal mark, unless the number has had a point. */
static const char *read_number(const char *at, const char *end, double *value)
{
    char digits[64], *stop;
    const char *places[sizeof digits];
    size_t length = 0;
    for (bool pointed = false; *at && length < sizeof digits - 1; at++) {
        size_t after = at < end && !pointed ? strspn(at + 1, DIGITS) : 0;
        if (strchr(",'_", *at) && after == 3)
            continue;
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

static bool is_among(const char *word, const char *list)
{
    char padded[UNIT_BYTES + 2];
    snprintf(padded, sizeof padded, " %s ", word);
    return strstr(list, padded);
}

static double seconds_in(const char *word)
{
    static const struct {
        const char *words;
        double seconds;
    } units[] = {
        {" ns nsec nanoseconds ", 1e-9},
        {" us usec usecs \xc2\xb5s \xce\xbcs microseconds ", 1e-6},
        {" ms msec msecs milliseconds ", 1e-3},
        {" s sec secs second seconds ", 1},
        {" min mins minute minutes ", 60},
        {" h hr hour hours ", 3600},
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
        if (!is_among(base, " B b bit bits bps Bps Hz FLOP FLOPS FLOPs flop flops Flops OPS ops op "
                            "it iter tok token tokens req fps ")) {
            base = word;
            scale = 0;
        }
    }
    snprintf(unit, UNIT_BYTES, "%s", base);
    return scale;
}

/* 1:02:03.5 and 1h2m3.5s, from the first number's end. */
static const char *read_duration(const char *at, const char *end, double *seconds)
{
    for (;;) {
        bool clock = *at == ':' && at < end && strspn(at + 1, DIGITS) == 2;
        if (!clock && !(*at && strchr("hm", *at) && isdigit((unsigned char)at[1])))
            return at;
        double part;
        at = read_number(at + 1, end, &part);
        *seconds = *seconds * 60 + part;
    }
}

const char *quantity_read(const char *at, const char *end, struct quantity *quantity)
{
    *quantity = (struct quantity){.scale = 1};
    const char *first = read_number(at, end, &quantity->number);
    at = read_duration(first, end, &quantity->number);
    if (at > first) {
        quantity->number *= *at == 'm' ? 60 : 1; /* 1h30m */
        strcpy(quantity->unit, "s");
        return at;
    }
    const char *word = at + strspn(at, " "), *rest = word;
    double multiplier = take_prefix(&rest);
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
