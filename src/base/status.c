#include "base/status.h"

#include <inttypes.h>
#include <string.h>

#include "pumice/detail/status_impl.h"

static _Thread_local char message[MESSAGE_BYTES];
static _Thread_local pumice_bad_data bad_data;

const char *pumice_last_error(void)
{
    return message;
}

/* `text` may be the message itself, or a part of it. */
void pumice_set_last_error(const char *text)
{
    size_t length = text ? strnlen(text, sizeof message - 1) : 0;
    memmove(message, text ? text : "", length);
    message[length] = '\0';
}

const char *pumice_version(void)
{
    return PUMICE_VERSION;
}

pumice_status bad_data_failure(const pumice_bad_data *details, const char *table)
{
    bad_data = *details;
    if (details->kind == PUMICE_BAD_INDEX)
        return FAILURE(PUMICE_BAD_DATA,
                       "indices[%" PRId64 "] is %" PRId64 ", but %s has %" PRId64 " rows",
                       details->position, details->value, table, details->limit);
    if (details->kind == PUMICE_BAD_COUNT)
        return FAILURE(PUMICE_BAD_DATA,
                       "the sparse gradient's count would be %" PRId64
                       ", but its capacity is %" PRId64,
                       details->value, details->limit);
    bool outside = details->value < 0 || details->value > details->limit;
    if (details->table < 0)
        return FAILURE(PUMICE_BAD_DATA,
                       "ends[%" PRId64 "] is %" PRId64 ", %s; they divide a size of %" PRId64,
                       details->position, details->value,
                       outside ? "outside the matrix" : "below the end before it", details->limit);
    if (details->position == 0 && !outside)
        return FAILURE(PUMICE_BAD_DATA, "offsets[0] is %" PRId64 ", and must be 0", details->value);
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
