/* Times Pumice's exchanges beside what a program would do without them:
 *
 *     mpirun -n 2 exchange_peers [KIB] [host] [device] [pieces] [overlap] ...
 *
 * A size is a rank's whole send buffer, in equal shares; a number keeps what follows to that size.
 * The contenders take turns, a turn lasts until its slowest rank ends, and the median counts. Every
 * contender's result is checked. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pumice/mpi.h>
#include <pumice/pumice.h>

#include "base/util.h"
#include "cli/bench/timing.h"

enum { LARGEST = 256 * MIB, MOST_RANKS = 1024 };
enum { FEWEST_REPEATS = 11, MOST_REPEATS = 41 };

#define RACE_SECONDS 1.5 /* within those two bounds */

static int rank, ranks;
static long only_kib;
static pumice_device *device;
static pumice_queue *queue;

static uint32_t *host_send, *host_receive; /* pinned */
static char *send, *receive;               /* those two, or communication memory */
static int share, calls_in_turn, counts[MOST_RANKS], others[MOST_RANKS], places[MOST_RANKS];
static int64_t wide_counts[MOST_RANKS];

static pumice_mpi_comm *planner; /* if it is set, each race makes a plan on it */
static pumice_mpi_plan *plan;
static pumice_gemm_params product;
static int products; /* in a turn */

struct contender {
    const char *name;
    void (*run)(pumice_mpi_comm *comm);
    pumice_mpi_comm *comm;
};

