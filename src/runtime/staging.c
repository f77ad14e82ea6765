#include "runtime/staging.h"

#include "backends/cpu/bytes.h"
#include "base/util.h"
#include "runtime/queue.h"

enum { SLOTS = 4 };
#define SLOT_BYTES (8 * MIB)
#define SMALLEST_PIECE (2 * MIB)

/* A copy cut into pieces that fit a slot: runs of whole rows, or parts of one long row. */
struct transfer {
    pumice_queue *queue;
    const struct copy *copy;
    int64_t piece_rows, piece_bytes, pieces_per_row, pieces;
    uint64_t moved[SLOTS]; /* the sequence number at which the engine is done with each slot */
};

static struct transfer plan_transfer(pumice_queue *queue, const struct copy *copy)
{
    int64_t rows = (int64_t)copy->rows, row_bytes = (int64_t)copy->row_bytes;
    /* A small copy still gets several pieces, or nothing would overlap. */
    int64_t most = MIN(SLOT_BYTES, MAX(SMALLEST_PIECE, round_up(rows * row_bytes / 8, 64 * KIB)));
    struct transfer transfer = {queue, copy, .piece_rows = MAX(1, most / row_bytes),
                                .piece_bytes = MIN(row_bytes, most)};
    transfer.pieces_per_row = divide_up(row_bytes, transfer.piece_bytes);
    transfer.pieces = divide_up(rows, transfer.piece_rows) * transfer.pieces_per_row;
    return transfer;
}

/* The half of a piece's journey that goes into its slot, or the half that comes out. */
static struct copy leg(const struct transfer *transfer, int64_t piece, bool into_slot)
{
    const struct copy *whole = transfer->copy;
    uint64_t row = (uint64_t)(piece / transfer->pieces_per_row * transfer->piece_rows);
    uint64_t at = (uint64_t)(piece % transfer->pieces_per_row * transfer->piece_bytes);
    char *slot = transfer->queue->device->staging.ring + piece % SLOTS * SLOT_BYTES;
    uint64_t bytes = MIN((uint64_t)transfer->piece_bytes, whole->row_bytes - at);
    struct copy part = flat_copy(slot, slot, bytes);
    part.rows = MIN((uint64_t)transfer->piece_rows, whole->rows - row);
    if (into_slot) {
        part.from = (const char *)whole->from + row * whole->from_pitch + at;
        part.from_pitch = whole->from_pitch;
    } else {
        part.to = (char *)whole->to + row * whole->to_pitch + at;
        part.to_pitch = whole->to_pitch;
    }
    return part;
}

static pumice_status engine_leg(struct transfer *transfer, int64_t piece, bool into_slot)
{
    pumice_queue *queue = transfer->queue;
    struct copy part = leg(transfer, piece, into_slot);
    TRY(queue->device->ops->copy(queue->device->chip, queue->stream, &part));
    return queue_mark(queue, &transfer->moved[piece % SLOTS]);
}

static pumice_status host_leg(const struct transfer *transfer, int64_t piece, bool into_slot)
{
    TRY(timeline_wait(&transfer->queue->timeline, transfer->moved[piece % SLOTS], UINT64_MAX));
    struct copy part = leg(transfer, piece, into_slot);
    host_copy(&part);
    return PUMICE_OK;
}

static pumice_status upload(struct transfer *transfer)
{
    for (int64_t piece = 0; piece < transfer->pieces; piece++) {
        TRY(host_leg(transfer, piece, true));
        TRY(engine_leg(transfer, piece, false));
    }
    return queue_drain(transfer->queue);
}

static pumice_status download(struct transfer *transfer)
{
    for (int64_t piece = 0, started = 0; piece < transfer->pieces; piece++) {
        for (; started < MIN(piece + SLOTS, transfer->pieces); started++)
            TRY(engine_leg(transfer, started, true));
        TRY(host_leg(transfer, piece, false));
    }
    return PUMICE_OK;
}

pumice_status staging_copy(pumice_queue *queue, const struct copy *copy, bool to_device)
{
    pumice_device *device = queue->device;
    TRY(queue_drain(queue)); /* first, so that the ring is not held idle behind long kernels */
    MUTEX_GUARD(&device->staging.lock);
    if (!device->staging.ring) {
        void *ring;
        TRY(device->ops->alloc(device->chip, PUMICE_MEMORY_PINNED, SLOTS * SLOT_BYTES, &ring));
        device->staging.ring = ring;
    }
    struct transfer transfer = plan_transfer(queue, copy);
    struct outcome outcome = {0};
    /* After a failure, the ring's next user must not meet our pieces. */
    if (!outcome_note(&outcome, to_device ? upload(&transfer) : download(&transfer)))
        device->ops->stream_synchronize(device->chip, queue->stream);
    return outcome_return(&outcome);
}

pumice_status staging_close(pumice_device *device)
{
    void *ring = device->staging.ring;
    device->staging.ring = NULL;
    return device->ops->free(device->chip, true, ring);
}
