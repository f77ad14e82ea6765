/* All-to-alls with known contents. Every rank draws the same random numbers, and so knows the whole
 * exchange. */
#pragma once

#include "base/random.h"
#include "tests/mpi/harness.h"

enum { MOST_RANKS = 16, ROOM = 4 << 20, UNTOUCHED = 0xee };

/* What MPI has been handed. */
extern struct handed {
    int64_t bytes, device_bytes;
} handed;

enum { ON_DEVICE, PINNED, PAGEABLE, KINDS };

extern struct memory {
    pumice_arena *arena;
    unsigned char *send[KINDS], *receive[KINDS];
    unsigned char *source, *blank; /* pinned, so that copies from them are not waited for */
} memory;

void open_memory(void);
void close_memory(void);

/* It uses a queue of its own, to see only what the exchange has really finished. */
const unsigned char *fetched(const void *buffer, int64_t bytes);

struct trial {
    pumice_mpi_alltoallv_params params;
    int64_t counts[2][MOST_RANKS], offsets[2][MOST_RANKS], extent[2]; /* send, receive */
    uint64_t salt;
    int kinds[2];
};

unsigned char content(const struct trial *trial, int from, int to, int64_t at);

/* The data is still on its way to the buffers when these return. */
void load(struct trial *trial, int send_kind, int receive_kind);
void load_uniform(struct trial *trial, int64_t count, int kind);
void draw(struct trial *trial, struct random *random);

void check_arrival(const struct trial *trial);

/* The options of each way that device memory can travel. */
enum { DIRECT_WAY, SHARED_WAY, UNSHARED_WAY, WAYS = 5 };
pumice_mpi_options way(int number);
