/* Exchanges without a plan, on each rank's device. */
#include "tests/mpi/trial.h"

static void random_shares(void)
{
    struct random random = {5};
    struct trial trial;
    open_memory();
    for (int number = 0; number < WAYS; number++) {
        pumice_mpi_comm *comm = comm_with(way(number));
        handed.device_bytes = 0;
        for (int i = 0; i < 25; i++) {
            draw(&trial, &random);
            OK(pumice_mpi_alltoallv(comm, queue, &trial.params));
            check_arrival(&trial);
        }
        CHECK(!standin || (handed.device_bytes > 0) == (number == DIRECT_WAY && ranks > 1));
        OK(pumice_mpi_alltoall(comm, queue, NULL, NULL, 0, 8));
        OK(pumice_mpi_comm_destroy(comm));
    }
    close_memory();
}

/* MPI carries the others' shares and no more, and a neighbour's not even that. */
static void equal_shares(void)
{
    struct trial trial;
    open_memory();
    const pumice_mpi_options ways[] = {{0}, way(DIRECT_WAY), way(SHARED_WAY), way(UNSHARED_WAY)};
    for (int i = 0; i < COUNT_OF(ways); i++) {
        pumice_mpi_comm *comm = comm_with(ways[i]);
        bool shared = info_of(comm).path == PUMICE_MPI_STAGED && !ways[i].no_shared_memory;
        CHECK(info_of(comm).neighbours == (shared ? ranks - 1 : 0));
        load_uniform(&trial, 20000, ON_DEVICE);
        handed.bytes = 0;
        OK(pumice_mpi_alltoall(comm, queue, trial.params.send, trial.params.receive, 20000, 4));
        check_arrival(&trial);
        CHECK(handed.bytes == (shared ? 0 : (ranks - 1) * INT64_C(160000)));
        OK(pumice_mpi_comm_destroy(comm));
    }
    close_memory();
}

static void one_buffer_for_both_sides(void)
{
    int64_t counts[MOST_RANKS], even[MOST_RANKS], odd[MOST_RANKS], data[2 * MOST_RANKS];
    pumice_mpi_comm *comm = comm_with((pumice_mpi_options){0});
    for (int64_t peer = 0; peer < ranks; peer++) {
        counts[peer] = 1;
        even[peer] = 2 * peer;
        odd[peer] = 2 * peer + 1;
        data[2 * peer] = INT64_C(100) * rank + peer;
    }
    pumice_mpi_alltoallv_params params = {sizeof params, 8, data, data, counts, counts, even, odd};
    OK(pumice_mpi_alltoallv(comm, queue, &params));
    for (int64_t peer = 0; peer < ranks; peer++)
        CHECK(data[2 * peer + 1] == 100 * peer + rank);
    OK(pumice_mpi_comm_destroy(comm));
}

/* Makes the numbered mistake, and gives a part of its message, or NULL past the last. */
static const char *spoil(struct trial *trial, int mistake, pumice_queue **on)
{
    pumice_mpi_alltoallv_params *params = &trial->params;
    switch (mistake) {
    case 0:  return trial->counts[0][0] = -5, "the send count for rank 0 is -5";
    case 1:  return trial->counts[1][0] = INT64_MAX, "past 2^56";
    case 2:  return params->receive = NULL, "`receive` is NULL";
    case 3:  return params->send_counts = NULL, "`send_counts` is NULL";
    case 4:  return params->element_bytes = 0, "element_bytes is 0";
    case 5:  return params->size = 0, "size is 0";
    case 6:  return *on = NULL, "`queue` is NULL";
    case 7:  return params->receive = (char *)params->send + 4, "overlaps the send share";
    case 8:  return params->send = MPI_IN_PLACE, "MPI_IN_PLACE";
    case 9:  return trial->counts[1][0]--, "expects 396 bytes from rank 0, which sends 400";
    case 10: return params->element_bytes = 2, "expects";
    case 11:
        params->receive_offsets = trial->offsets[1];
        return trial->offsets[1][0] = -1, "the receive offset for rank 0 is -1";
    case 12:
        params->receive_offsets = trial->offsets[1];
        return trial->offsets[1][0]++, "overlaps the receive share for rank 0";
    case 13:
        pumice_set_last_error("my kernel failed");
        return params->earlier_failure = PUMICE_INVALID_ARGUMENT, ": my kernel failed";
    default: return NULL;
    }
}

