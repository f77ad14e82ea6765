/* What the host and RDNA's kernel for f32 share. */
#pragma once

enum { FMA_DEPTH = 16 }; /* the k of a slice */

/* A block has two waves side by side, and a wave has 8 x 4 lanes. This many such pairs lie one
 * below the other. */
#define FMA_WAVES_DOWN(tile_m) ((tile_m) > 32 ? 2 : 1)
