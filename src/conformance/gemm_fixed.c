/* GEMM's fixed cases, which between them launch every module of every kernel. */
#include <string.h>

#include "conformance/gemm.h"

/* The types that a case runs in, of those that the kernel takes. */
enum types {
    EACH_PLAIN,     /* f16, bf16, f32 and f64 */
    EACH_EIGHT_BIT, /* a pair for each module that such pairs reach; on the CPU, every pair */
    ONE_EIGHT_BIT,
    ANY_ONE,
};

enum scaling { UNSCALED, BY_LINES, BY_BLOCKS /* A's 1 x 128, and B's 128 x 128 */ };

static const struct fixed_case {
    const char *family; /* that it is for, or "" */
    int layouts;        /* so many of NN, NT, TN and TT, or with 8 bits of NT, NN, TT and TN */
    int m, n, k, splits, compute_units;
    const char *path;
    enum kind kind;
    bool unaligned;
    int count; /* if more than one */
    enum types types;
    enum scaling scaling;
    pumice_ragged ragged;
    bool starts_aligned;
} fixed_cases[] = {
    {"", 4, 24, 40, 72, 1, 2},
    {"", 1, 9, 11, 37, 1, 2, .unaligned = true}, /* repacked, on NVIDIA */
    {"", 1, 8, 8, 24, 1, 2, .kind = GROUPED},
    {"", 1, 8, 8, 192, 3, 2}, /* split-K through the workspace */
    {"", 1, 20, 24, 48, 1, 2, .types = EACH_EIGHT_BIT, .scaling = BY_LINES},
    {"", 1, 8, 16, 144, 1, 2, .types = EACH_EIGHT_BIT, .scaling = BY_BLOCKS},
    {"", 4, 9, 11, 21, 1, 2, .unaligned = true, .types = ONE_EIGHT_BIT},
    {"", 1, 8, 8, 144, 2, 2, .types = ONE_EIGHT_BIT},
    {"", 1, 24, 16, 16, 1, 2, .kind = DIVIDED, .count = 3, .types = ANY_ONE, .scaling = BY_LINES},
    {"", 1, 16, 16, 48, 1, 2, .kind = DIVIDED, .count = 3, .types = ANY_ONE,
     .ragged = PUMICE_RAGGED_K},
    {"tiny", 4, 3, 5, 2, 1, 1, .kind = STRIDED, .count = 200},
    {"small", 4, 3, 5, 2, 1, 1, .kind = STRIDED, .count = 200},
    {"small", 4, 17, 35, 41, 1, 1, .kind = STRIDED, .count = 13,
     .unaligned = true},               /* by mma.sync */
    {"decode", 2, 9, 20, 3208, 1, 64}, /* with the most warps, and several rounds */
    {"decode", 2, 3, 140, 1101, 1, 2, .unaligned = true},
    {"vector", 2, 1, 5, 4200, 1, 64},       /* with the most parts */
    {"mma-nt-16x32", 2, 9, 20, 1304, 1, 2}, /* each deep enough to go round its stages */
    {"mma-nt-32x64", 2, 19, 40, 648, 1, 2},
    {"mma-nt-64x128", 2, 35, 40, 328, 1, 2},
    {"mma-nt-128x128", 2, 70, 72, 264, 1, 2},
    {"mma-nt-16x32", 2, 9, 270, 1021, 2, 2, .unaligned = true, .starts_aligned = true}, /* skewed */
    {"mma-nt", 2, 11, 75, 259, 1, 2, .unaligned = true, .starts_aligned = true},
    {"dmma", 4, 20, 36, 136, 1, 2},
    {"dmma", 1, 650, 8, 12, 1, 1}, /* several tiles for each block */
    {"mma-nt-8x32", 1, 5, 20, 2576, 1, 2, .types = EACH_EIGHT_BIT, .scaling = BY_BLOCKS},
    {"mma-nt-16x32", 1, 9, 20, 1296, 1, 2, .types = EACH_EIGHT_BIT, .scaling = BY_BLOCKS},
    {"mma-nt-32x64", 1, 19, 40, 1296, 1, 2, .types = EACH_EIGHT_BIT, .scaling = BY_LINES},
    {"mma-nt-64x128", 1, 35, 40, 528, 1, 2, .types = EACH_EIGHT_BIT, .scaling = BY_BLOCKS},
    {"mma-nt-128x128", 1, 70, 136, 528, 1, 2, .types = EACH_EIGHT_BIT, .scaling = BY_BLOCKS},
    {"mfma", 4, 19, 70, 264, 1, 2}, /* deep enough for each layout's steady loop */
    {"wmma", 4, 19, 70, 264, 1, 2},
    {"fma", 4, 19, 70, 72, 1, 2},
    {"mfma-32x128", 1, 256, 256, 3, 1, 2, .unaligned = true}, /* large enough to be repacked */
    {"wmma-32x128", 1, 256, 256, 3, 1, 2, .unaligned = true},
    {"hopper", 4, 200, 264, 520, 1, 2}, /* several tiles for each block */
    {"hopper", 1, 264, 392, 776, 1, 2}, /* and a backlog at the slower pace */
    {"hopper", 1, 200, 264, 528, 1, 2, .types = EACH_EIGHT_BIT, .scaling = BY_LINES},
    {"hopper", 1, 200, 264, 528, 1, 2, .types = EACH_EIGHT_BIT, .scaling = BY_BLOCKS},
    {"hopper", 4, 700, 264, 272, 1, 2, .kind = DIVIDED, .count = 5},
    {"hopper", 4, 200, 136, 720, 1, 2, .kind = DIVIDED, .count = 5, .ragged = PUMICE_RAGGED_K},
    {"hopper", 1, 700, 264, 272, 1, 2, .kind = DIVIDED, .count = 5, .types = EACH_EIGHT_BIT,
     .scaling = BY_LINES},
    {"hopper", 1, 200, 72, 1152, 3, 2},
    {"hopper", 1, 72, 72, 192, 3, 64},
    {"hopper", 1, 72, 72, 512, 8, 64},
    {"hopper-128x64", 4, 512, 512, 520, 1, 8, "multicast clusters"},
    {"hopper-64x64", 1, 512, 512, 528, 1, 8, .types = EACH_EIGHT_BIT},
    {"hopper-64x64", 4, 512, 512, 256, 1, 8, "multicast clusters"},
    {"hopper-swapped-64x64", 4, 512, 512, 256, 1, 8, "multicast clusters"},
    {"hopper-64x64", 1, 72, 72, 192, 3, 64, "cluster split-K"},
    {"hopper-swapped-64x64", 1, 72, 72, 512, 8, 64, "cluster split-K"},
};

