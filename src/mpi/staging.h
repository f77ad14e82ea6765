/* The pinned memory and the queues of the staged path.
 *
 * A rank copies outgoing pieces into its outbox. The outboxes of a node's ranks lie in one segment
 * that all of them map and pin, so a neighbour's GPU reads a piece where it lies, and no CPU copies
 * it. Pieces from other ranks arrive in the inbox. */
#pragma once

#include "failure.h"

enum { SLOTS = 8 }; /* pieces in a box */

struct staging {
    pumice_device *device;
    pumice_queue *down, *up; /* two, so that both directions of the link are busy */
    int64_t piece_bytes;
    char *outbox, *inbox;

    char *segment; /* NULL if the outbox is the rank's own */
    size_t segment_bytes;
    char **outboxes; /* by rank: a neighbour's, else NULL */
    int neighbours;
};

/* Collective. If a node's ranks cannot share memory, they do without. staging_close follows even
 * a failure. */
pumice_status staging_open(struct staging *staging, MPI_Comm ranks, pumice_device *device,
                           int64_t piece_bytes, bool share);

void staging_close(struct staging *staging, struct outcome *outcome);
