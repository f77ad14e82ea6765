/* The host's side of the two families that every GPU has: kernels/gemm/portable/ and skinny/. */
#include "ops/gemm/gemm.h"

/* f16 goes through the chip's dot product, if it has one. */
static const char *refusal(const struct gemm_call *call)
{
    pumice_type type = call->work.first.a.type;
    if (call->avoids_flush && type == PUMICE_F16)
        return "takes subnormals for zero on this chip";
    return call->kernel->tile_m > 64 && type == PUMICE_F64 ? "has too few registers for f64" : NULL;
}

const struct gemm_family portable_family = {
    .modules = FAMILY_GEMM_PORTABLE,
    .resident = 3,
    .arithmetic = "portable",
    .refusal = refusal,
    .cost = usual_cost,
    .enqueue = gemm_enqueue_tiles,
};

const struct gemm_family skinny_family = {
    .modules = FAMILY_GEMM_SKINNY,
    .resident = 6,
    .cost = usual_cost,
    .enqueue = gemm_enqueue_tiles,
};
