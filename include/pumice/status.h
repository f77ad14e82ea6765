/* Statuses, error messages and the version. */
#ifndef PUMICE_STATUS_H
#define PUMICE_STATUS_H

#include <stddef.h>
#include <stdint.h>

/* The version of these headers. */
#define PUMICE_VERSION "0.1.0"

#ifdef __cplusplus
#define PUMICE_API extern "C" __attribute__((visibility("default")))
#else
#define PUMICE_API __attribute__((visibility("default")))
#endif

typedef enum pumice_status {
    PUMICE_OK = 0,
    PUMICE_INVALID_ARGUMENT = 1, /* an argument or a setting is wrong; nothing was done */
    PUMICE_BAD_DATA = 2,         /* a kernel met a bad index or offset: see pumice_bad_data */
    PUMICE_NO_MEMORY = 3,        /* the device or the host is out of memory */
    PUMICE_NO_DEVICE = 4,        /* the device or its driver is absent, or cannot be used */
    PUMICE_UNSUPPORTED = 5,      /* the call is valid, but this device or build cannot do it */
    PUMICE_TIMEOUT = 6,          /* the work is still running, and still uses its buffers */
    PUMICE_FILE_ERROR = 7,       /* a file is missing, damaged, or cannot be written */
    PUMICE_DRIVER_ERROR = 8,     /* the vendor's library refused a call */
    PUMICE_DEVICE_FAULT = 9,     /* a kernel crashed; the only error that is permanent */
} pumice_status;

/* The cause of the calling thread's latest failure. Never NULL. Read it at once, since the thread's
 * next call into Pumice may overwrite it. */
PUMICE_API const char *pumice_last_error(void);

/* Sets that text, so that a hook, or a library built on Pumice, can give the cause of its own
 * failure. It is copied, and cut at 2,047 bytes. */
PUMICE_API void pumice_set_last_error(const char *text);

/* The version of the library in use, which may be newer than PUMICE_VERSION. */
PUMICE_API const char *pumice_version(void);

/* The details of a PUMICE_BAD_DATA status. */
typedef struct pumice_bad_data {
    size_t size;
    /* PUMICE_BAD_COUNT means that a sparse gradient would have `value` entries, and has room for
     * only `limit`. */
    enum { PUMICE_BAD_OFFSET = 1, PUMICE_BAD_INDEX = 2, PUMICE_BAD_COUNT = 3 } kind;
    int32_t table;    /* the table being read; -1 if the offset is one of a GEMM's `ends` */
    int64_t position; /* the entry's place in the array of offsets or of indices */
    int64_t value;    /* what the entry holds */
    int64_t limit;    /* the number of indices for an offset, of rows for an index */
} pumice_bad_data;

/* Describes the latest PUMICE_BAD_DATA that the calling thread was given. Fails with
 * PUMICE_INVALID_ARGUMENT if there has been none. */
PUMICE_API pumice_status pumice_last_bad_data(pumice_bad_data *details);

#endif
