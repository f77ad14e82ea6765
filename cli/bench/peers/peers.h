/* Other libraries' GEMM, to time beside Pumice's. They are opened at run time, so building needs
 * none of them. */
#pragma once

#include "cli/bench/bench.h"

enum { MOST_PEERS = 2 };

/* One way to have a library multiply. It puts its work on the queue's stream, and is given only
 * row-major products with alpha 1 and beta 0, in a strided batch or in groups. */
struct gemm_peer {
    const char *name;
    pumice_status (*enqueue)(pumice_queue *queue, const pumice_gemm_params *params);
    bool direct; /* it cannot be captured */
};

/* A list that is not full ends without a name. */
struct gemm_peers {
    char version[128];
    struct gemm_peer of_batches[MOST_PEERS], of_groups[MOST_PEERS];
};

/* Opens the usual library for the device: cuBLAS, rocBLAS or OpenBLAS. */
pumice_status peers_open(struct bench *bench, struct gemm_peers *peers);

/* ---- For each library's file ---- */

pumice_status cublas_open(struct bench *bench, struct gemm_peers *peers);
pumice_status rocblas_open(struct bench *bench, struct gemm_peers *peers);
pumice_status openblas_open(struct bench *bench, struct gemm_peers *peers);

struct peer_symbol {
    const char *name;
    void *slot;
};

/* Opens the first of the files that is there, and finds the symbols in it. NULL ends the files. */
pumice_status peer_load(const char *const *files, const struct peer_symbol *symbols, int count);

/* Returns from the caller if a vendor's call fails. */
#define CHECK(call)                                                                   \
    do {                                                                              \
        int code = (call);                                                            \
        if (code)                                                                     \
            return FAILURE(PUMICE_DRIVER_ERROR, "status %d from %.30s", code, #call); \
    } while (0)

/* The number 1, in the type that products of `type` are summed in. */
const void *one_for(pumice_type type);

static inline char *element_at(const void *array, pumice_type type, int64_t offset)
{
    return (char *)array + offset * pumice_type_bytes(type);
}