static void check(pumice_status status)
{
    if (status != PUMICE_OK) {
        fprintf(stderr, "exchange_peers: %s\n", pumice_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

static void copy(void *to, const void *from, int bytes)
{
    if (to != from)
        check(pumice_copy(queue, to, from, (uint64_t)bytes));
}

static void finish(void)
{
    check(pumice_queue_wait(queue, PUMICE_FOREVER));
}

/* ---- The contenders ---- */

static pumice_mpi_alltoallv_params equal_shares(void)
{
    return (pumice_mpi_alltoallv_params){
        sizeof(pumice_mpi_alltoallv_params), 1, send, receive, wide_counts, wide_counts};
}

static void with_pumice(pumice_mpi_comm *comm)
{
    pumice_mpi_alltoallv_params params = equal_shares();
    check(pumice_mpi_alltoallv(comm, queue, &params));
}

static void planned(pumice_mpi_comm *comm)
{
    (void)comm;
    check(pumice_mpi_start(plan, send == (char *)host_send ? NULL : queue));
    check(pumice_mpi_wait(plan));
}

static void enqueue_products(void)
{
    for (int i = 0; i < products; i++)
        check(pumice_gemm(queue, &product));
}

static void products_alone(pumice_mpi_comm *comm)
{
    (void)comm;
    enqueue_products();
    finish();
}

static void planned_beside_products(pumice_mpi_comm *comm)
{
    (void)comm;
    check(pumice_mpi_start(plan, queue));
    enqueue_products();
    check(pumice_mpi_wait(plan));
    finish();
}

static void bare(pumice_mpi_comm *comm)
{
    (void)comm;
    MPI_Alltoallv(send, counts, places, MPI_BYTE, receive, counts, places, MPI_BYTE,
                  MPI_COMM_WORLD);
}

static void copy_all(pumice_mpi_comm *comm)
{
    (void)comm;
    copy(host_send, send, ranks * share);
    finish();
    MPI_Alltoallv(host_send, counts, places, MPI_BYTE, host_receive, counts, places, MPI_BYTE,
                  MPI_COMM_WORLD);
    copy(receive, host_receive, ranks * share);
    finish();
}

/* The best that can be done without a pipeline: the own share stays on the device. */
static void copy_others(pumice_mpi_comm *comm)
{
    (void)comm;
    int own = places[rank], after = own + share, rest = ranks * share - after;
    copy(host_send, send, own);
    copy((char *)host_send + after, send + after, rest);
    finish();
    copy(receive + own, send + own, share);
    MPI_Alltoallv(host_send, others, places, MPI_BYTE, host_receive, others, places, MPI_BYTE,
                  MPI_COMM_WORLD);
    copy(receive, host_receive, own);
    copy(receive + after, (char *)host_receive + after, rest);
    finish();
}

/* ---- The race ---- */

static uint32_t word(int from, int index)
{
    return (uint32_t)index * 2654435761U + (uint32_t)from;
}

static void verify(const struct contender *contender)
{
    int words = share / 4;
    memset(host_receive, 0xff, (size_t)ranks * (size_t)share);
    copy(receive, host_receive, ranks * share);
    finish();
    contender->run(contender->comm);
    copy(host_receive, receive, ranks * share);
    finish();
    for (int from = 0; from < ranks; from++)
        for (int i = 0; i < words; i++)
            if (host_receive[from * words + i] != word(from, rank * words + i)) {
                fprintf(stderr, "exchange_peers: %s gave a wrong result\n", contender->name);
                MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
            }
}

/* Every rank gets the same time, and so they agree on the number of repeats. */
static pumice_status time_turn(void *contenders, int number, double *slowest)
{
    const struct contender *contender = (struct contender *)contenders + number;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int call = 0; call < calls_in_turn; call++)
        contender->run(contender->comm);
    double seconds = (MPI_Wtime() - start) / calls_in_turn;
    MPI_Allreduce(&seconds, slowest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return PUMICE_OK;
}

/* The first contender is the peer that the others are compared with. */
static void race(const char *where, int64_t bytes, struct contender *contenders, int count)
{
    if (only_kib && bytes / KIB != only_kib)
        return;
    share = (int)bytes / ranks / 4 * 4;
    for (int peer = 0; peer < ranks; peer++) {
        wide_counts[peer] = counts[peer] = share;
        others[peer] = peer == rank ? 0 : share;
        places[peer] = peer * share;
    }
    pumice_mpi_alltoallv_params params = equal_shares();
    if (planner)
        check(pumice_mpi_plan_alltoallv(planner, &params, &plan));
    for (int i = 0; i < count; i++)
        if (contenders[i].run != products_alone)
            verify(&contenders[i]);

    calls_in_turn = (int)(1 + 16 * MIB / (bytes + 128 * KIB));
    struct turns turns = {time_turn, contenders, count, .repeats = 1};
    double seconds[MOST_CONTENDERS], round_seconds = 0;
    check(take_turns(turns, seconds));
    for (int i = 0; i < count; i++)
        round_seconds += seconds[i] * calls_in_turn;
    turns.repeats = (int)MIN(MAX(RACE_SECONDS / round_seconds, FEWEST_REPEATS), MOST_REPEATS);
    check(take_turns(turns, seconds));
    for (int i = 0; i < count && rank == 0; i++)
        printf("%-7s %7d KiB  %-26s %10.1f us  %5.2fx\n", where, (int)(bytes / KIB),
               contenders[i].name, seconds[i] * 1e6, seconds[0] / seconds[i]);
    fflush(stdout);
    check(pumice_mpi_plan_destroy(plan));
    plan = NULL;
}

static struct contender pumice_with(const char *name, pumice_mpi_options options)
{
    struct contender contender = {name, with_pumice};
    options.size = sizeof options;
    check(pumice_mpi_comm_create(MPI_COMM_WORLD, device, &options, &contender.comm));
    return contender;
}

static void retire(const struct contender *contenders, int count)
{
    for (int i = 0; i < count; i++)
        check(pumice_mpi_comm_destroy(contenders[i].comm));
    planner = NULL;
}

static void on_host(void)
{
    struct contender contenders[] = {{"MPI_Alltoallv", bare},
                                     pumice_with("Pumice", (pumice_mpi_options){0}),
                                     {"Pumice, planned", planned}};
    planner = contenders[1].comm;
    send = (char *)host_send;
    receive = (char *)host_receive;
    for (int64_t bytes = KIB; bytes <= LARGEST; bytes *= 4)
        race("host", bytes, contenders, 3);
    retire(contenders, 3);
}

static void on_device(void)
{
    struct contender contenders[] = {
        {"copy all, MPI, copy back", copy_all},
        {"the same, but own share", copy_others},
        pumice_with("staged", (pumice_mpi_options){.path = PUMICE_MPI_STAGED}),
        pumice_with("staged, no shared memory",
                    (pumice_mpi_options){.path = PUMICE_MPI_STAGED, .no_shared_memory = true}),
        pumice_with("direct", (pumice_mpi_options){0}),
        {"MPI_Alltoallv, direct", bare}};
    pumice_mpi_info info = {.size = sizeof info};
    check(pumice_mpi_comm_describe(contenders[4].comm, &info));
    if (rank == 0)
        printf("The default path is %s: %s\n", info.path == PUMICE_MPI_DIRECT ? "direct" : "staged",
               info.reason);
    for (int64_t bytes = 4 * KIB; bytes <= LARGEST; bytes *= 16)
        race("device", bytes, contenders, info.path == PUMICE_MPI_DIRECT ? 6 : 4);
    retire(contenders, 6);
}

static void by_piece(void)
{
    for (int piece = 512 * KIB; piece <= 8 * MIB; piece *= 2) {
        pumice_mpi_options shared = {.path = PUMICE_MPI_STAGED, .piece_bytes = (uint64_t)piece};
        pumice_mpi_options unshared = shared;
        unshared.no_shared_memory = true;
        struct contender contenders[] = {pumice_with("no shared memory", unshared),
                                         pumice_with("shared memory", shared)};
        char name[16];
        snprintf(name, sizeof name, "%dK", (int)(piece / KIB));
        race(name, LARGEST, contenders, 2);
        retire(contenders, 2);
    }
}

/* The exchange and the products together would ideally take as long as the longer of the two. */
static void beside_products(void)
{
    enum { SIDE = 4096 };
    pumice_device_info info = {.size = sizeof info};
    check(pumice_device_describe(device, &info));
    int64_t side = info.backend == PUMICE_CPU ? SIDE / 16 : SIDE;
    uint64_t bytes = (uint64_t)(side * side) * sizeof(double);
    char *matrices;
    check(pumice_alloc(device, PUMICE_MEMORY_DEVICE, 2 * bytes, (void **)&matrices));
    check(pumice_fill(queue, matrices, bytes, &(double){0.3}, sizeof(double)));
    product =
        (pumice_gemm_params){sizeof product, side,          side,          side,
                             PUMICE_F64,     .a = matrices, .b = matrices, .c = matrices + bytes};
    struct contender contenders[] = {{"both", planned_beside_products},
                                     pumice_with("the exchange alone", (pumice_mpi_options){0}),
                                     {"the products alone", products_alone}};
    contenders[1].run = planned;
    planner = contenders[1].comm;
    for (products = 1; products <= 4; products *= 2)
        for (int64_t sent = LARGEST / 4; sent <= LARGEST; sent *= 4) {
            char name[32];
            snprintf(name, sizeof name, "%d GEMM", products);
            race(name, sent, contenders, 3);
        }
    retire(contenders, 3);
    check(pumice_free(device, matrices));
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks > MOST_RANKS)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    pumice_device_info info = {.size = sizeof info};
    void *device_send, *device_receive;
    check(pumice_mpi_device_open(MPI_COMM_WORLD, &device));
    check(pumice_device_describe(device, &info));
    check(pumice_queue_create(device, NULL, &queue));
    check(pumice_alloc(device, PUMICE_MEMORY_PINNED, LARGEST, (void **)&host_send));
    check(pumice_alloc(device, PUMICE_MEMORY_PINNED, LARGEST, (void **)&host_receive));
    check(pumice_alloc(device, PUMICE_MEMORY_COMMUNICATION, LARGEST, &device_send));
    check(pumice_alloc(device, PUMICE_MEMORY_COMMUNICATION, LARGEST, &device_receive));
    for (int i = 0; i < LARGEST / 4; i++)
        host_send[i] = word(rank, i);
    copy(device_send, host_send, LARGEST);
    if (rank == 0)
        printf("%d ranks; the first is on %s, %s\n", ranks, info.name, info.product);

    for (int i = 1; i < argc; i++) {
        send = device_send;
        receive = device_receive;
        if (isdigit((unsigned char)argv[i][0]))
            only_kib = strtol(argv[i], NULL, 10);
        else if (strcmp(argv[i], "host") == 0)
            on_host();
        else if (strcmp(argv[i], "device") == 0)
            on_device();
        else if (strcmp(argv[i], "pieces") == 0)
            by_piece();
        else if (strcmp(argv[i], "overlap") == 0)
            beside_products();
        else if (rank == 0)
            fprintf(stderr, "exchange_peers: \"%s\" is not host, device, pieces or overlap\n",
                    argv[i]);
    }
    check(pumice_queue_destroy(queue));
    return MPI_Finalize();
}
