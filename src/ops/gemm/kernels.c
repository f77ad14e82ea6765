/* The list of GEMM kernels. On every device it ends in kernels that accept any product. */
#include "base/util.h"
#include "ops/gemm/gemm.h"

#define WGMMA(name, family, m, n, about) \
    {name "-" #m "x" #n, about, ON_GPU, .features = FEATURE_WGMMA | FEATURE_TMA}, &(family), m, n
#define HOPPER(m, n) \
    WGMMA("hopper", hopper_family, m, n, "Hopper's tensor cores (wgmma), fed by TMA")
#define SWAPPED(m, n)                                    \
    WGMMA("hopper-swapped", hopper_swapped_family, m, n, \
          "Hopper's tensor cores (wgmma), with A and B swapped")
#define WG_TF32(m, n) \
    WGMMA("hopper-tf32", hopper_tf32_family, m, n, "Hopper's tensor cores (wgmma), in TF32")
#define TILED(family, m, n, needs, about) \
    {#family "-" #m "x" #n, about, ON_GPU, .features = (needs)}, &family##_family, m, n
#define MMA(m, n) TILED(mma, m, n, FEATURE_MMA, "NVIDIA's tensor cores (mma.sync)")
#define LINEAR(m, n, needs)                                                              \
    {"mma-nt-" #m "x" #n, "NVIDIA's tensor cores (mma.sync), for linear layers", ON_GPU, \
     .features = (needs)},                                                               \
        &mma_nt_family, m, n
#define MMA_NT(m, n) LINEAR(m, n, FEATURE_MMA)
#define NT_80(m, n) LINEAR(m, n, FEATURE_MMA_80)
#define TF32(m, n) TILED(tf32, m, n, FEATURE_MMA_80, "NVIDIA's tensor cores, in TF32")
#define DMMA(m, n) TILED(dmma, m, n, FEATURE_MMA_80, "NVIDIA's tensor cores, in f64")
#define SMALL(m, n) TILED(small, m, n, FEATURE_MMA_80, "NVIDIA's kernel for many small products")
#define DECODE(m, n) TILED(decode, m, n, FEATURE_MMA, "NVIDIA's tensor cores, for a few tokens")
#define MFMA(m, n) TILED(mfma, m, n, FEATURE_MFMA, "CDNA's matrix cores")
#define MFMA_2(m, n) TILED(mfma, m, n, FEATURE_MFMA_F64, "the matrix cores of CDNA2 and later")
#define MFMA32(m, n) TILED(mfma32, m, n, FEATURE_FLUSHES_F16, "MI200's matrix cores, in f32")
#define WMMA(m, n) TILED(wmma, m, n, FEATURE_WMMA, "RDNA's matrix cores")
#define FMA(m, n) TILED(fma, m, n, FEATURE_WMMA, "RDNA's paired FMAs")
#define SKINNY(m, n) TILED(skinny, m, n, 0, "every GPU's kernel for a few rows")
#define PORTABLE(m, n) TILED(portable, m, n, 0, "the kernel that every GPU has")
#define TINY(m, n) TILED(tiny, m, n, 0, "every GPU's kernel for many tiny products")
#define VECTOR(m, n) TILED(vector, m, n, 0, "every GPU's kernel for a vector times a matrix")
#define PACKED(name, isa, about) \
    {name, "packed and threaded, " about, ON_CPU, isa}, &cpu_family, 1, 1
#define VNNI(name, isa, about) \
    {name, "packed and threaded, " about, ON_CPU, isa, .needs_vnni = true}, &cpu_family, 1, 1

/* The times are an H200's, which bench/gemm_costs/fit.py can fit anew. For Hopper's kernel
 * and on AMD's chips, hopper_tiling.c and amd_cost.c work them out instead, and mma_nt.c has its
 * own for each kind of operand. On the CPU they only give an order. */
/* clang-format off */
static const struct gemm_kernel kernels[] = {
    /*                    k_ns  tile_ns  wait_ns */
    {HOPPER(256, 192),  {0,    0,       0}},
    {HOPPER(256, 160),  {0,    0,       0}},
    {HOPPER(256, 128),  {0,    0,       0}},
    {HOPPER(192, 192),  {0,    0,       0}},
    {HOPPER(192, 160),  {0,    0,       0}},
    {HOPPER(192, 128),  {0,    0,       0}},
    {HOPPER(192, 96),   {0,    0,       0}},
    {HOPPER(128, 256),  {0,    0,       0}},
    {HOPPER(128, 224),  {0,    0,       0}},
    {HOPPER(128, 192),  {0,    0,       0}},
    {HOPPER(128, 160),  {0,    0,       0}},
    {HOPPER(128, 128),  {0,    0,       0}},
    {HOPPER(128, 96),   {0,    0,       0}},
    {HOPPER(128, 64),   {0,    0,       0}},
    {HOPPER(64, 192),   {0,    0,       0}},
    {HOPPER(64, 160),   {0,    0,       0}},
    {HOPPER(64, 128),   {0,    0,       0}},
    {HOPPER(64, 96),    {0,    0,       0}},
    {HOPPER(64, 64),    {0,    0,       0}},
    {SWAPPED(192, 256), {0,    0,       0}},
    {SWAPPED(160, 256), {0,    0,       0}},
    {SWAPPED(128, 256), {0,    0,       0}},
    {SWAPPED(96, 256),  {0,    0,       0}},
    {SWAPPED(192, 192), {0,    0,       0}},
    {SWAPPED(160, 192), {0,    0,       0}},
    {SWAPPED(128, 192), {0,    0,       0}},
    {SWAPPED(96, 192),  {0,    0,       0}},
    {SWAPPED(256, 128), {0,    0,       0}},
    {SWAPPED(224, 128), {0,    0,       0}},
    {SWAPPED(192, 128), {0,    0,       0}},
    {SWAPPED(160, 128), {0,    0,       0}},
    {SWAPPED(128, 128), {0,    0,       0}},
    {SWAPPED(96, 128),  {0,    0,       0}},
    {SWAPPED(64, 128),  {0,    0,       0}},
    {SWAPPED(32, 128),  {0,    0,       0}},
    {SWAPPED(224, 64),  {0,    0,       0}},
    {SWAPPED(192, 64),  {0,    0,       0}},
    {SWAPPED(160, 64),  {0,    0,       0}},
    {SWAPPED(128, 64),  {0,    0,       0}},
    {SWAPPED(96, 64),   {0,    0,       0}},
    {SWAPPED(64, 64),   {0,    0,       0}},
    {SWAPPED(32, 64),   {0,    0,       0}},
    {WG_TF32(256, 192), {0,    0,       0}},
    {WG_TF32(256, 160), {0,    0,       0}},
    {WG_TF32(192, 192), {0,    0,       0}},
    {WG_TF32(192, 160), {0,    0,       0}},
    {WG_TF32(128, 256), {0,    0,       0}},
    {WG_TF32(128, 224), {0,    0,       0}},
    {WG_TF32(128, 192), {0,    0,       0}},
    {WG_TF32(128, 160), {0,    0,       0}},
    {WG_TF32(128, 128), {0,    0,       0}},
    {WG_TF32(128, 64),  {0,    0,       0}},
    {WG_TF32(64, 64),   {0,    0,       0}},
    {MMA_NT(128, 128),   {0,    0,       0}},
    {NT_80(64, 128),     {0,    0,       0}},
    {MMA_NT(32, 64),     {0,    0,       0}},
    {MMA_NT(16, 32),     {0,    0,       0}},
    {MMA_NT(8, 32),      {0,    0,       0}},
    {DECODE(8, 16),      {0.031, 0,      970}},
    {MMA(128, 128),      {11.1, 2900,    3.4}},
    {MMA(64, 64),        {4.2,  460,     4}},
    {TF32(128, 64),      {23.2, 480,     6}},
    {TF32(64, 64),       {11.9, 340,     5}},
    {DMMA(128, 64),      {30.5, 1000,    20}},
    {DMMA(128, 32),      {15.1, 658,     12.4}},
    {DMMA(64, 96),       {22.8, 814,     14.9}},
    {DMMA(64, 64),       {15.9, 497,     10}},
    {DMMA(32, 96),       {11.1, 478,     11.8}},
    {DMMA(32, 64),       {8.09, 385,     6.28}},
    {DMMA(32, 32),       {2.81, 379,     7}},
    {SMALL(256, 256),    {0.15, 60,      200}},
    {MFMA_2(256, 256),   {0,    0,       0}},
    {MFMA(128, 128),     {0,    0,       0}},
    {MFMA(64, 64),       {0,    0,       0}},
    {MFMA(32, 128),      {0,    0,       0}},
    {MFMA(32, 96),       {0,    0,       0}},
    {MFMA(16, 128),      {0,    0,       0}},
    {MFMA32(128, 128),   {0,    0,       0}},
    {WMMA(256, 256),     {0,    0,       0}},
    {WMMA(128, 128),     {0,    0,       0}},
    {WMMA(64, 64),       {0,    0,       0}},
    {WMMA(32, 128),      {0,    0,       0}},
    {WMMA(16, 128),      {0,    0,       0}},
    {FMA(128, 128),      {0,    0,       0}},
    {FMA(32, 96),        {0,    0,       0}},
    {PORTABLE(128, 128), {104,  1500,    27}},
    {PORTABLE(64, 64),   {34.8, 400,     25}},
    {SKINNY(4, 64),      {6,    730,     7.2}},
    {TINY(64, 64),       {24,   750,     900}},
    {VECTOR(1, 32),      {125,  450,     700}},
#if defined(__x86_64__)
    {VNNI("avx512-vnni", ISA_AVX512, "in AVX512-VNNI"), {0.25}},
    {VNNI("avx2-vnni", ISA_AVX2, "in AVX-VNNI"), {0.5}},
    {PACKED("avx512", ISA_AVX512, "in AVX-512"), {1}},
    {PACKED("avx2", ISA_AVX2, "in AVX2"), {2}},
#endif
    {PACKED("generic", 0, "for any processor"), {8}},
    {{"reference", "the plain loop that specifies the operation", ON_CPU}, &reference_family, 1, 1, {800}},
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
