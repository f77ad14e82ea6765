#include "tests/mpi/trial.h"

/* ---- What MPI is handed, seen through its profiling interface ---- */

struct handed handed;

static void observe(const void *buffer, int count, MPI_Datatype type, int peer)
{
    pumice_location place;
    if (type != MPI_BYTE || !count)
        return;
    handed.bytes += peer == rank ? 0 : count;
    if (standin && standin->fail_at <= standin->calls) {
        OK(pumice_locate(device, buffer, &place));
        CHECK(peer != rank || place != PUMICE_IN_DEVICE);
        handed.device_bytes += place == PUMICE_IN_DEVICE ? count : 0;
    }
}

int MPI_Isend(const void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    observe(buffer, count, type, peer);
    return PMPI_Isend(buffer, count, type, peer, tag, comm, request);
}

int MPI_Irecv(void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    observe(buffer, count, type, peer);
    return PMPI_Irecv(buffer, count, type, peer, tag, comm, request);
}

int MPI_Alltoallv(const void *send, const int *send_counts, const int *send_places,
                  MPI_Datatype send_type, void *receive, const int *counts, const int *places,
                  MPI_Datatype type, MPI_Comm comm)
{
    for (int peer = 0; peer < ranks; peer++) {
        observe(send, send_counts[peer], send_type, peer);
        observe(receive, counts[peer], type, peer);
    }
    return PMPI_Alltoallv(send, send_counts, send_places, send_type, receive, counts, places, type,
                          comm);
}

/* ---- Buffers ---- */

struct memory memory;

void open_memory(void)
{
    unsigned char **arrays[] = {&memory.send[ON_DEVICE], &memory.receive[ON_DEVICE],
                                &memory.send[PINNED],    &memory.receive[PINNED],
                                &memory.source,          &memory.blank};
    pumice_reservation reservations[COUNT_OF(arrays)];
    CHECK(ranks <= MOST_RANKS);
    OK(pumice_arena_create(queue, NULL, &memory.arena));
    for (int i = 0; i < COUNT_OF(arrays); i++) {
        pumice_reserve_params params = {sizeof params, ROOM,
                                        i < 2 ? PUMICE_MEMORY_COMMUNICATION : PUMICE_MEMORY_PINNED};
        OK(pumice_arena_reserve(memory.arena, &params, &reservations[i]));
    }
    OK(pumice_arena_instantiate(memory.arena));
    for (int i = 0; i < COUNT_OF(arrays); i++)
        OK(pumice_arena_get(memory.arena, reservations[i], (void **)arrays[i], NULL));
    memset(memory.blank, UNTOUCHED, ROOM);
    CHECK((memory.send[PAGEABLE] = malloc(ROOM)) && (memory.receive[PAGEABLE] = malloc(ROOM)));
}

void close_memory(void)
{
    OK(pumice_arena_destroy(memory.arena));
    free(memory.send[PAGEABLE]);
    free(memory.receive[PAGEABLE]);
}

const unsigned char *fetched(const void *buffer, int64_t bytes)
{
    static unsigned char found[ROOM];
    pumice_queue *other;
    OK(pumice_queue_wrap(device, NULL, NULL, &other));
    OK(pumice_copy(other, found, buffer, (uint64_t)bytes));
    OK(pumice_queue_destroy(other));
    return found;
}

/* ---- One exchange ---- */

