/* What the cuBLAS and cuBLASLt halves of libpumice_cublas share. The numbers are those of
 * cublas_api.h and library_types.h. */
#pragma once

#include "compat/layers/product.h"

enum {
    CUDA_R_32F = 0,
    CUDA_R_64F = 1,
    CUDA_R_16F = 2,
    CUDA_R_8I = 3,
    CUDA_C_32F = 4,
    CUDA_C_64F = 5,
    CUDA_R_32I = 10,
    CUDA_R_16BF = 14,
    CUDA_R_8F_E4M3 = 28,
    CUDA_R_8F_E5M2 = 29,
};
enum { CUBLAS_POINTER_MODE_HOST = 0, CUBLAS_POINTER_MODE_DEVICE = 1 };

pumice_type type_from_cuda(int type);

/* Fills in the transposes, types and precision. False if the product is not one for Pumice. C may
 * still be NULL. */
bool cublas_interpret(const struct product *product, struct config *config);

/* Runs the product on the thread's device, given the rest of its config. False if it did not. */
bool cublas_run(const struct product *product, struct config *config);