static void one_ranks_mistake(void)
{
    open_memory();
    pumice_mpi_comm *comm = comm_with((pumice_mpi_options){0});
    struct trial trial, spare;
    for (int mistake = 0;; mistake++) {
        pumice_queue *on = queue, *unused;
        load_uniform(&trial, 100, ON_DEVICE);
        spare = trial;
        bool culprit = rank == ranks - 1;
        const char *message = spoil(culprit ? &trial : &spare, mistake, culprit ? &on : &unused);
        if (!message)
            break;
        FAILS(mistake == 8 ? PUMICE_UNSUPPORTED : PUMICE_INVALID_ARGUMENT, message,
              pumice_mpi_alltoallv(comm, on, &trial.params));
        OK(pumice_queue_wait(queue, PUMICE_FOREVER));
        CHECK(memcmp(fetched(memory.receive[ON_DEVICE], trial.extent[1]), memory.blank,
                     (size_t)trial.extent[1]) == 0);
    }

    pumice_graph *graph = NULL;
    OK(rank == 1 ? pumice_capture_begin(queue) : PUMICE_OK);
    FAILS(PUMICE_INVALID_ARGUMENT, "rank 1: ", pumice_mpi_alltoallv(comm, queue, &trial.params));
    OK(rank == 1 ? pumice_capture_end(queue, &graph) : PUMICE_OK);
    OK(pumice_graph_destroy(graph));

    OK(pumice_mpi_alltoallv(comm, queue, &trial.params));
    check_arrival(&trial);
    OK(pumice_mpi_comm_destroy(comm));
    close_memory();
}

/* Runs `attempt` with each of rank 1's driver calls failing in turn. All ranks must hear of it. */
static void fail_in_turn(pumice_status (*attempt)(pumice_mpi_comm *, struct trial *),
                         pumice_mpi_comm *comm, int64_t count)
{
    int failures = 0;
    for (int turn = 1, reached = 1; reached && turn < 60; turn++) {
        struct trial trial;
        load_uniform(&trial, count, ON_DEVICE);
        OK(pumice_queue_wait(queue, PUMICE_FOREVER));
        standin->failed_call = NULL;
        standin->fail_at = rank == 1 ? standin->calls + turn : 0;
        int status = (int)attempt(comm, &trial), others = status;
        standin->fail_at = 0;
        CHECK(status == PUMICE_OK || strstr(pumice_last_error(), "rank 1: "));
        reached = standin->failed_call != NULL;
        MPI_Bcast(&reached, 1, MPI_INT, 1, MPI_COMM_WORLD);
        MPI_Bcast(&others, 1, MPI_INT, 1, MPI_COMM_WORLD);
        CHECK(status == others && (reached || status == PUMICE_OK));
        failures += status != PUMICE_OK;
        if (status == PUMICE_OK)
            check_arrival(&trial);
    }
    CHECK(failures >= 3);
}

static pumice_status exchange(pumice_mpi_comm *comm, struct trial *trial)
{
    return pumice_mpi_alltoallv(comm, queue, &trial->params);
}

static pumice_status create_and_exchange(pumice_mpi_comm *comm, struct trial *trial)
{
    pumice_mpi_options options = {sizeof options, PUMICE_MPI_STAGED, 256};
    pumice_status status = pumice_mpi_comm_create(MPI_COMM_WORLD, device, &options, &comm);
    standin->fail_at = 0;
    if (status == PUMICE_OK) {
        OK(exchange(comm, trial));
        OK(pumice_mpi_comm_destroy(comm));
    }
    return status;
}

static void one_ranks_driver_fails(void)
{
    open_memory();
    int64_t allocations = standin->allocations;
    for (int number = DIRECT_WAY; number <= UNSHARED_WAY; number++) {
        pumice_mpi_comm *comm = comm_with(way(number));
        fail_in_turn(exchange, comm, 10);
        fail_in_turn(exchange, comm, 10000);
        OK(pumice_mpi_comm_destroy(comm));
    }
    fail_in_turn(create_and_exchange, NULL, 1000);
    CHECK(standin->allocations == allocations);
    close_memory();
}

