/* The products that GEMM is measured on. The set is a distribution, and its cases are drawn from a
 * seed, so that a figure can be taken on cases that nothing was tuned for. */
#pragma once

#include "base/random.h"
#include "ops/gemm/shape.h"

/* What a kind draws a case with. */
struct draw {
    struct random random;
    int shrink; /* sizes are divided by this */
    int index;  /* of the case in its kind, by which it goes round its forms */
};

struct product_kind {
    const char *name;
    struct gemm_shape (*draw)(struct draw *);
    enum { EVERYWHERE, ON_GPUS, ON_NVIDIA } runs;
};

/* A kind without a name ends them. */
extern const struct product_kind product_kinds[];

/* A case is the same on every machine, and however many others are drawn. */
struct gemm_shape product_draw(const struct product_kind *kind, uint64_t seed, int index,
                               int shrink);

double product_flops(const struct gemm_shape *shape);