unsigned char content(const struct trial *trial, int from, int to, int64_t at)
{
    uint64_t position = trial->salt + (uint64_t)(from * MOST_RANKS + to) * ROOM + (uint64_t)at;
    return (unsigned char)(position * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

/* Lays the shares end to end or, given a generator, in another order and with gaps. */
static void lay_out(struct trial *trial, int side, struct random *random)
{
    int first = random ? (int)random_between(random, 0, ranks - 1) : 0;
    int64_t end = 0;
    for (int i = 0; i < ranks; i++) {
        int peer = (first + i) % ranks;
        trial->offsets[side][peer] = end + (random ? random_between(random, 0, 2) : 0);
        end = trial->offsets[side][peer] + trial->counts[side][peer];
    }
    trial->extent[side] = (end + 1) * trial->params.element_bytes;
    *(side ? &trial->params.receive_counts : &trial->params.send_counts) = trial->counts[side];
    *(side ? &trial->params.receive_offsets : &trial->params.send_offsets) =
        random ? trial->offsets[side] : NULL;
}

void load(struct trial *trial, int send_kind, int receive_kind)
{
    int64_t size = trial->params.element_bytes;
    trial->kinds[0] = send_kind;
    trial->kinds[1] = receive_kind;
    trial->params.size = sizeof trial->params;
    trial->params.send = memory.send[send_kind];
    trial->params.receive = memory.receive[receive_kind];
    for (int peer = 0; peer < ranks; peer++)
        for (int64_t at = 0; at < trial->counts[0][peer] * size; at++)
            memory.source[trial->offsets[0][peer] * size + at] = content(trial, rank, peer, at);
    OK(pumice_copy(queue, trial->params.receive, memory.blank, (uint64_t)trial->extent[1]));
    OK(pumice_copy(queue, memory.send[send_kind], memory.source, (uint64_t)trial->extent[0]));
}

void load_uniform(struct trial *trial, int64_t count, int kind)
{
    static uint64_t salt;
    *trial = (struct trial){.params.element_bytes = 4, .salt = salt += 77};
    for (int side = 0; side < 2; side++) {
        for (int peer = 0; peer < ranks; peer++)
            trial->counts[side][peer] = count;
        lay_out(trial, side, NULL);
    }
    load(trial, kind, kind);
}

void check_arrival(const struct trial *trial)
{
    static unsigned char expected[ROOM];
    int64_t size = trial->params.element_bytes;
    memset(expected, UNTOUCHED, (size_t)trial->extent[1]);
    for (int peer = 0; peer < ranks; peer++)
        for (int64_t at = 0; at < trial->counts[1][peer] * size; at++)
            expected[trial->offsets[1][peer] * size + at] = content(trial, peer, rank, at);
    const unsigned char *found = fetched(trial->params.receive, trial->extent[1]);
    CHECK(memcmp(found, expected, (size_t)trial->extent[1]) == 0);
}

void draw(struct trial *trial, struct random *random)
{
    static const int64_t sizes[] = {1, 3, 8, 100}, longest[] = {0, 300, 3000, 100000};
    *trial = (struct trial){.params.element_bytes = sizes[random_between(random, 0, 3)],
                            .salt = random_bits(random)};
    int64_t most = longest[random_between(random, 0, 3)] / trial->params.element_bytes;
    for (int from = 0; from < ranks; from++)
        for (int to = 0; to < ranks; to++) {
            int64_t count = random_one_in(random, 4) ? 0 : random_between(random, 0, most);
            if (from == rank)
                trial->counts[0][to] = count;
            if (to == rank)
                trial->counts[1][from] = count;
        }
    struct random own = {random_bits(random) + (uint64_t)rank};
    lay_out(trial, 0, random_one_in(&own, 2) ? &own : NULL);
    lay_out(trial, 1, random_one_in(&own, 2) ? &own : NULL);
    bool mixed = random_one_in(random, 2);
    int send_kind = mixed ? (int)random_between(&own, 0, KINDS - 1) : ON_DEVICE;
    load(trial, send_kind, mixed ? (int)random_between(&own, 0, KINDS - 1) : ON_DEVICE);
}

/* The stand-in's device memory is the host's, so any MPI takes it. */
pumice_mpi_options way(int number)
{
    const pumice_mpi_options ways[] = {
        {.path = standin ? PUMICE_MPI_DIRECT : PUMICE_MPI_DEFAULT},
        {.path = PUMICE_MPI_STAGED, .piece_bytes = 4001},
        {.path = PUMICE_MPI_STAGED, .piece_bytes = 4096, .no_shared_memory = true},
        {.path = PUMICE_MPI_STAGED, .piece_bytes = 2048, .no_shared_memory = rank == 1},
        {.path = PUMICE_MPI_STAGED},
    };
    return ways[number];
}
