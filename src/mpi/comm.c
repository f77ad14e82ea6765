/* Creating and destroying communicators. */
#include "comm.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_PIECE = 256, PIECE = 2 << 20, LARGEST_PIECE = 64 << 20 };

/* Gives the place of a setting's value among `names`, or leaves `*chosen` if it is unset. */
static pumice_status read_setting(const char *name, const char *const *names, const char *wanted,
                                  int *chosen)
{
    const char *text = getenv(name);
    if (!text || !*text)
        return PUMICE_OK;
    for (*chosen = 0; names[*chosen]; ++*chosen)
        if (strcmp(text, names[*chosen]) == 0)
            return PUMICE_OK;
    return INVALID("%s is \"%s\": it must be %s", name, text, wanted);
}

static pumice_status read_options(const pumice_mpi_options *given, pumice_mpi_options *options)
{
    if (given)
        TRY(struct_import(options, sizeof *options, given, "pumice_mpi_options"));
    if ((unsigned)options->path > PUMICE_MPI_STAGED)
        return INVALID("path is %d, which is not a pumice_mpi_path", options->path);
    uint64_t piece = options->piece_bytes;
    if (piece && (piece < SMALLEST_PIECE || piece > LARGEST_PIECE))
        return INVALID("piece_bytes is %" PRIu64 ": it must be from %d to %d", piece,
                       SMALLEST_PIECE, LARGEST_PIECE);
    int path = 0, shared = 1;
    TRY(read_setting("PUMICE_MPI_PATH", (const char *const[]){"auto", "direct", "staged", NULL},
                     "auto, direct or staged", &path));
    TRY(read_setting("PUMICE_MPI_SHARED_MEMORY", (const char *const[]){"0", "1", NULL}, "0 or 1",
                     &shared));
    options->path = options->path ? options->path : (pumice_mpi_path)(PUMICE_MPI_AUTO + path);
    options->no_shared_memory |= !shared;
    return PUMICE_OK;
}

pumice_status check_queue(const pumice_mpi_comm *comm, const pumice_queue *queue)
{
    if (!queue)
        return INVALID("`queue` is NULL");
    if (pumice_queue_device(queue) != comm->device)
        return INVALID("the queue is not on the communicator's device");
    return PUMICE_OK;
}

static bool allocate_layout(struct layout *layout, size_t ranks)
{
    layout->counts = calloc(ranks, sizeof *layout->counts);
    layout->places = calloc(ranks, sizeof *layout->places);
    return layout->counts && layout->places;
}

static void free_layout(struct layout layout)
{
    free(layout.counts);
    free(layout.places);
}

/* The part of a communicator that a rank makes alone. */
static pumice_status prepare(pumice_mpi_comm *comm, pumice_device *device)
{
    pumice_device_info info = {.size = sizeof info};
    TRY(pumice_device_describe(device, &info));
    comm->device = device;
    comm->backend = info.backend;
    TRY_MPI(MPI_Comm_rank(comm->mpi, &comm->rank));
    TRY_MPI(MPI_Comm_size(comm->mpi, &comm->ranks));
    size_t ranks = (size_t)comm->ranks;
    comm->totals = calloc(2 * ranks, sizeof *comm->totals);
    if (!comm->totals || !allocate_layout(&comm->send, ranks) ||
        !allocate_layout(&comm->receive, ranks))
        return OUT_OF_HOST_MEMORY();
    return exchange_open(&comm->exchange, comm, comm->ranks, comm->ranks);
}

