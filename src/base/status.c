#include "base/status.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

/* No struct of ours will grow this far, so a larger size is a struct that was not initialised. */
enum { LARGEST_STRUCT = 4096 };

static _Thread_local char message[MESSAGE_BYTES];
static _Thread_local pumice_bad_data bad_data;

const char *pumice_last_error(void)
{
    return message;
}

void pumice_set_last_error(const char *text)
{
    set_message("%s", text ? text : "");
}

const char *pumice_version(void)
{
    return PUMICE_VERSION;
}

void set_message(const char *format, ...)
{
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
}

void outcome_note(struct outcome *outcome, pumice_status status)
{
    if (status == PUMICE_OK || outcome->status != PUMICE_OK)
        return;
    outcome->status = status;
    memcpy(outcome->message, message, sizeof message);
}

pumice_status outcome_return(const struct outcome *outcome)
{
    if (outcome->status != PUMICE_OK)
        memcpy(message, outcome->message, sizeof message);
    return outcome->status;
}

pumice_status bad_data_failure(const pumice_bad_data *details)
{
    bad_data = *details;
    if (details->kind == PUMICE_BAD_INDEX)
        return FAILURE(PUMICE_BAD_DATA,
                       "indices[%" PRId64 "] is %" PRId64 ", but table %d has %" PRId64 " rows",
                       details->position, details->value, details->table, details->limit);
    if (details->kind == PUMICE_BAD_COUNT)
        return FAILURE(PUMICE_BAD_DATA,
                       "the sparse gradient's count would be %" PRId64
                       ", but its capacity is %" PRId64,
                       details->value, details->limit);
    bool outside = details->value < 0 || details->value > details->limit;
    return FAILURE(PUMICE_BAD_DATA,
                   "offsets[%" PRId64 "] is %" PRId64 ", %s; there are %" PRId64 " indices",
                   details->position, details->value,
                   outside ? "outside the indices" : "below the offset before it", details->limit);
}

pumice_status pumice_last_bad_data(pumice_bad_data *details)
{
    if (!bad_data.kind)
        return INVALID("no call on this thread has returned PUMICE_BAD_DATA");
    return struct_export(details, &bad_data, sizeof bad_data, "pumice_bad_data");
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
    size_t common = MIN(size, our_size);
    memcpy(ours, theirs, common);
    memset((char *)ours + common, 0, our_size - common);
    return PUMICE_OK;
}

pumice_status struct_export(void *theirs, const void *ours, size_t our_size, const char *type)
{
    size_t size;
    TRY(struct_size(theirs, type, &size));
    memset(theirs, 0, size);
    memcpy(theirs, ours, MIN(size, our_size));
    memcpy(theirs, &size, sizeof size);
    return PUMICE_OK;
}
