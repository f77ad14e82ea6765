#include "ops/gemm/amd_cost.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "ops/gemm/gemm.h"

#define RATES(i8, f16, bf16, f32, f64, ...)                              \
    {[PUMICE_I8] = (i8),   [PUMICE_F16] = (f16), [PUMICE_BF16] = (bf16), \
     [PUMICE_F32] = (f32), [PUMICE_F64] = (f64), __VA_ARGS__}
#define OCP(rate) [PUMICE_E4M3] = (rate), [PUMICE_E5M2] = (rate)
#define FNUZ(rate) [PUMICE_E4M3_FNUZ] = (rate), [PUMICE_E5M2_FNUZ] = (rate)

/* Clocks and memory are those advertised for the card named. A matrix rate is the instruction's
 * multiply-adds over its cycles, times the unit's SIMDs: 16 x 16 x 16 / 16 x 4 for f16 on CDNA3. */
/* clang-format off */
static const struct amd_unit units[] = {
    /*          GHz   memory LDS  f32  f64  matrix: i8, f16, bf16, f32, f64, fp8 */
    {"GCN5",    1.55, 7.6,   128, 64,  4},                                                      /* Vega 64 */
    {"CDNA1",   1.5,  10.2,  128, 64,  32,  RATES(512,  512,  256,  128, 0, )},                 /* MI100 */
    {"CDNA2",   1.7,  15.8,  128, 64,  64,  RATES(512,  512,  512,  128, 128, )},               /* MI210 */
    {"CDNA3",   2.1,  17.4,  128, 64,  64,  RATES(2048, 1024, 1024, 128, 128, FNUZ(2048)), 38}, /* MI300X */
    {"CDNA4",   2.4,  31.3,  256, 64,  64,  RATES(4096, 2048, 2048, 128, 64,  OCP(4096)),  32}, /* MI355X */
    {"RDNA1",   1.9,  11.2,  128, 64,  4},                                                      /* RX 5700 XT */
    {"RDNA2",   2.25, 6.4,   128, 64,  4},                                                      /* RX 6900 XT */
    {"RDNA3",   2.5,  10,    128, 128, 2,   RATES(256,  256,  256,  0,   0, )},                 /* RX 7900 XTX */
    {"RDNA3.5", 2.9,  6.4,   128, 128, 2,   RATES(256,  256,  256,  0,   0, )},                 /* Radeon 8060S */
    {"RDNA4",   2.97, 10,    128, 128, 2,   RATES(1024, 512,  512,  0,   0,   OCP(1024))},      /* RX 9070 XT */
};
/* clang-format on */

static const double L2_BYTES = 64;      /* that a unit can take in a cycle */
static const double LATENCY = 1000;     /* the cycles that a load from memory is taken to need */
static const double EPILOGUE_QUAD = 64; /* vector instructions that finish four values of C */
static const double LANES = 64;         /* that a unit serves in a cycle */

const struct amd_unit *amd_unit_of(const pumice_device *device)
{
    for (int i = 0; device->code && i < COUNT_OF(units); i++)
        if (strcmp(units[i].family, device->code->family) == 0)
            return &units[i];
    return NULL;
}

struct gemm_rates gemm_rates_of(const pumice_device *device)
{
    const struct amd_unit *unit = amd_unit_of(device);
    struct gemm_rates rates = gemm_rates; /* whose times of launches stay */
    if (unit) {
        rates.memory_rate = rates.sum_rate = unit->memory_rate;
        rates.cache_rate = L2_BYTES * unit->gigahertz;
    }
    return rates;
}

double amd_cost(struct cost_query query, struct amd_loop loop)
{
    const struct amd_unit *unit = amd_unit_of(query.call->queue->device);
    struct gemm_call call = *query.call;
    struct gemm_kernel kernel = *call.kernel;
    call.kernel = &kernel;
    query.call = &call;

    /* Arithmetic and the LDS work side by side, and hinder each other most when equally busy. */
    double cycles = hypot(loop.cycles, loop.lds_bytes / unit->lds_rate);
    double latency = LATENCY / loop.depth;
    double finishing = usual_terms(query).stored_values / 4 * EPILOGUE_QUAD / LANES;
    kernel.times = (struct tile_times){
        .k_ns = cycles / unit->gigahertz,
        .tile_ns = (finishing + LATENCY / 2) / unit->gigahertz,
        .wait_ns = (loop.waits ? latency : hypot(latency, cycles) - cycles) / unit->gigahertz,
    };
    return usual_cost(query);
}
