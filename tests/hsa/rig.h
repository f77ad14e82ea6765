/* A stand-in for ROCm's HSA runtime, and the controls that tests have over it.
 *
 * AMD's own libamdhip64 runs on it without a GPU, which shows what the real runtime does with
 * Pumice's calls. The machine has three GPUs of the chip in $EMULATED_GFX, and their memory is the
 * host's. Kernels, HIP's own included, go to the emulator. A call or a query that the rig does not
 * have ends the process with a message. ROCr, the kernel driver and caches are not exercised. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { RIG_GPUS = 3, RIG_COMPUTE_UNITS = 4 };
#define RIG_MEMORY_BYTES (UINT64_C(4) << 30) /* of each GPU */

struct hsa_rig {
    /* Set by tests. */
    bool apu; /* before HIP starts: the GPUs say that they share the host's memory */
    _Atomic bool skip_kernels; /* they end at once, and do nothing */

    /* Read by tests. On a real machine each signal takes one of the kernel driver's events. */
    _Atomic int64_t signals, peak_signals;
};

struct hsa_rig *hsa_rig(void);

/* Stops every queue and copy engine, or lets them go on. */
void hsa_rig_pause(bool paused);
