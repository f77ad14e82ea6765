/* Placement, awareness and options, on the stand-in's AMD GPUs. The program poses as other MPIs by
 * defining their queries itself. */
#include <dlfcn.h>
#include <stdio.h>

#include "tests/mpi/harness.h"

static const char *library;
static int answer;

int MPI_Get_library_version(char *version, int *length)
{
    if (!library)
        return PMPI_Get_library_version(version, length);
    *length = snprintf(version, MPI_MAX_LIBRARY_VERSION_STRING, "%s", library);
    return MPI_SUCCESS;
}

int MPIX_Query_rocm_support(void)
{
    return answer;
}

static const char *name_of(const pumice_device *of)
{
    pumice_device_info info = {.size = sizeof info};
    OK(pumice_device_describe(of, &info));
    return info.name;
}

/* GPU 0 is integrated, 1 and 3 are discrete, and 2 has no kernels. */
static void placement(void)
{
    int (*current)(void) = standin_function("standin_current_device");
    CHECK(strcmp(name_of(device), rank % 2 ? "hip:3" : "hip:1") == 0);
    CHECK(current() == (rank % 2 ? 3 : 1));

    pumice_device *other;
    OK(pumice_mpi_device_open(MPI_COMM_SELF, &other));
    CHECK(strcmp(name_of(other), "hip:1") == 0);
    setenv("PUMICE_DEVICE", rank ? "hip" : "hip:0", 1);
    OK(pumice_mpi_device_open(MPI_COMM_WORLD, &other));
    CHECK(rank ? other == device : strcmp(name_of(other), "hip:0") == 0);
    setenv("PUMICE_DEVICE", rank == 1 ? "hip:9" : "cpu", 1);
    FAILS(PUMICE_NO_DEVICE, "rank 1: PUMICE_DEVICE",
          pumice_mpi_device_open(MPI_COMM_WORLD, &other));
    unsetenv("PUMICE_DEVICE");
    FAILS(PUMICE_INVALID_ARGUMENT, "rank 1: `device` is NULL",
          pumice_mpi_device_open(MPI_COMM_WORLD, rank == 1 ? NULL : &other));
    FAILS(PUMICE_INVALID_ARGUMENT, "MPI_COMM_NULL", pumice_mpi_device_open(MPI_COMM_NULL, &other));
}

static void expect(pumice_mpi_path asked, pumice_mpi_awareness awareness, pumice_mpi_path path,
                   const char *reason)
{
    pumice_mpi_comm *comm = comm_with((pumice_mpi_options){.path = asked, .piece_bytes = 256});
    pumice_mpi_info info = info_of(comm);
    CHECK(info.rank == rank && info.ranks == ranks);
    CHECK(info.awareness == awareness && info.path == path && strstr(info.reason, reason));
    OK(pumice_mpi_comm_destroy(comm));
}

static void awareness(void)
{
    library = "Open MPI v5.0.7, package: Open MPI";
    answer = 1;
    expect(0, PUMICE_MPI_AWARE_YES, PUMICE_MPI_DIRECT, "MPIX_Query_rocm_support says yes");
    expect(rank ? 0 : PUMICE_MPI_STAGED, PUMICE_MPI_AWARE_YES, PUMICE_MPI_STAGED, "says yes");
    answer = rank != 1;
    expect(0, PUMICE_MPI_AWARE_NO, PUMICE_MPI_STAGED, "says no");
    expect(rank == 1 ? PUMICE_MPI_DIRECT : 0, PUMICE_MPI_AWARE_FORCED, PUMICE_MPI_DIRECT,
           "asked for");

    library = "Open MPI v4.1.4, package: Debian OpenMPI";
    expect(0, PUMICE_MPI_AWARE_UNKNOWN, PUMICE_MPI_STAGED, "before 5.0");
    expect(rank ? 0 : PUMICE_MPI_DIRECT, PUMICE_MPI_AWARE_UNKNOWN, PUMICE_MPI_STAGED, "before 5.0");
    setenv("PUMICE_MPI_PATH", "direct", 1);
    expect(0, PUMICE_MPI_AWARE_FORCED, PUMICE_MPI_DIRECT, "asked for");
    expect(PUMICE_MPI_AUTO, PUMICE_MPI_AWARE_UNKNOWN, PUMICE_MPI_STAGED, "before 5.0");
    unsetenv("PUMICE_MPI_PATH");

    library = "MPI VERSION    : CRAY MPICH version 8.1.28.15 (ANL base 3.4a2)";
    expect(0, PUMICE_MPI_AWARE_NO, PUMICE_MPI_STAGED, "MPICH_GPU_SUPPORT_ENABLED=1");
    setenv("MPICH_GPU_SUPPORT_ENABLED", "1", 1);
    expect(0, PUMICE_MPI_AWARE_NO, PUMICE_MPI_STAGED, "libmpi_gtl");
    CHECK(dlopen("./libmpi_gtl_hsa.so", RTLD_NOW));
    expect(0, PUMICE_MPI_AWARE_YES, PUMICE_MPI_DIRECT, "transport library");
    library = NULL;
}