/* The second group is empty, and the last ends short of the size. */
static void fix_ends(struct product *product)
{
    int64_t size = *ragged_size(product, product->items);
    for (int i = 0; i < product->count; i++)
        product->ends[i] = (int32_t)((size - 1) * (i == 1 ? 1 : i + 1) / product->count);
}

static void make_product(const struct trial *trial, struct product *product,
                         const struct fixed_case *fixed, struct pair pair, int layout)
{
    start_product(trial, product, pair, fixed->splits);
    bool has_eight_bits = is_eight_bit(pair.a) || is_eight_bit(pair.b);
    product->params.transpose_a = layout & 2;
    product->params.transpose_b = (layout & 1) != has_eight_bits;
    product->kind = fixed->kind;
    product->batch.ragged = fixed->ragged;
    product->count = MAX(fixed->count, 1);
    int m = fixed->types != EACH_PLAIN && strstr(trial->kernel, "vector") ? 1 : fixed->m;
    for (int i = 0; i < product->count; i++)
        product->items[i] = (struct item){m, fixed->n, fixed->k};
    if (fixed->kind == DIVIDED)
        fix_ends(product);
    if (fixed->scaling) {
        int64_t depth = fixed->scaling == BY_BLOCKS ? SHARING : 0;
        add_scale(product, A, 1, depth);
        add_scale(product, B, depth ? SHARING : 1, depth);
    }
}

static bool is_wanted(enum types types, struct pair pair)
{
    bool has_eight_bits = is_eight_bit(pair.a) || is_eight_bit(pair.b);
    return go_together(pair) && (types == ANY_ONE || has_eight_bits == (types != EACH_PLAIN));
}

/* The modules that a case has reached, in one layout. */
struct reached {
    int count;
    const void *modules[64];
};

static bool is_new(struct reached *reached, const struct fixed_case *fixed, const void *module)
{
    if (fixed->types == EACH_PLAIN || (fixed->types == EACH_EIGHT_BIT && !module))
        return true;
    for (int i = 0; i < reached->count; i++)
        if (fixed->types != EACH_EIGHT_BIT || reached->modules[i] == module)
            return false;
    reached->modules[reached->count++] = module;
    return true;
}

static pumice_status run_fixed(struct trial *trial, const struct fixed_case *fixed, int layout)
{
    struct reached reached = {0};
    struct product product;
    trial->aligned = !fixed->unaligned, trial->starts_aligned = fixed->starts_aligned;
    FOR_EACH_TYPE (a)
        FOR_EACH_TYPE (b) {
            const void *module;
            if (!is_wanted(fixed->types, (struct pair){a, b}))
                continue;
            make_product(trial, &product, fixed, (struct pair){a, b}, layout);
            if (kernel_takes(trial, &product, &module) && is_new(&reached, fixed, module))
                TRY(trial_end_case(
                    trial, run_on_units(trial, &product, fixed->compute_units, fixed->path)));
        }
    return PUMICE_OK;
}

pumice_status sweep_gemm(struct trial *trial)
{
    for (const struct fixed_case *fixed = fixed_cases; fixed < fixed_cases + COUNT_OF(fixed_cases);
         fixed++) {
        bool applies = strncmp(trial->kernel, fixed->family, strlen(fixed->family)) == 0;
        for (int layout = 0; layout < fixed->layouts && applies; layout++)
            TRY(run_fixed(trial, fixed, layout));
    }
    return PUMICE_OK;
}
