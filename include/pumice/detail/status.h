/* Failing with a message, and reading the structs of the public interface.
 *
 * It is no part of that interface. It lies here because the layers and libpumice_mpi need it too,
 * and may include nothing from src/base/. Each library compiles status_impl.h in one of its files.
 */
#pragma once

#include <pumice/status.h>
#include <stdbool.h>

enum { MESSAGE_BYTES = 2048 };

/* Sets the calling thread's message. The arguments may include pumice_last_error(). */
__attribute__((format(printf, 1, 2), cold)) void set_message(const char *format, ...);

/* Sets the message and gives the status, for `return FAILURE(...)`. */
#define FAILURE(status, ...) (set_message(__VA_ARGS__), (pumice_status)(status))
#define INVALID(...) FAILURE(PUMICE_INVALID_ARGUMENT, __VA_ARGS__)
#define OUT_OF_HOST_MEMORY() FAILURE(PUMICE_NO_MEMORY, "%s: out of host memory", __func__)

/* Returns from the caller if `call` fails. */
#define TRY(call)                     \
    do {                              \
        pumice_status tried = (call); \
        if (tried != PUMICE_OK)       \
            return tried;             \
    } while (0)

/* Gives the status of `call`. If that is a failure, the formatted text and a colon go in front of
 * its message. */
#define WITH_CONTEXT(call, format, ...)                                                       \
    __extension__({                                                                           \
        pumice_status inner = (call);                                                         \
        inner == PUMICE_OK ? inner                                                            \
                           : FAILURE(inner, format ": %s", __VA_ARGS__, pumice_last_error()); \
    })

/* Returns from the caller if a required argument is NULL. */
#define REQUIRE(pointer)                                            \
    do {                                                            \
        if (!(pointer))                                             \
            return INVALID("%s: `%s` is NULL", __func__, #pointer); \
    } while (0)

/* Keeps a failure's message safe while the clean-up after it runs calls that may fail too. */
struct outcome {
    pumice_status status;
    char message[MESSAGE_BYTES];
};

/* Notes `status` and the thread's message, unless an earlier failure is noted already. Returns
 * whether there has been no failure so far. */
bool outcome_note(struct outcome *outcome, pumice_status status);

/* Gives the first failure noted, with its message back in place. */
pumice_status outcome_return(const struct outcome *outcome);

/* Copies a caller's struct, which starts with its size, into this version's. Members that the
 * caller's lacks become zero; members that this version lacks must be zero. */
pumice_status struct_import(void *ours, size_t our_size, const void *theirs, const char *type);

/* Copies as much of `ours` as the caller's struct has room for. */
pumice_status struct_export(void *theirs, const void *ours, size_t our_size, const char *type);