/* A rank on the CPU has no say in the path, and follows the others. */
static void mixed_devices(void)
{
    enum { COUNT = 5000 };
    pumice_device *own = device;
    pumice_queue *on;
    pumice_mpi_comm *comm;
    pumice_mpi_options options = {sizeof options, PUMICE_MPI_STAGED, 1024};
    int32_t *send, *receive; /* the stand-in's memory is the host's */
    OK(rank ? PUMICE_OK : pumice_device_open("cpu", &own));
    OK(pumice_queue_create(own, NULL, &on));
    OK(pumice_queue_alloc(on, sizeof *send * COUNT * (size_t)ranks, (void **)&send));
    OK(pumice_queue_alloc(on, sizeof *send * COUNT * (size_t)ranks, (void **)&receive));
    for (int i = 0; i < COUNT * ranks; i++)
        send[i] = i * ranks + rank;
    OK(pumice_mpi_comm_create(MPI_COMM_WORLD, own, &options, &comm));
    CHECK(info_of(comm).path == PUMICE_MPI_STAGED);
    FAILS(PUMICE_INVALID_ARGUMENT, "rank 0: the queue is not on the communicator's device",
          pumice_mpi_alltoall(comm, queue, send, receive, COUNT, sizeof *send));
    OK(pumice_mpi_alltoall(comm, on, send, receive, COUNT, sizeof *send));
    for (int i = 0; i < COUNT * ranks; i++)
        CHECK(receive[i] == (rank * COUNT + i % COUNT) * ranks + i / COUNT);
    OK(pumice_mpi_comm_destroy(comm));
    OK(pumice_queue_destroy(on));
}

static void refuse(const char *message, pumice_device *on, pumice_mpi_options options)
{
    pumice_mpi_comm *comm;
    options.size = sizeof options;
    FAILS(PUMICE_INVALID_ARGUMENT, message,
          pumice_mpi_comm_create(MPI_COMM_WORLD, rank == 1 ? on : device,
                                 rank == 1 ? &options : NULL, &comm));
}

static void bad_options(void)
{
    refuse("rank 1: path is 7", device, (pumice_mpi_options){.path = 7});
    refuse("rank 1: piece_bytes is 5", device, (pumice_mpi_options){.piece_bytes = 5});
    refuse("`device` is NULL", NULL, (pumice_mpi_options){0});
    static const char *const settings[] = {"PUMICE_MPI_PATH", "PUMICE_MPI_SHARED_MEMORY"};
    for (int i = 0; i < COUNT_OF(settings); i++) {
        setenv(settings[i], rank == 1 ? "fast" : "", 1);
        refuse(settings[i], device, (pumice_mpi_options){0});
        unsetenv(settings[i]);
    }
}

int main(int argc, char **argv)
{
    const struct test tests[] = {{"placement", placement},
                                 {"awareness", awareness},
                                 {"mixed", mixed_devices},
                                 {"options", bad_options}};
    return run_tests(argc, argv, tests, COUNT_OF(tests));
}
