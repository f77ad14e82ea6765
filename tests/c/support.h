/* What the C tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "pumice/pumice.h"

/* The status is checked in a function of its own, which static analysis knows not to return. */
__attribute__((noreturn)) void wrong_status(const char *call, pumice_status status,
                                            const char *file, int line);
void expect_message(const char *part, const char *file, int line);

#define GIVES(expected, call)                               \
    do {                                                    \
        pumice_status given = (call);                       \
        if (given != (expected))                            \
            wrong_status(#call, given, __FILE__, __LINE__); \
    } while (0)

#define OK(call) GIVES(PUMICE_OK, call)

/* The call must fail so, with a message that contains `part`. */
#define FAILS(expected, part, call)               \
    do {                                          \
        GIVES(expected, call);                    \
        expect_message(part, __FILE__, __LINE__); \
    } while (0)

#define SKIP_UNLESS(condition, why)              \
    do {                                         \
        if (!(condition)) {                      \
            print_message("skipped: %s\n", why); \
            skip();                              \
        }                                        \
    } while (0)

/* Opens a file, or fails the test. */
__attribute__((returns_nonnull)) FILE *must_open(const char *path, const char *mode);

/* The device under test, and a queue on it that is new for each test. */
extern pumice_device *device;
extern pumice_device_info info;
extern pumice_queue *queue;

int open_queue(void **state);
int close_queue(void **state);
#define DEVICE_TEST(function) cmocka_unit_test_setup_teardown(function, open_queue, close_queue)

/* Runs the tests on $PUMICE_DEVICE if that is set, else on every device present. */
int run_on_devices(const struct CMUnitTest *tests, size_t count);

/* Whether this is a build for fewer targets that has no kernels for the device. If so, it says so.
 */
bool is_left_out(const pumice_device *which);
enum { EXIT_SKIPPED = 77 };

bool on_gpu(void);
bool is_emulated(void);

/* Device memory that lasts as long as the queue, holding a copy of `host` or, given NULL, NaNs. */
void *on_device(const void *host, int64_t bytes);
#define ON_DEVICE(array) on_device(array, sizeof(array))

/* Waits, and copies device memory to the host. */
void fetch(void *host, const void *memory, int64_t bytes);

pumice_counters counters_of(pumice_queue *of);

/* The path of a file in the test program's folder. It lasts until the next call. */
const char *beside_program(const char *name);

/* Enqueues a kernel that takes about that long on a real GPU, and whatever a stand-in says. */
pumice_status enqueue_spin(pumice_queue *on, int milliseconds);

/* Runs `body` in a child process, and gives its exit status, or -1 if it hangs or crashes. */
int in_child(int (*body)(void));
