/* The table of targets, which serves the build, the loader and doctor. A new chip is one row. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum vendor { VENDOR_CPU, VENDOR_NVIDIA, VENDOR_AMD };

/* What a kernel may ask of a target. */
enum target_feature {
    FEATURE_DOT = 1 << 0,           /* v_dot2_f32_f16 */
    FEATURE_MFMA = 1 << 1,          /* CDNA's matrix cores: f16, bf16 and f32 */
    FEATURE_MFMA_F64 = 1 << 2,      /* and f64 */
    FEATURE_WMMA = 1 << 3,          /* the matrix cores of RDNA3 and RDNA4 */
    FEATURE_NO_ENGINE = 1 << 4,     /* ROCr does not use the chip's copy engines */
    FEATURE_MMA = 1 << 5,           /* NVIDIA's mma.sync in f16, which the CPU models */
    FEATURE_MMA_80 = 1 << 6,        /* and in bf16, TF32 and f64, with cp.async */
    FEATURE_MMA_90 = 1 << 7,        /* and in f64 with 16 rows, at twice the rate */
    FEATURE_WGMMA = 1 << 8,         /* Hopper's warpgroup products */
    FEATURE_TMA = 1 << 9,           /* the Tensor Memory Accelerator, and clusters of blocks */
    FEATURE_PDL = 1 << 10,          /* programmatic dependent launch */
    FEATURE_PTX_80 = 1 << 11,       /* the target needs PTX 8.0, and so a driver for CUDA 12 */
    FEATURE_FLUSHES_F16 = 1 << 12,  /* matrix and dot instructions take subnormal f16 for zero */
    FEATURE_FLUSHES_BF16 = 1 << 13, /* and likewise bf16 */
};

enum trait {
    TRAIT_XNACK = 1 << 0, /* the chip's id says whether this mode is on */
    TRAIT_SRAMECC = 1 << 1,
    TRAIT_INTEGRATED = 1 << 2, /* every product is an APU */
};

struct target {
    const char *name;
    enum vendor vendor;
    int wave;
    const char *family;
    const char *generic; /* the generic target whose code the chip also runs, or NULL */
    unsigned features;
    const char *products; /* NULL for a generic target */
    struct {
        unsigned machine; /* the low byte of a code object's e_flags */
        unsigned traits;
        const char *stand_in; /* a chip whose code is safe to run here by an override, or NULL */
    } amd;
};

extern const struct target targets[];
extern const int target_count;

/* The target that stands for this machine's processor. */
const struct target *cpu_target(void);

/* The row for a name or an id such as "gfx90a:xnack-", or NULL. */
const struct target *target_find(const char *id);

/* The AMD chip with that number in a code object, or with that PCI device id; NULL if unknown. */
const char *amd_name_for_machine(unsigned machine);
const char *amd_name_for_pci_id(unsigned id);

/* The feature with a lower-case name such as "mfma", or 0. */
unsigned feature_from_name(const char *name);

static inline bool target_is_generic(const struct target *target)
{
    return !target->products;
}

/* How well code compiled for the id `code` suits the device with the id `device`: 0 if it cannot
 * run there, else the higher the better. `generics` says whether the runtime loads AMD's generic
 * targets, as ROCm does from 6.4. */
int target_fit(const char *code, const char *device, bool generics);
