/* An operand of `pumice gemm`: its file, and that of its scales. */
#pragma once

#include "cli/job.h"

struct gemm_file {
    bool is_b;
    const char *spec, *scale_spec; /* the second may be NULL */
    bool transpose;

    struct tensor *tensor, *factors;
    bool is_vector;   /* it stands for one line, whose axis the result lacks */
    bool is_stack;    /* it has a matrix for each product of a batch, or for each group */
    int batch_rank;   /* the axes before a matrix's two */
    int64_t count;    /* of matrices */
    int64_t lines, k; /* a line is a row of op(A), or a column of op(B) */
    pumice_gemm_scale scale;
};

/* Opens both files, and checks that their shapes fit each other. */
pumice_status gemm_file_open(struct job *job, struct gemm_file *file, bool has_ends);

/* The type to multiply it in, given --type or 0. Codes that have scales are not widened. */
pumice_type gemm_file_type(const struct gemm_file *file, pumice_type asked);

/* Puts it where the device can read it. `*scale` is left alone if there is none. */
pumice_status gemm_file_place(struct job *job, struct gemm_file *file, pumice_type type,
                              const void **data, const pumice_gemm_scale **scale);