/* The program's messages, even one that would match any, never meet Pumice's. */
static void the_programs_own_messages(void)
{
    open_memory();
    pumice_mpi_comm *comm = comm_with(way(DIRECT_WAY)), *staged = comm_with(way(UNSHARED_WAY));
    int kind = info_of(comm).path == PUMICE_MPI_DIRECT ? ON_DEVICE : PINNED;
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    unsigned char *inbox = memory.receive[kind] + ROOM / 2;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    struct trial trial;
    MPI_Irecv(inbox, 80000, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[0]);
    load_uniform(&trial, 20000, kind);
    OK(exchange(staged, &trial));
    check_arrival(&trial);

    MPI_Isend(memory.send[kind] + next * INT64_C(80000), 80000, MPI_BYTE, next, 0, MPI_COMM_WORLD,
              &requests[1]);
    MPI_Waitall(2, requests, statuses);
    const unsigned char *found = fetched(inbox, 80000);
    for (int at = 0; at < 80000; at++)
        CHECK(found[at] == content(&trial, previous, rank, at));
    OK(pumice_mpi_comm_destroy(comm));
    OK(pumice_mpi_comm_destroy(staged));
    close_memory();
}

/* ---- Past 2^31 elements ---- */

/* Writes or checks a buffer whose every 8 bytes hold their own position. */
static void sweep(char *buffer, int64_t bytes, uint64_t salt, bool check)
{
    uint64_t *words = (uint64_t *)memory.source, wrong = 0;
    for (int64_t at = 0; at < bytes; at += ROOM) {
        uint64_t length = (uint64_t)MIN(ROOM, bytes - at), first = salt + (uint64_t)at;
        OK(check ? pumice_copy(queue, words, buffer + at, length) : PUMICE_OK);
        OK(pumice_queue_wait(queue, PUMICE_FOREVER));
        for (uint64_t i = 0; check && i < length / 8; i++)
            wrong |= words[i] ^ (first + 8 * i);
        for (uint64_t i = 0; !check && i < length / 8; i++)
            words[i] = first + 8 * i;
        OK(check ? PUMICE_OK : pumice_copy(queue, buffer + at, words, length));
    }
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    CHECK(!wrong);
}

/* Rank 0 sends rank 1 that many, and gets a few back, at an offset as large. */
static void huge_share(void)
{
    const int64_t many = (INT64_C(1) << 31) + 4104, few = 64;
    int64_t counts[2][MOST_RANKS] = {0}, offsets[2][MOST_RANKS] = {0};
    char *buffer;
    CHECK(ranks == 2);
    open_memory();
    OK(pumice_alloc(device, PUMICE_MEMORY_COMMUNICATION, (uint64_t)(many + few), (void **)&buffer));
    /* Equal pointers would keep the exchange from MPI_Alltoallv for another reason, hence the 8. */
    counts[rank][1 - rank] = many;
    counts[1 - rank][1 - rank] = few;
    offsets[1 - rank][1 - rank] = many - 8;
    pumice_mpi_alltoallv_params params = {sizeof params,
                                          1,
                                          buffer + (rank ? 8 : 0),
                                          buffer + (rank ? 0 : 8),
                                          counts[0],
                                          counts[1],
                                          offsets[0],
                                          offsets[1]};
    for (int staged = 0; staged < 2; staged++) {
        pumice_mpi_comm *comm = comm_with(way(staged ? WAYS - 1 : DIRECT_WAY));
        uint64_t salt = (uint64_t)(1 + staged) << 40;
        sweep(buffer, many + few, rank ? ~salt : salt, false);
        OK(pumice_mpi_alltoallv(comm, queue, &params));
        sweep(rank ? buffer : buffer + many, rank ? many : few,
              rank ? salt : ~salt + (uint64_t)many, true);
        OK(pumice_mpi_comm_destroy(comm));
    }
    OK(pumice_free(device, buffer));
    close_memory();
}

int main(int argc, char **argv)
{
    const struct test tests[] = {
        {"random", random_shares},
        {"equal", equal_shares},
        {"interleaved", one_buffer_for_both_sides},
        {"mistakes", one_ranks_mistake},
        {"failures", one_ranks_driver_fails},
        {"isend", the_programs_own_messages},
        {"huge", huge_share},
    };
    return run_tests(argc, argv, tests, COUNT_OF(tests));
}
