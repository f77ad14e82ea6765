/* The groups of a weather model's Legendre transform: 137 complex fields at truncation 639. */
#pragma once

#include <math.h>

#include "base/util.h"
#include "pumice/gemm.h"

enum { LEGENDRE_WAVES = 640, LEGENDRE_FIELDS = 274 };

/* The latitudes of one hemisphere of an octahedral grid that are long enough to carry the wave.
 * The hemisphere has as many as there are waves. */
static inline int64_t latitudes_carrying(int wave, int waves)
{
    int64_t count = 0;
    for (int i = 0; i < waves; i++) {
        double cosine = sin((i + 0.5) * M_PI / 2 / waves), points = 20 + 4 * i;
        count += (points - 1) / (2 + cosine * cosine) - 1 >= wave;
    }
    return count;
}

/* A holds the polynomials, a row of latitudes for each degree, and the inverse transposes it. */
static inline void legendre_groups(bool inverse, int waves, pumice_gemm_group *groups)
{
    pumice_gemm_group next = {sizeof next, .n = LEGENDRE_FIELDS,
                              .ldb = round_up(LEGENDRE_FIELDS, 8),
                              .ldc = round_up(LEGENDRE_FIELDS, 8)};
    for (int wave = 0; wave < waves; wave++) {
        int64_t latitudes = latitudes_carrying(wave, waves), degrees = (waves - wave + 2) / 2;
        next.m = inverse ? latitudes : degrees;
        next.k = inverse ? degrees : latitudes;
        next.lda = round_up(latitudes, 8);
        groups[wave] = next;
        next.a_offset += degrees * next.lda;
        next.b_offset += next.k * next.ldb;
        next.c_offset += next.m * next.ldc;
    }
}