/* Every rank takes the least hopeful verdict, from a rank with a GPU if there is one. */
static pumice_status agree_on_awareness(pumice_mpi_comm *comm, pumice_mpi_path path)
{
    bool gpu = comm->backend != PUMICE_CPU;
    comm->verdict = gpu && path == PUMICE_MPI_DIRECT
                        ? (struct verdict){PUMICE_MPI_AWARE_FORCED, "the direct path was asked for"}
                        : awareness_detect(comm->backend);
    int own[2] = {(int)comm->verdict.awareness + !gpu, comm->rank}, least[2];
    TRY_MPI(MPI_Allreduce(own, least, 1, MPI_2INT, MPI_MINLOC, comm->mpi));
    TRY_MPI(MPI_Bcast(&comm->verdict, sizeof comm->verdict, MPI_BYTE, least[1], comm->mpi));
    return PUMICE_OK;
}

static pumice_status choose_path(pumice_mpi_comm *comm, const pumice_mpi_options *options)
{
    TRY(agree_on_awareness(comm, options->path));
    bool stages = comm->backend != PUMICE_CPU && options->path == PUMICE_MPI_STAGED;
    int own[2] = {stages, (int)options->piece_bytes}, most[2];
    TRY_MPI(MPI_Allreduce(own, most, 2, MPI_INT, MPI_MAX, comm->mpi));
    comm->direct = comm->verdict.awareness >= PUMICE_MPI_AWARE_FORCED && !most[0];
    if (comm->direct || comm->ranks == 1)
        return PUMICE_OK;
    return staging_open(&comm->staging, comm->mpi, comm->device, most[1] ? most[1] : PIECE,
                        !options->no_shared_memory);
}

static void tear_down(pumice_mpi_comm *comm, struct outcome *outcome)
{
    pumice_status usable = check_ranks(comm->mpi); /* MPI may have ended first */
    outcome_note(outcome, usable);
    if (usable == PUMICE_OK)
        plans_finish(comm);
    plans_abandon(comm);
    staging_close(&comm->staging, outcome);
    exchange_close(&comm->exchange);
    free_layout(comm->send);
    free_layout(comm->receive);
    free(comm->totals);
    if (usable == PUMICE_OK)
        MPI_Comm_free(&comm->mpi);
}

pumice_status pumice_mpi_comm_create(MPI_Comm ranks, pumice_device *device,
                                     const pumice_mpi_options *given, pumice_mpi_comm **out)
{
    pumice_mpi_comm draft = {0};
    TRY(check_ranks(ranks));
    TRY_MPI(MPI_Comm_dup(ranks, &draft.mpi));

    pumice_mpi_options options = {0};
    pumice_mpi_comm *comm = malloc(sizeof *comm);
    pumice_status status = !out    ? INVALID("`comm` is NULL")
                           : !comm ? OUT_OF_HOST_MEMORY()
                                   : read_options(given, &options);
    status = agree(draft.mpi, status == PUMICE_OK ? prepare(&draft, device) : status);
    if (status == PUMICE_OK)
        status = choose_path(&draft, &options);
    if (status == PUMICE_OK) {
        *comm = draft;
        comm->exchange.comm = comm;
        *out = comm;
        return PUMICE_OK;
    }
    struct outcome outcome = {0};
    outcome_note(&outcome, status);
    tear_down(&draft, &outcome);
    free(comm);
    return outcome_return(&outcome);
}

pumice_status pumice_mpi_comm_destroy(pumice_mpi_comm *comm)
{
    struct outcome outcome = {0};
    if (comm)
        tear_down(comm, &outcome);
    free(comm);
    return outcome_return(&outcome);
}

pumice_status pumice_mpi_comm_describe(const pumice_mpi_comm *comm, pumice_mpi_info *info)
{
    if (!comm)
        return INVALID("`comm` is NULL");
    pumice_mpi_info ours = {.rank = comm->rank,
                            .ranks = comm->ranks,
                            .awareness = comm->verdict.awareness,
                            .path = comm->direct ? PUMICE_MPI_DIRECT : PUMICE_MPI_STAGED,
                            .reason = comm->verdict.reason,
                            .neighbours = comm->staging.neighbours};
    return struct_export(info, &ours, sizeof ours, "pumice_mpi_info");
}
