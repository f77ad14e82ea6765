/* The list of GEMM kernels. On every device it ends in kernels that accept any product. */
#include "base/util.h"
#include "ops/gemm/gemm.h"

#define HOPPER(m, n)                                                                     \
    {"hopper-" #m "x" #n, "Hopper's tensor cores (wgmma), fed by tensor copies", ON_GPU, \
     .features = FEATURE_WGMMA},                                                         \
        &hopper_family, m, n
#define TILED(family, m, n, needs, about) \
    {#family "-" #m "x" #n, about, ON_GPU, .features = (needs)}, &family##_family, m, n
#define MMA(m, n) TILED(mma, m, n, FEATURE_MMA, "NVIDIA's tensor cores (mma.sync)")
#define TF32(m, n) TILED(tf32, m, n, FEATURE_MMA_80, "NVIDIA's tensor cores, in TF32")
#define DMMA(m, n) TILED(dmma, m, n, FEATURE_MMA_80, "NVIDIA's tensor cores, in f64")
#define MFMA(m, n) TILED(mfma, m, n, FEATURE_MFMA, "CDNA's matrix cores")
#define WMMA(m, n) TILED(wmma, m, n, FEATURE_WMMA, "RDNA's matrix cores")
#define SKINNY(m, n) TILED(skinny, m, n, 0, "every GPU's kernel for a few rows")
#define PORTABLE(m, n) TILED(portable, m, n, 0, "the kernel that every GPU has")
#define PACKED(name, isa, about) \
    {name, "packed and threaded, " about, ON_CPU, isa}, &cpu_family, 1, 1

/* The times were fitted on an H200, as docs/gemm.md describes. AMD's are guesses, which put the
 * matrix cores at three times the portable kernel's speed. On the CPU they only give an order. */
/* clang-format off */
static const struct gemm_kernel kernels[] = {
    /*                   k_ns  tile_ns  wait_ns */
    {HOPPER(128, 256),   8.67, 1290},
    {HOPPER(128, 224),   7.55, 1310},
    {HOPPER(128, 192),   6.38, 957},
    {HOPPER(128, 160),   5.56, 989},
    {HOPPER(128, 128),   4.32, 683},
    {HOPPER(128, 96),    3.67, 731},
    {HOPPER(128, 64),    2.69, 465},
    {HOPPER(64, 128),    2.74, 476},
    {HOPPER(64, 96),     2.73, 554},
    {HOPPER(64, 64),     1.82, 458},
    {MMA(128, 128),      11,   1500,    8.7},
    {MMA(64, 64),        3.98, 478,     4.9},
    {TF32(128, 64),      20.6, 479,     6},
    {TF32(64, 64),       10.8, 343,     5},
    {DMMA(128, 64),      33.5, 400,     26},
    {DMMA(64, 96),       25.7, 200,     22},
    {DMMA(64, 64),       16.9, 193,     14.6},
    {DMMA(32, 64),       9.26, 150,     9.1},
    {DMMA(32, 32),       4.91, 334,     6.4},
    {MFMA(128, 128),     35,   2000,    40},
    {WMMA(128, 128),     35,   2000,    40},
    {PORTABLE(128, 128), 104,  2000,    41},
    {PORTABLE(64, 64),   36.4, 500,     26},
    {SKINNY(4, 64),      6.5,  400,     8.5},
#if defined(__x86_64__)
    {PACKED("avx512", ISA_AVX512, "in AVX-512"), 1},
    {PACKED("avx2", ISA_AVX2, "in AVX2"), 2},
#endif
    {PACKED("generic", 0, "for any processor"), 8},
    {{"reference", "the plain loop that specifies the operation", ON_CPU}, &reference_family, 1, 1, 800},
};
/* clang-format on */

struct kernel_list gemm_kernels(void)
{
    return KERNEL_LIST(kernels);
}

const char *pumice_gemm_kernel(const pumice_device *device, int index)
{
    const struct kernel_info *info = kernel_present(gemm_kernels(), device, index);
    return info ? info->name : NULL;
}
