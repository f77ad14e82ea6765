/* A case for GEMM of real types: one product, a batch, groups, or a batch that ends divide. With
 * beta 0, C starts as NaN; with alpha 0, so do A, B and their scales. The items of a call lie one
 * below the other in the same arrays. */
#pragma once

#include "base/number.h"
#include "base/util.h"
#include "conformance/trial.h"

enum { USUAL_ITEMS = 4, MOST_ITEMS = 300, SHARING = 128 /* lines or k with one factor */ };
enum role { A, B, C, BIAS, ROLES };
enum kind { SINGLE, STRIDED, INDIRECT, GROUPED, DIVIDED };

struct item {
    int64_t m, n, k;
    int64_t first_row[ROLES];
    int64_t top, left, first_k; /* where ends put it in the whole */
};

struct product {
    pumice_gemm_params params;
    pumice_gemm_batch batch;
    pumice_gemm_group groups[USUAL_ITEMS];
    pumice_gemm_scale scales[2]; /* of A and B. Until there are arrays, they have only a form */
    char kernel[64];
    enum kind kind;
    double alpha, beta;
    bool has_bias, has_device_scalars;
    int count;
    struct item items[MOST_ITEMS]; /* until there are arrays, ends have not divided them */
    int32_t ends[MOST_ITEMS];
    struct array *arrays[ROLES], *scale_arrays[2];
};

struct pair {
    pumice_type a, b;
};

static inline pumice_type type_of(const pumice_gemm_params *p, enum role role)
{
    return role == A ? p->type : role == B ? p->b_type : p->c_type;
}

/* Whether op(A), op(B) or C lies in its array as its transpose. */
static inline bool is_flipped(const pumice_gemm_params *p, enum role role)
{
    bool by_columns = p->layout == PUMICE_COLUMN_MAJOR;
    return role != BIAS && by_columns != (role == A ? p->transpose_a : role == B && p->transpose_b);
}

/* The size of an item that ends divide. */
static inline int64_t *ragged_size(const struct product *product, struct item *item)
{
    pumice_ragged axis = product->batch.ragged;
    return axis == PUMICE_RAGGED_M ? &item->m : axis == PUMICE_RAGGED_N ? &item->n : &item->k;
}

/* ---- Making and running a case (gemm.c) ---- */

bool go_together(struct pair pair);

/* C = A B by the trial's kernel, into the pair's default type. */
void start_product(const struct trial *trial, struct product *product, struct pair pair,
                   int splits);

/* Gives an operand a scale, if it has 8 bits. */
void add_scale(struct product *product, enum role role, int64_t lines, int64_t depth);

/* Whether the kernel would take the case if its arrays were aligned. If so, `*module` is the one
 * that it would launch, or NULL on the CPU. This needs no arrays, and so costs next to nothing. */
bool kernel_takes(const struct trial *trial, const struct product *product, const void **module);

/* Runs it on at most so many compute units. `path`, unless NULL, is what the plan must say that the
 * case was written to reach. */
pumice_status run_on_units(struct trial *trial, struct product *product, int units,
                           const char *path);

/* ---- Its arrays (gemm_arrays.c), and its results (gemm_check.c) ---- */

/* Fills the arrays, completes the parameters, and divides the items. */
pumice_status draw_gemm_arrays(struct trial *trial, struct product *product);

pumice_status check_gemm_results(const struct product *product);
