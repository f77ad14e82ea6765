/* A product as every GEMM kernel sees it. C is row-major: a column-major call has been turned into
 * its transpose, B'A'. */
#pragma once

#include <stdbool.h>

#include "pumice/types.h"

/* A has m lines and B has n, each of k values. */
struct gemm_operand {
    const void *data;
    int64_t stride;
    bool k_contiguous; /* stored line by line; otherwise k by k */
};

typedef struct {
    int64_t m, n, k; /* k is 0 if alpha is, and alpha if k is */
    struct gemm_operand a, b;
    void *c;
    int64_t ldc;
    const void *bias;
    double alpha, beta;
    pumice_type type, c_type;
    bool bias_by_row, relu;
} gemm_args;

/* ---- Hopper ---- */

enum {
    HOPPER_TILE_M = 128,
    HOPPER_BOX = 64,        /* a tensor copy loads this many lines by this many k */
    HOPPER_STORE_ROWS = 16, /* and stores this many rows by HOPPER_BOX columns */
    HOPPER_STAGE_ROOM = 192 * 1024,
    HOPPER_PATCH_BYTES = 4096, /* each of 8 warps' room for its output */
    HOPPER_SHARED_BYTES = HOPPER_STAGE_ROOM + 8 * HOPPER_PATCH_BYTES + 2048,
};

struct tensor_map {
    _Alignas(64) uint64_t words[16];
};

typedef struct {
    struct tensor_map a_map, b_map, c_map;
    gemm_args gemm;
    int32_t tile_rows, tile_columns; /* a tile row is as high as a cluster's tiles together */
    bool plain_store;                /* C = alpha A B in 16 bits, and c_map describes it */
} hopper_args;
