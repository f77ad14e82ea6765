/* The host's side of kernels/gemm/amd_matrix/: MFMA on CDNA, and WMMA on RDNA3 and RDNA4. */
#include "ops/gemm/gemm.h"

static const char *flush_refusal(const struct gemm_call *call)
{
    return call->avoids_flush ? "takes subnormals for zero on this chip" : NULL;
}

static const char *mfma32_refusal(const struct gemm_call *call)
{
    return call->avoids_flush ? NULL : "takes only f16 and bf16 with PUMICE_KEEP_SUBNORMALS";
}

#define FAMILY(family) \
    .modules = (family), .resident = 3, .cost = usual_cost, .enqueue = gemm_enqueue_tiles

const struct gemm_family mfma_family = {FAMILY(FAMILY_GEMM_MFMA), .arithmetic = "mfma",
                                        .refusal = flush_refusal};
const struct gemm_family mfma32_family = {FAMILY(FAMILY_GEMM_MFMA32), .arithmetic = "mfma32",
                                          .refusal = mfma32_refusal};
const struct gemm_family wmma_family = {FAMILY(FAMILY_GEMM_WMMA), .arithmetic = "wmma",
                                        .refusal = flush_refusal};
