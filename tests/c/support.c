#include "tests/c/support.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "kernels/spin/args.h"
#include "runtime/builtin.h"

pumice_device *device;
pumice_device_info info = {.size = sizeof info};
pumice_queue *queue;

void wrong_status(const char *call, pumice_status status, const char *file, int line)
{
    print_error("%s gave %d; the last message is: %s\n", call, status, pumice_last_error());
    _fail(file, line);
    abort();
}

void expect_message(const char *part, const char *file, int line)
{
    if (!strstr(pumice_last_error(), part)) {
        print_error("the message lacks \"%s\": %s\n", part, pumice_last_error());
        _fail(file, line);
    }
}

FILE *must_open(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);
    if (!file)
        wrong_status(path, PUMICE_FILE_ERROR, __FILE__, __LINE__);
    return file;
}

int open_queue(void **state)
{
    return pumice_queue_create(device, NULL, &queue) != PUMICE_OK;
}

int close_queue(void **state)
{
    pumice_status status = pumice_queue_destroy(queue);
    if (status != PUMICE_OK)
        print_error("destroying the queue: %s\n", pumice_last_error());
    return status != PUMICE_OK;
}

bool is_left_out(const pumice_device *which)
{
    if (ALL_TARGETS || pumice_device_supported(which) == PUMICE_OK)
        return false;
    print_message("skipped: %s\n", pumice_last_error());
    return true;
}

static int run_on(const char *name, const struct CMUnitTest *tests, size_t count)
{
    pumice_status opened = pumice_device_open(name, &device);
    if (opened == PUMICE_OK && is_left_out(device))
        return 0;
    if (opened != PUMICE_OK || pumice_device_describe(device, &info) != PUMICE_OK ||
        pumice_device_supported(device) != PUMICE_OK) {
        print_error("%s\n", pumice_last_error());
        return 1;
    }
    print_message("\nOn %s, %s (%s):\n", info.name, info.product, info.target);
    return _cmocka_run_group_tests(name, tests, count, NULL, NULL) != 0;
}

int run_on_devices(const struct CMUnitTest *tests, size_t count)
{
    const char *chosen = getenv("PUMICE_DEVICE");
    if (chosen)
        return run_on(chosen, tests, count);
    int failed = run_on("cpu", tests, count) | run_on("cpu:wave32", tests, count) |
                 run_on("cpu:wave64", tests, count);
    for (pumice_backend backend = PUMICE_CUDA; backend <= PUMICE_HIP; backend++) {
        int gpus = 0;
        if (pumice_device_count(backend, &gpus) != PUMICE_OK)
            print_message("Not run on %s: %s\n", backend == PUMICE_CUDA ? "NVIDIA" : "AMD",
                          pumice_last_error());
        for (int i = 0; i < gpus; i++) {
            char name[32];
            snprintf(name, sizeof name, "%s:%d", backend == PUMICE_CUDA ? "cuda" : "hip", i);
            failed |= run_on(name, tests, count);
        }
    }
    return failed;
}

bool on_gpu(void)
{
    return info.backend != PUMICE_CPU;
}

bool is_emulated(void)
{
    return device->chip->emulated || strstr(info.product, "Emulated");
}

void *on_device(const void *host, int64_t bytes)
{
    void *memory;
    OK(pumice_queue_alloc(queue, (uint64_t)bytes, &memory));
    OK(host ? pumice_copy(queue, memory, host, (uint64_t)bytes)
            : pumice_fill(queue, memory, (uint64_t)bytes, "\xff", 1));
    return memory;
}

void fetch(void *host, const void *memory, int64_t bytes)
{
    OK(pumice_copy(queue, host, memory, (uint64_t)bytes));
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
}

pumice_counters counters_of(pumice_queue *of)
{
    pumice_counters counters = {.size = sizeof counters};
    OK(pumice_read_counters(of, &counters));
    return counters;
}

const char *beside_program(const char *name)
{
    static char path[PATH_MAX];
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        abort();
    path[0] = '\0';
    text_append(path, sizeof path, "%s/%s", dirname(program), name);
    return path;
}

pumice_status enqueue_spin(pumice_queue *on, int milliseconds)
{
    const pumice_kernel *kernel;
    spin_args args = {.steps = (int64_t)milliseconds * 100000};
    TRY(builtin_kernel(pumice_queue_device(on), VARIANT(FAMILY_SPIN), "spin", &kernel));
    return pumice_launch(on, kernel, 1, &args, sizeof args);
}

int in_child(int (*body)(void))
{
    SKIP_UNLESS(!UNDER_QEMU, "qemu-user 7 crashes when the child of a fork starts a thread");
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(body());
    }
    int status = -1;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}
