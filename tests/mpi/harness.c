#include "tests/mpi/harness.h"

#include <dlfcn.h>
#include <stdio.h>

int rank, ranks;
pumice_device *device;
pumice_queue *queue;
struct standin *standin;

/* MPI leaks as it starts and ends. So under AddressSanitizer, leaks are looked for in between. */
// NOLINTBEGIN(bugprone-reserved-identifier)
__attribute__((weak)) void __lsan_disable(void);
__attribute__((weak)) void __lsan_enable(void);
__attribute__((weak)) void __lsan_do_leak_check(void);

const char *__lsan_default_suppressions(void)
{
    return "leak:libpmix"; /* which leaks on a thread of its own */
}
// NOLINTEND(bugprone-reserved-identifier)

static void call_if_present(void (*function)(void))
{
    if (function)
        function();
}

void give_up(const char *check, const char *file, int line)
{
    fprintf(stderr, "%s:%d: rank %d: %s\nThe last message is: %s\n", file, line, rank, check,
            pumice_last_error());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort();
}

pumice_mpi_comm *comm_with(pumice_mpi_options options)
{
    pumice_mpi_comm *comm;
    options.size = sizeof options;
    OK(pumice_mpi_comm_create(MPI_COMM_WORLD, device, &options, &comm));
    return comm;
}

pumice_mpi_info info_of(const pumice_mpi_comm *comm)
{
    pumice_mpi_info info = {.size = sizeof info};
    OK(pumice_mpi_comm_describe(comm, &info));
    return info;
}

void *standin_function(const char *name)
{
    const char *path = getenv("STANDIN_LIBRARY");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL; // NOLINT(*.GenericTaint)
    return library ? dlsym(library, name) : NULL;
}

/* Its copies are delayed, so that data which was not waited for is wrong. */
static void find_standin(void)
{
    struct standin *(*state)(void) = standin_function("standin_state");
    if (state) {
        standin = state();
        standin->copy_ns = 20000;
    }
}

int run_tests(int argc, char **argv, const struct test *tests, int count)
{
    FAILS(PUMICE_INVALID_ARGUMENT, "MPI_Init", pumice_mpi_device_open(MPI_COMM_WORLD, &device));
    call_if_present(__lsan_disable);
    MPI_Init(&argc, &argv);
    call_if_present(__lsan_enable);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    find_standin();
    OK(pumice_mpi_device_open(MPI_COMM_WORLD, &device));

    for (int i = 1; i < argc; i++) {
        const struct test *test = tests;
        while (test < tests + count && strcmp(test->name, argv[i]) != 0)
            test++;
        CHECK(test < tests + count);
        OK(pumice_queue_create(device, NULL, &queue));
        test->run();
        OK(pumice_queue_destroy(queue));
        CHECK(!standin || (standin->misuses == 0 && standin->streams == 0));
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0)
            printf("passed: %s\n", test->name);
    }
    call_if_present(__lsan_do_leak_check);
    return MPI_Finalize();
}
