#ifndef _GNU_SOURCE
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#endif
#include "staging.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "pumice/memory.h"

enum { MOST_SHARERS = 32 }; /* each pins the outboxes of all */
enum { NAME_BYTES = 64, LARGEST_PAGE = 64 << 10 };

/* ---- The node's segment ----
 *
 * MPI_Win_allocate_shared would be shorter, but where /dev/shm is small, as in containers, it ends
 * in an abort or a SIGBUS. */

static int create_file(char name[NAME_BYTES], size_t bytes)
{
    static atomic_int made;
    snprintf(name, NAME_BYTES, "/pumice-%ld-%ld-%d", (long)getpid(), (long)time(NULL), ++made);
    int file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (file >= 0 && ftruncate(file, (off_t)bytes) == 0)
        return file;
    if (file >= 0) {
        close(file);
        shm_unlink(name);
    }
    name[0] = '\0';
    return -1;
}

/* Each rank claims its own part, which puts those pages on its NUMA node. */
static char *map_file(int file, size_t bytes, size_t own_start, size_t own_bytes)
{
    if (file < 0)
        return NULL;
    void *memory = posix_fallocate(file, (off_t)own_start, (off_t)own_bytes) == 0
                       ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                       : MAP_FAILED;
    close(file);
    return memory == MAP_FAILED ? NULL : memory;
}

static bool all_say(MPI_Comm sharers, bool own)
{
    int vote = own, all = 0;
    return MPI_Allreduce(&vote, &all, 1, MPI_INT, MPI_MIN, sharers) == MPI_SUCCESS && all;
}

/* Gives the mapped and pinned segment to every sharer, or NULL to every sharer. */
static char *open_segment(MPI_Comm sharers, int local_rank, int sharer_count, size_t box,
                          pumice_device *device)
{
    char name[NAME_BYTES] = "";
    size_t bytes = (size_t)sharer_count * box;
    int file = local_rank == 0 ? create_file(name, bytes) : -1;
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, sharers);
    if (local_rank != 0 && name[0])
        file = shm_open(name, O_RDWR, 0);
    char *segment = map_file(file, bytes, (size_t)local_rank * box, box);
    bool mapped = all_say(sharers, segment);
    if (local_rank == 0 && name[0])
        shm_unlink(name); /* so that no crash leaves it behind */

    bool pinned = mapped && pumice_pin(device, segment, bytes) == PUMICE_OK;
    if (all_say(sharers, pinned))
        return segment;
    if (pinned)
        pumice_unpin(device, segment);
    if (segment)
        munmap(segment, bytes);
    return NULL;
}

static pumice_status share_outboxes(struct staging *staging, MPI_Comm sharers, int rank)
{
    int local_rank, sharer_count, sharer_ranks[MOST_SHARERS];
    TRY_MPI(MPI_Comm_rank(sharers, &local_rank));
    TRY_MPI(MPI_Comm_size(sharers, &sharer_count));
    if (sharer_count == 1)
        return PUMICE_OK;
    TRY_MPI(MPI_Allgather(&rank, 1, MPI_INT, sharer_ranks, 1, MPI_INT, sharers));
    size_t box =
        (size_t)(SLOTS * staging->piece_bytes + LARGEST_PAGE - 1) / LARGEST_PAGE * LARGEST_PAGE;
    staging->segment = open_segment(sharers, local_rank, sharer_count, box, staging->device);
    if (!staging->segment)
        return PUMICE_OK;
    staging->segment_bytes = (size_t)sharer_count * box;
    staging->neighbours = sharer_count - 1;
    for (int i = 0; i < sharer_count; i++)
        staging->outboxes[sharer_ranks[i]] = staging->segment + (size_t)i * box;
    staging->outbox = staging->outboxes[rank];
    return PUMICE_OK;
}

static pumice_status meet_neighbours(struct staging *staging, MPI_Comm ranks, bool share)
{
    MPI_Comm node, sharers;
    int rank, place;
    TRY_MPI(MPI_Comm_rank(ranks, &rank));
    TRY_MPI(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    TRY_MPI(MPI_Comm_rank(node, &place));
    TRY_MPI(MPI_Comm_split(node, share ? place / MOST_SHARERS : MPI_UNDEFINED, 0, &sharers));
    TRY_MPI(MPI_Comm_free(&node));
    if (!share)
        return PUMICE_OK;
    pumice_status status = share_outboxes(staging, sharers, rank);
    TRY_MPI(MPI_Comm_free(&sharers));
    return status;
}

/* ---- A rank's own part ---- */

static pumice_status allocate_box(const struct staging *staging, char **box)
{
    return pumice_alloc(staging->device, PUMICE_MEMORY_PINNED,
                        (uint64_t)(SLOTS * staging->piece_bytes), (void **)box);
}

static pumice_status open_own(struct staging *staging, MPI_Comm ranks)
{
    int count;
    TRY_MPI(MPI_Comm_size(ranks, &count));
    if (!(staging->outboxes = calloc((size_t)count, sizeof *staging->outboxes)))
        return OUT_OF_HOST_MEMORY();
    /* A copy kernel would have to wait for the kernels that an exchange is meant to overlap. */
    pumice_queue_options down = {
        .size = sizeof down, .name = "MPI outgoing", .copy_policy = PUMICE_COPY_ENGINE};
    pumice_queue_options up = down;
    up.name = "MPI incoming";
    TRY(pumice_queue_create(staging->device, &down, &staging->down));
    TRY(pumice_queue_create(staging->device, &up, &staging->up));
    return allocate_box(staging, &staging->inbox);
}

pumice_status staging_open(struct staging *staging, MPI_Comm ranks, pumice_device *device,
                           int64_t piece_bytes, bool share)
{
    *staging = (struct staging){.device = device, .piece_bytes = piece_bytes};
    TRY(agree(ranks, open_own(staging, ranks)));
    TRY(meet_neighbours(staging, ranks, share));
    return agree(ranks, staging->segment ? PUMICE_OK : allocate_box(staging, &staging->outbox));
}

void staging_close(struct staging *staging, struct outcome *outcome)
{
    if (!staging->device)
        return;
    outcome_note(outcome, pumice_queue_destroy(staging->down));
    outcome_note(outcome, pumice_queue_destroy(staging->up));
    outcome_note(outcome, pumice_free(staging->device, staging->inbox));
    if (staging->segment) {
        outcome_note(outcome, pumice_unpin(staging->device, staging->segment));
        munmap(staging->segment, staging->segment_bytes);
    } else {
        outcome_note(outcome, pumice_free(staging->device, staging->outbox));
    }
    free(staging->outboxes);
}
