#include "cli/bench/product_set.h"

#include <math.h>

#include "base/util.h"
#include "pumice/detail/type_table.h"

/* Larger cases are drawn again. */
#define MOST_FLOPS 4e12
#define MOST_BYTES 2e9

/* The weights of open models' linear layers, as outputs by inputs. */
/* clang-format off */
static const struct layer {
    int64_t n, k;
} layers[] = {
    {12288, 4096}, {11008, 4096}, {4096, 11008},                              /* Llama 2 7B */
    {6144, 4096}, {4096, 4096}, {14336, 4096}, {28672, 4096}, {4096, 14336},  /* Llama 3 8B, Mistral 7B */
    {10240, 8192}, {8192, 8192}, {28672, 8192}, {8192, 28672},                /* Llama 3 70B */
    {4608, 3584}, {3584, 3584}, {18944, 3584}, {3584, 18944},                 /* Qwen2 7B */
    {1536, 7168}, {24576, 1536}, {7168, 16384}, {4096, 7168}, {7168, 2048},   /* DeepSeek-V3 */
    {2304, 768}, {768, 768}, {3072, 768}, {768, 3072},                        /* GPT-2, BERT, ViT */
    {3072, 1024}, {1024, 1024}, {4096, 1024}, {1024, 4096},                   /* their large forms */
    {512, 3456}, {3456, 512}, {1024, 3456}, {512, 1024}, {256, 512},          /* DLRM */
};
/* clang-format on */

/* ---- Sizes ---- */

/* Each doubling is as likely as any other. */
static int64_t between(struct draw *draw, int64_t least, int64_t most)
{
    double fraction = (random_real(&draw->random) + 1) / 2;
    return (int64_t)((double)least * pow((double)(most + 1) / (double)least, fraction));
}

static int64_t any_side(struct draw *draw, int64_t least, int64_t most)
{
    return divide_up(between(draw, least, most), draw->shrink);
}

static int64_t aligned_side(struct draw *draw, int64_t least, int64_t most)
{
    return round_up(any_side(draw, least, most), 8);
}

static int64_t batch_count(struct draw *draw, int64_t least, int64_t most)
{
    return divide_up(between(draw, least, most), (int64_t)draw->shrink * draw->shrink);
}

static pumice_type either_half(struct draw *draw)
{
    return random_one_in(&draw->random, 2) ? PUMICE_BF16 : PUMICE_F16;
}

/* ---- Kinds ---- */

static struct gemm_shape layer_at(struct draw *draw, int64_t tokens)
{
    struct layer layer = layers[random_between(&draw->random, 0, COUNT_OF(layers) - 1)];
    return (struct gemm_shape){tokens,
                               round_up(divide_up(layer.n, draw->shrink), 8),
                               round_up(divide_up(layer.k, draw->shrink), 8),
                               1,
                               either_half(draw),
                               .transpose_b = true};
}

static struct gemm_shape decoding(struct draw *draw)
{
    return layer_at(draw, between(draw, 1, 64));
}

static struct gemm_shape mixed(struct draw *draw)
{
    return layer_at(draw, any_side(draw, 65, 1500));
}

static struct gemm_shape prefill(struct draw *draw)
{
    return layer_at(draw, any_side(draw, 1500, 8192));
}

/* Of a layer's input, and of its weights. */
static struct gemm_shape gradients(struct draw *draw)
{
    bool of_weights = draw->index % 2;
    struct gemm_shape y = layer_at(draw, any_side(draw, 2048, of_weights ? 32768 : 8192));
    return of_weights ? (struct gemm_shape){y.n, y.k, y.m, 1, y.type, .transpose_a = true}
                      : (struct gemm_shape){y.m, y.k, y.n, 1, y.type};
}

/* Attention's scores, its weighted sum of values, and DLRM's interaction of features. */
static struct gemm_shape batches(struct draw *draw)
{
    pumice_type type = either_half(draw);
    if (draw->index % 3 == 2)
        return (struct gemm_shape){
            27, 27, 128, batch_count(draw, 2048, 65536), type, .transpose_b = true};
    int64_t tokens = aligned_side(draw, 128, 4096), heads = any_side(draw, 12, 512);
    int64_t width = random_one_in(&draw->random, 2) ? 64 : 128;
    return draw->index % 3
               ? (struct gemm_shape){tokens, width, tokens, heads, type}
               : (struct gemm_shape){tokens, tokens, width, heads, type, .transpose_b = true};
}

