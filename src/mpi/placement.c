/* A GPU for each rank, by its place on the node. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "failure.h"

enum { MOST_GPUS = 128 };

static pumice_status place_on_node(MPI_Comm ranks, int *place)
{
    MPI_Comm node;
    TRY_MPI(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    TRY_MPI(MPI_Comm_rank(node, place));
    TRY_MPI(MPI_Comm_free(&node));
    return PUMICE_OK;
}

/* Leaves `*device` as it is if none of the vendor's GPUs has kernels. */
static pumice_status choose_round_robin(pumice_backend backend, int place, pumice_device **device)
{
    pumice_device *usable[2][MOST_GPUS]; /* discrete, and integrated */
    int gpus, counts[2] = {0};
    TRY(pumice_device_count(backend, &gpus));
    for (int i = 0; i < gpus && i < MOST_GPUS; i++) {
        char name[32];
        pumice_device *gpu;
        pumice_device_info info = {.size = sizeof info};
        snprintf(name, sizeof name, "%s:%d", backend == PUMICE_CUDA ? "cuda" : "hip", i);
        TRY(pumice_device_open(name, &gpu));
        TRY(pumice_device_describe(gpu, &info));
        if (pumice_device_supported(gpu) == PUMICE_OK)
            usable[info.integrated][counts[info.integrated]++] = gpu;
    }
    int kind = counts[0] ? 0 : 1;
    if (counts[kind])
        *device = usable[kind][place % counts[kind]];
    return PUMICE_OK;
}

static pumice_status choose(int place, pumice_device **device)
{
    pumice_device_info info = {.size = sizeof info};
    TRY(pumice_device_open(NULL, device));
    TRY(pumice_device_describe(*device, &info));
    const char *setting = getenv("PUMICE_DEVICE");
    if (info.backend != PUMICE_CPU && !(setting && strchr(setting, ':')))
        TRY(choose_round_robin(info.backend, place, device));
    return pumice_device_make_current(*device);
}

pumice_status pumice_mpi_device_open(MPI_Comm ranks, pumice_device **device)
{
    int place;
    pumice_device *chosen = NULL;
    TRY(check_ranks(ranks));
    TRY(place_on_node(ranks, &place));
    TRY(agree(ranks, device ? choose(place, &chosen) : INVALID("`device` is NULL")));
    *device = chosen;
    return PUMICE_OK;
}
