/* The functions of status.h, written on the public interface. */
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "status.h"

/* No struct of ours will grow this far, so a larger size is a struct that was not initialised. */
enum { LARGEST_STRUCT = 4096 };

void set_message(const char *format, ...)
{
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    pumice_set_last_error(text);
}

bool outcome_note(struct outcome *outcome, pumice_status status)
{
    if (status != PUMICE_OK && outcome->status == PUMICE_OK) {
        outcome->status = status;
        snprintf(outcome->message, sizeof outcome->message, "%s", pumice_last_error());
    }
    return outcome->status == PUMICE_OK;
}

pumice_status outcome_return(const struct outcome *outcome)
{
    if (outcome->status != PUMICE_OK)
        pumice_set_last_error(outcome->message);
    return outcome->status;
}

static pumice_status struct_size(const void *theirs, const char *type, size_t *size)
{
    if (!theirs)
        return INVALID("the %s is NULL", type);
    memcpy(size, theirs, sizeof *size);
    if (*size < sizeof *size || *size > LARGEST_STRUCT)
        return INVALID("%s.size is %zu: set it to sizeof(%s)", type, *size, type);
    return PUMICE_OK;
}

pumice_status struct_import(void *ours, size_t our_size, const void *theirs, const char *type)
{
    size_t size;
    TRY(struct_size(theirs, type, &size));
    for (size_t at = our_size; at < size; at++)
        if (((const char *)theirs)[at])
            return FAILURE(PUMICE_UNSUPPORTED,
                           "%s sets a member, at byte %zu, that is newer than Pumice %s", type, at,
                           PUMICE_VERSION);
    size_t common = size < our_size ? size : our_size;
    memcpy(ours, theirs, common);
    memset((char *)ours + common, 0, our_size - common);
    return PUMICE_OK;
}

pumice_status struct_export(void *theirs, const void *ours, size_t our_size, const char *type)
{
    size_t size;
    TRY(struct_size(theirs, type, &size));
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof size);
    return PUMICE_OK;
}
