#include "base/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"

const char *setting_text(const char *name)
{
    const char *text = secure_getenv(name);
    return text && *text ? text : NULL;
}

static const char *skip_blanks(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* Returns what follows the number and its blanks, or NULL if there is no number. */
static const char *read_digits(const char *text, int64_t *value)
{
    text = skip_blanks(text);
    if (!isdigit((unsigned char)*text))
        return NULL;
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return errno ? NULL : skip_blanks(end);
}

bool parse_count(const char *text, int64_t *value)
{
    const char *rest = read_digits(text, value);
    return rest && !*rest;
}

bool parse_bytes(const char *text, int64_t *bytes)
{
    static const char units[] = "KMGT";
    int64_t count;
    const char *rest = read_digits(text, &count);
    if (!rest)
        return false;
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (unit)
        rest += strncasecmp(rest + 1, "iB", 2) == 0 ? 2 : 1;
    if (toupper((unsigned char)*rest) == 'B')
        rest++;
    if (*skip_blanks(rest) || count > LARGEST_ARRAY >> shift)
        return false;
    *bytes = count << shift;
    return true;
}

pumice_status setting_number(const char *name, int least, int most, int *value)
{
    const char *text = setting_text(name);
    if (!text)
        return PUMICE_OK;
    int64_t number;
    if (!parse_count(text, &number) || number < least || number > most)
        return INVALID("%s is \"%s\": it must be a whole number from %d to %d", name, text, least,
                       most);
    *value = (int)number;
    return PUMICE_OK;
}
