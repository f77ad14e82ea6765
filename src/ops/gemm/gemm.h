/* GEMM kernels, as selection sees them. A family is the host code that a set of kernels shares, and
 * has a file in families/. */
#pragma once

#include "kernels/gemm/args.h"
#include "ops/checks.h"
#include "ops/gemm/cost.h"
#include "ops/launcher.h"
#include "pumice/gemm.h"

enum {
    HOST_ARGUMENT_BYTES = 640, /* the most that gemm_run_on_host takes */
    /* Choices are cached by shape, so no kernel may refuse a stride or a step below this. */
    USUAL_STRIDE_LIMIT = 1 << 29,
};

struct gemm_kernel {
    struct kernel_info info;
    const struct gemm_family *family;
    int tile_m, tile_n;
    struct tile_times times;
};

/* What a kernel that reads complex operands in place must know, besides the real product of m x 2n
 * x 2k that has the same C. */
struct complex_operands {
    bool a_conjugated, b_conjugated;
    double factor_re, factor_im; /* of the product, besides alpha */
};

struct gemm_call {
    pumice_queue *queue;
    gemm_work work;            /* a `count` of 0 means that there is nothing to do */
    struct gemm_group *groups; /* in the thread's buffer, after HOST_ARGUMENT_BYTES of room */
    bool tf32;                 /* allowed, and the operands are f32 */
    bool avoids_flush;         /* subnormal halves must count, on a chip that can flush them */
    bool invariant;            /* PUMICE_BATCH_INVARIANT */
    double outputs, products;  /* elements of C, and multiplications, in all */
    const struct complex_operands *interleaved; /* or NULL, if they are real */
    const struct gemm_kernel *kernel;
    char *workspace; /* the family's part */
};

/* What the blocks of a cluster share: their loads of B, or the k of one tile. */
enum cluster_use { NO_CLUSTER, CLUSTER_MULTICAST, CLUSTER_SPLIT_K };

struct gemm_family {
    /* On a GPU: its modules in kernels/manifest.cmake, and about how many of its blocks a compute
     * unit runs at once. Without that, k is never split. */
    enum family modules;
    int resident;
    bool needs_alignment; /* of every row to 16 bytes, so that even a small operand is repacked */
    bool reads_complex;   /* operands, as they lie */
    bool reads_skewed;    /* lines of B, as kernels/gemm/mma_nt/skew.h tells */
    bool reads_ends;      /* itself, and so needs no table made of them */

    /* NULL, or a name for the way in which it rounds and orders its sums. In batch-invariant calls
     * all kernels with one name give an element the same bits, whatever the shape and the layout.
     * Between them they must accept every shape and alignment. */
    const char *arithmetic;

    double (*cost)(struct cost_query);
    /* Needs the queue's lock. On a GPU it is given the `gemm` kernel of the call's module. */
    pumice_status (*enqueue)(const struct gemm_call *, const pumice_kernel *);

    /* The rest may be NULL. */
    /* Why the kernel cannot do this product, or NULL. The manifest says which types it takes. */
    const char *(*refusal)(const struct gemm_call *);
    /* Its module, if that does not go by the kernel's tile. */
    struct variant (*variant)(const struct gemm_call *, pumice_type);
    enum cluster_use (*cluster_use)(const struct gemm_call *);
    int64_t (*workspace_bytes)(const struct gemm_call *);
    pumice_status (*load)(const struct gemm_call *); /* the other kernels that it will launch */
};

extern const struct gemm_family hopper_family, hopper_swapped_family, hopper_tf32_family,
    mma_nt_family, decode_family, mma_family, dmma_family, tf32_family, mfma_family, mfma32_family,
    wmma_family, fma_family, skinny_family, small_family, tiny_family, vector_family,
    portable_family, cpu_family, reference_family;

/* For operands of one type, which is f16, bf16, f32 or f64. */
pumice_status gemm_check_types(pumice_type type, pumice_type c_type);
pumice_status gemm_check_real_scalars(pumice_type type, double alpha_imaginary,
                                      double beta_imaginary);
pumice_status gemm_check_options(pumice_precision precision, uint64_t flags);

/* Checks a caller's parameters, and restates them in `call` for the kernels. */
pumice_status gemm_check(const pumice_gemm_params *given, pumice_gemm_params *params,
                         struct gemm_call *call);

