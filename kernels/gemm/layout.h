/* Which way the operands of a product lie in memory. */
#pragma once

/* The rows of tiles that are numbered together. A chip has 60 to 130 tiles in progress, and this is
 * near the root. */
enum { TILE_BAND = 8 };

/* In BLAS's letters, for row-major A and B. An A that is N, and a B that is T, are K-major. */
enum gemm_layout { LAYOUT_ANY, LAYOUT_NN, LAYOUT_NT, LAYOUT_TN, LAYOUT_TT };

#define LAYOUT_OF(a_k_major, b_k_major) \
    ((enum gemm_layout)(LAYOUT_NN + 2 * !(a_k_major) + (b_k_major)))
#define A_K_MAJOR_IN(layout) ((layout) == LAYOUT_NN || (layout) == LAYOUT_NT)
#define B_K_MAJOR_IN(layout) ((layout) == LAYOUT_NT || (layout) == LAYOUT_TT)