static struct gemm_shape tf32(struct draw *draw)
{
    struct gemm_shape shape = layer_at(draw, any_side(draw, 2048, 8192));
    shape.type = PUMICE_F32, shape.tf32 = true;
    return shape;
}

/* Squares, a matrix times a vector, panels, tall shapes and deep ones. */
static struct gemm_shape scientific(struct draw *draw, pumice_type type)
{
    static const struct {
        int64_t m[2], n[2], k[2]; /* the least and the most; none: the same as m */
    } forms[] = {
        {{256, 4096}},
        {{1, 1}, {1024, 16384}, {1024, 16384}},
        {{2048, 8192}, {0}, {32, 256}},
        {{20000, 500000}, {16, 256}, {16, 256}},
        {{32, 512}, {0}, {20000, 200000}},
    };
    int form = draw->index % COUNT_OF(forms);
    const int64_t *m = forms[form].m, *n = forms[form].n, *k = forms[form].k;
    struct gemm_shape shape = {m[1] == 1 ? 1 : aligned_side(draw, m[0], m[1]), .count = 1, type};
    shape.n = n[0] ? aligned_side(draw, n[0], n[1]) : shape.m;
    shape.k = k[0] ? aligned_side(draw, k[0], k[1]) : shape.m;
    int64_t layout = random_between(&draw->random, 0, shape.m == 1 ? 1 : 2);
    shape.transpose_b = layout == 1, shape.transpose_a = layout == 2;
    return shape;
}

static struct gemm_shape f32(struct draw *draw)
{
    return scientific(draw, PUMICE_F32);
}

static struct gemm_shape f64(struct draw *draw)
{
    return scientific(draw, PUMICE_F64);
}

/* Every fourth is the dot products of two arrays' rows. */
static struct gemm_shape tiny(struct draw *draw)
{
    static const pumice_type types[] = {PUMICE_F32, PUMICE_F64, PUMICE_BF16, PUMICE_F16};
    struct gemm_shape shape = {1, 1, .count = batch_count(draw, 10000, 1000000)};
    shape.type = types[random_between(&draw->random, 0, COUNT_OF(types) - 1)];
    shape.transpose_b = random_one_in(&draw->random, 2);
    if (draw->index % 4 == 3) {
        shape.k = between(draw, 16, 512);
        return shape;
    }
    shape.m = between(draw, 1, 32);
    shape.n = between(draw, 1, 32);
    shape.k = between(draw, 1, 32);
    return shape;
}

static struct gemm_shape any_tokens(struct draw *draw)
{
    return layer_at(draw, any_side(draw, 1, 8192));
}

static struct gemm_shape unaligned(struct draw *draw)
{
    struct gemm_shape shape = any_tokens(draw);
    shape.n += 2 * random_between(&draw->random, -3, 4) - 1;
    shape.k += 2 * random_between(&draw->random, -3, 4) - 1;
    return shape;
}

static struct gemm_shape invariant(struct draw *draw)
{
    struct gemm_shape shape = any_tokens(draw);
    shape.invariant = true;
    return shape;
}

const struct product_kind product_kinds[] = {
    {"decoding", decoding},
    {"mixed", mixed},
    {"prefill", prefill},
    {"gradients", gradients},
    {"batches", batches},
    {"tf32", tf32, ON_NVIDIA},
    {"single", f32},
    {"double", f64},
    {"tiny", tiny},
    {"unaligned", unaligned},
    {"invariant", invariant, ON_GPUS},
    {0},
};

double product_flops(const struct gemm_shape *shape)
{
    return 2 * (double)shape->count * (double)shape->m * (double)shape->n * (double)shape->k;
}

static double bytes_of(const struct gemm_shape *shape)
{
    int64_t values = shape->m * shape->k + shape->n * shape->k + shape->m * shape->n;
    return (double)shape->count * (double)values * pumice_type_bytes(shape->type);
}

struct gemm_shape product_draw(const struct product_kind *kind, uint64_t seed, int index,
                               int shrink)
{
    uint64_t place = (uint64_t)(kind - product_kinds) << 32 | (uint64_t)index;
    struct draw draw = {
        {random_bits(&(struct random){seed}) ^ random_bits(&(struct random){~place})},
        shrink,
        index};
    struct gemm_shape shape;
    do
        shape = kind->draw(&draw);
    while (product_flops(&shape) > MOST_FLOPS || bytes_of(&shape) > MOST_BYTES);
    shape.aligned = shape_aligns_itself(&shape);
    return shape;
}