/* Its parts for operands of 8 bits (check_scales.c). The first fills in the default types. */
pumice_status check_eight_bit_types(pumice_gemm_params *params);
pumice_status check_scales(const pumice_gemm_params *params, gemm_work *work);

struct kernel_list gemm_kernels(void);

/* Whether the products differ in size, by groups or by ends. */
static inline bool is_grouped(const struct gemm_call *call)
{
    return call->groups || call->work.ends.axis;
}

static inline bool has_eight_bits(const struct gemm_call *call)
{
    return is_eight_bit(call->work.first.a.type) || is_eight_bit(call->work.first.b.type);
}

static inline bool is_int8_product(const struct gemm_call *call)
{
    return call->work.first.a.type == PUMICE_I8 && call->work.first.b.type == PUMICE_I8;
}

/* The strides and steps of A and B in bytes, ORed, so that the low bits give their alignment. */
static inline int64_t operand_stride_bits(const gemm_work *work)
{
    const gemm_args *args = &work->first;
    return (args->a.stride | work->a_step) * pumice_type_bytes(args->a.type) |
           (args->b.stride | work->b_step) * pumice_type_bytes(args->b.type);
}

/* Whether the kernel of that name, or with NULL any, reads complex operands with such parts on the
 * device (families/mma.c). */
bool dmma_takes_complex(const pumice_device *device, pumice_type part, const char *name);

/* Does a small, plain product on the CPU at once, or returns false (families/cpu_shortcut.c). */
bool gemm_take_shortcut(pumice_queue *queue, const pumice_gemm_params *params);

/* ---- What the families share (launch.c) ---- */

static inline int accumulator_bytes(const gemm_work *work)
{
    return pumice_type_bytes(type_info(work->first.a.type).accumulator);
}

static inline enum cluster_use cluster_use(const struct gemm_call *call)
{
    const struct gemm_family *family = call->kernel->family;
    return family->cluster_use ? family->cluster_use(call) : NO_CLUSTER;
}

/* A variant's `b_type`. It is the call's only if `type` is, and they differ. */
static inline pumice_type other_b_type(const struct gemm_call *call, pumice_type type)
{
    const gemm_args *args = &call->work.first;
    return type == args->a.type && type != args->b.type ? args->b.type : PUMICE_DEFAULT_TYPE;
}

/* The module of the call's kernel, for operands of that type. */
struct variant gemm_variant(const struct gemm_call *call, pumice_type type);

/* The tiles that cover every C; with ends, the most that there can be. */
int64_t gemm_tiles(const struct gemm_call *call);

/* The whole call: the table of groups, the family's kernel, and the sum of the splits. */
int64_t gemm_workspace_bytes(const struct gemm_call *call);
pumice_status gemm_load(const struct gemm_call *call);
pumice_status gemm_enqueue(struct gemm_call *call, char *workspace);

/* Launches any of GEMM's kernels. They are all written for PDL, which is used where the chip has
 * it. */
pumice_status gemm_launch(pumice_queue *queue, const pumice_kernel *kernel, struct launch launch);

/* The whole `enqueue` of a plain family, which launches a block for each tile and split. */
pumice_status gemm_enqueue_tiles(const struct gemm_call *call, const pumice_kernel *kernel);

/* As queue_run, with the table of groups after the arguments, so that a graph keeps both. The
 * function finds it again with gemm_find_groups. */
pumice_status gemm_run_on_host(const struct gemm_call *call, const char *name,
                               host_function *function, const void *arguments, size_t bytes);
void gemm_find_groups(gemm_work *work, const void *arguments, size_t bytes);

/* ---- Operands that are not aligned to 16 bytes (repack.c) ---- */

/* Whether a call of that shape has such copies made. */
bool repack_is_expected(struct cost_query query);

/* Whether an unaligned B stays where it is, and A is copied once for each skew instead: as far as
 * the shape tells, and in fact. */
bool repack_may_skew(const struct gemm_call *call);
bool repack_skews(const struct gemm_call *call);

/* The room for aligned copies of A and B, as far as they need them. */
int64_t repack_bytes(const struct gemm_call *call);
pumice_status repack_load(const struct gemm_call *call);

/* Makes those copies in the family's workspace, and points `work` at them. */
pumice_status repack(const struct gemm_call *call, gemm_work *work);
