/* The facts of the kernel, the firmware and the memory that known-bad mixes depend on. They come
 * from small files, which `doctor --save` keeps. An unknown number is -1, and an unknown text NULL.
 */
#pragma once

#include "diagnose/machine/machine.h"

#define RELEASE(major, minor, patch) ((major) * 1000000 + (minor) * 1000 + (patch))

struct gpu_facts {
    int64_t mes_firmware; /* of the scheduler in RDNA3 and later */
    int64_t vram_bytes;   /* on an APU, what the BIOS sets aside */
    int64_t gtt_bytes;    /* how much of the system's memory the driver will map */
    enum answer atomics;  /* on its link to the CPU */
    const char *iommu;    /* "identity", "DMA" or "DMA-FQ" */
    const char *power_state, *power_control;
};

struct system {
    const char *kernel;
    int64_t packaged_driver; /* the RELEASE of AMD's own amdgpu-dkms */
    int64_t driver;          /* that, or else the kernel's */
    bool has_options;
    strings options;        /* the words of the kernel's command line that bear on GPUs */
    const char *ttm_module; /* "ttm", or "amdttm" with amdgpu-dkms */
    int64_t ttm_limit_bytes, memory_bytes, shared_memory_bytes;
    int64_t cwsr_enable, numa_balancing;
    LIST(struct gpu_facts) gpus; /* in the order of the machine's */
};

void survey_system(struct machine *machine, struct system *system);

/* The value of an option on the kernel's command line, or NULL. */
const char *kernel_option(const struct system *system, const char *name);

/* The RELEASE of a text such as "6.14.0-29-generic", or -1. */
int64_t release_of(const char *text);
