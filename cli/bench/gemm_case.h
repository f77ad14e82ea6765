/* A product on random data, to check and to time: for GEMM's benchmark and for its tuner. */
#pragma once

#include "cli/bench/bench.h"
#include "ops/gemm/shape.h"

/* Row-major. The sets of matrices follow one another in the same three arrays. */
struct gemm_case {
    pumice_queue *queue;
    pumice_status (*enqueue)(pumice_queue *, const pumice_gemm_params *);
    pumice_gemm_params params;
    pumice_gemm_batch batch;  /* counts for nothing if there are groups */
    pumice_gemm_batch listed; /* its indirect twin */
    struct random_fill fill;
    int sets;
    int64_t lead;         /* elements of an array before its first matrix */
    int64_t set_steps[3]; /* elements of A, B and C from one set to the next */
    void **lists;         /* for an indirect batch: each set's lists of A, B and C */
    double flops;
    float *foreign; /* NULL, or memory for another kernel to work on before each call */
};

/* The memory is the job's. */
pumice_status gemm_case_of_shape(struct bench *bench, const struct gemm_shape *shape,
                                 struct gemm_case *product);

/* The groups must outlive the case, and lie in the arrays in their order. */
pumice_status gemm_case_of_groups(struct bench *bench, pumice_gemm_params params,
                                  struct gemm_case *product);

/* In a model other kernels run between the products. They know nothing of them, so no product can
 * start before the last has ended, and their time counts here too. */
pumice_status gemm_case_add_foreign_kernel(struct bench *bench, struct gemm_case *product);

/* The call for one set. It points into the case. */
pumice_gemm_params gemm_case_params(const struct gemm_case *product, int set);

/* A contender's function, whose context is the case. */
pumice_status gemm_case_enqueue(void *product, int set);

/* Runs the first set into a poisoned C, and compares a sample of it with float64. */
pumice_status gemm_case_check(struct bench *bench, struct gemm_case *product);
