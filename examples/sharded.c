/* Embedding tables sharded over MPI ranks, as in a large recommender:
 *
 *     mpirun -n 3 sharded
 *
 * Each rank holds some of the tables, and pools their bags for every user. An all-to-all then gives
 * each rank the pooled rows of all tables, for its own users. The three buffers on the way are an
 * arena's pipeline, so the last reuses the memory of the first. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <pumice/mpi.h>
#include <pumice/pumice.h>

enum { TABLES = 7, ROWS = 5000, WIDTH = 64, USERS = 1001, BAG = 8, MOST_RANKS = 1024 };
enum { POOLED_BYTES = WIDTH * sizeof(uint16_t) }; /* of one user and one table */

static int rank, ranks;

static void check(pumice_status status)
{
    if (status != PUMICE_OK) {
        fprintf(stderr, "sharded: %s\n", pumice_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

/* Tables and users are both dealt out in runs: where a rank's begins, and its length. */
static int64_t first(int64_t total, int of)
{
    return total * of / ranks;
}

static int64_t share(int64_t total, int of)
{
    return first(total, of + 1) - first(total, of);
}

/* Makes `count` tables and their bags, which are the same whichever rank makes them. */
static pumice_embed_params make_tables(pumice_queue *queue, int64_t from, int64_t count,
                                       pumice_table *tables)
{
    static uint16_t values[ROWS * WIDTH];
    static int32_t bags[USERS * BAG];
    char *indices;
    check(pumice_queue_alloc(queue, (uint64_t)count * sizeof bags, (void **)&indices));
    for (int64_t t = 0; t < count; t++) {
        void *data;
        srand48(from + t);
        for (int i = 0; i < ROWS * WIDTH; i++)
            values[i] = pumice_f16_from_float((float)(drand48() - 0.5));
        for (int i = 0; i < USERS * BAG; i++)
            bags[i] = (int32_t)(lrand48() % ROWS);
        check(pumice_queue_alloc(queue, sizeof values, &data));
        check(pumice_copy(queue, data, values, sizeof values));
        check(pumice_copy(queue, indices + (size_t)t * sizeof bags, bags, sizeof bags));
        tables[t] = (pumice_table){sizeof *tables, data, ROWS, WIDTH, .type = PUMICE_F16};
    }
    return (pumice_embed_params){.size = sizeof(pumice_embed_params),
                                 .tables = tables,
                                 .table_count = count,
                                 .batch = USERS,
                                 .indices = indices,
                                 .index_count = count * USERS * BAG,
                                 .index_type = PUMICE_I32};
}

static pumice_reservation reserve(pumice_arena *arena, const char *name, int64_t pooled_rows,
                                  pumice_memory_class memory_class)
{
    pumice_reservation reservation;
    pumice_reserve_params params = {sizeof params, (uint64_t)pooled_rows * POOLED_BYTES,
                                    memory_class, PUMICE_LIFETIME_PIPELINE, name};
    check(pumice_arena_reserve(arena, &params, &reservation));
    return reservation;
}

static char *begin_step(pumice_arena *arena, int step, pumice_reservation output)
{
    void *memory;
    check(pumice_arena_step(arena, step));
    check(pumice_arena_get(arena, output, &memory, NULL));
    return memory;
}

/* Gives this rank's users, each with the pooled rows of all tables side by side. */
static const void *look_up(pumice_mpi_comm *comm, pumice_queue *queue, pumice_arena *arena,
                           pumice_embed_params bags)
{
    int64_t users = share(USERS, rank), tables = share(TABLES, rank);
    check(pumice_arena_reset(arena));
    pumice_reservation pooled =
        reserve(arena, "pooled", USERS * tables, PUMICE_MEMORY_COMMUNICATION);
    pumice_reservation arrived =
        reserve(arena, "arrived", users * TABLES, PUMICE_MEMORY_COMMUNICATION);
    pumice_reservation joined = reserve(arena, "joined", users * TABLES, PUMICE_MEMORY_DEVICE);
    check(pumice_arena_instantiate(arena));

    bags.output = begin_step(arena, 0, pooled);
    if (tables)
        check(pumice_embed(queue, &bags));

    static int64_t sent[MOST_RANKS], received[MOST_RANKS];
    for (int peer = 0; peer < ranks; peer++) {
        sent[peer] = share(USERS, peer) * tables;
        received[peer] = users * share(TABLES, peer);
    }
    char *by_sender = begin_step(arena, 1, arrived);
    pumice_mpi_alltoallv_params exchange = {sizeof exchange, POOLED_BYTES, bags.output,
                                            by_sender,       sent,         received};
    check(pumice_mpi_alltoallv(comm, queue, &exchange));

    char *by_user = begin_step(arena, 2, joined);
    for (int peer = 0; peer < ranks && users; peer++) {
        int64_t column = first(TABLES, peer) * POOLED_BYTES;
        uint64_t width = (uint64_t)share(TABLES, peer) * POOLED_BYTES;
        check(pumice_copy_2d(queue, by_user + column, (uint64_t)TABLES * POOLED_BYTES,
                             by_sender + users * column, width, width, (uint64_t)users));
    }
    return by_user;
}

/* Compares with one rank that holds every table, and makes a checksum of the whole result. */
static bool report(pumice_queue *queue, const void *result)
{
    static uint16_t found[USERS * TABLES * WIDTH], expected[USERS * TABLES * WIDTH];
    int64_t start = first(USERS, rank) * TABLES * WIDTH,
            count = share(USERS, rank) * TABLES * WIDTH;
    pumice_table tables[TABLES];
    pumice_embed_params alone = make_tables(queue, 0, TABLES, tables);
    check(pumice_queue_alloc(queue, sizeof expected, &alone.output));
    check(pumice_embed(queue, &alone));
    check(pumice_copy(queue, expected, alone.output, sizeof expected));
    check(pumice_copy(queue, found + start, result, (uint64_t)count * sizeof *found));
    check(pumice_queue_wait(queue, PUMICE_FOREVER));

    uint64_t own[2] = {0}, all[2]; /* differences, and the checksum */
    for (int64_t i = start; i < start + count; i++) {
        own[0] += found[i] != expected[i];
        own[1] += found[i] * (uint64_t)(i + 1);
    }
    MPI_Allreduce(own, all, 2, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("check    %" PRIu64 " values differ from one rank's\nchecksum %" PRIu64 "\n", all[0],
               all[1]);
    return all[0] == 0;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks > MOST_RANKS) {
        pumice_set_last_error("there are too many ranks for this small example");
        check(PUMICE_UNSUPPORTED);
    }

    pumice_device *device;
    pumice_queue *queue;
    pumice_arena *arena;
    pumice_mpi_comm *comm;
    pumice_mpi_info info = {.size = sizeof info};
    check(pumice_mpi_device_open(MPI_COMM_WORLD, &device));
    check(pumice_queue_create(device, NULL, &queue));
    check(pumice_arena_create(queue, NULL, &arena));
    check(pumice_mpi_comm_create(MPI_COMM_WORLD, device, NULL, &comm));
    check(pumice_mpi_comm_describe(comm, &info));
    if (rank == 0)
        printf("ranks    %d, %s: %s\n", ranks, info.path == PUMICE_MPI_DIRECT ? "direct" : "staged",
               info.reason);

    pumice_table tables[TABLES];
    pumice_embed_params bags = make_tables(queue, first(TABLES, rank), share(TABLES, rank), tables);
    bool right = report(queue, look_up(comm, queue, arena, bags));

    check(pumice_mpi_comm_destroy(comm));
    check(pumice_arena_destroy(arena));
    check(pumice_queue_destroy(queue));
    MPI_Finalize();
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
