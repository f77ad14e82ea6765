/* What the parts of the rig share. They build with HSA's headers from ROCm 5.2 on. */
#pragma once

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <pthread.h>
#include <string.h>

#include "tests/hsa/rig.h"

/* Gives a query's answer through its argument `value`. */
#define ANSWER(type, ...) return (*(type *)value = (type){__VA_ARGS__}, HSA_STATUS_SUCCESS)

static inline hsa_status_t answer_bytes(void *value, const void *answer, size_t bytes)
{
    memcpy(value, answer, bytes);
    return HSA_STATUS_SUCCESS;
}

/* ---- rig.c ---- */

__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);
#define UNKNOWN(attribute) \
    die("%s has no answer for attribute %#x", __func__, (unsigned)(attribute))

void *allocate_zeroed(size_t alignment, size_t bytes);
uint64_t now_ns(void);

/* The emulator's functions, which are HIP's. */
extern struct emulator {
    char chip[256]; /* such as gfx942:sramecc+:xnack- */
    int (*map)(void *memory, size_t bytes, unsigned flags);
    int (*unmap)(void *memory);
    int (*load)(void **module, const void *code);
    int (*unload)(void *module);
    int (*find)(void **kernel, void *module, const char *name);
    int (*launch)(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                  unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
                  void **arguments, void **extra);
} emulator;

/* ---- agents.c ---- */

/* The handles of the GPUs are 1 to RIG_GPUS. */
enum { CPU_AGENT = RIG_GPUS + 1 };

/* ---- memory.c ---- */

uint64_t memory_available(hsa_agent_t gpu);

/* ---- signals.c ---- */

/* Threads sleep until any signal has changed. Each passes the count of changes that it last saw. */
void announce_change(void);
void await_change(uint64_t *seen, uint64_t deadline_ns);

bool condition_holds(hsa_signal_condition_t condition, int64_t value, int64_t compared_with);

/* Ends work that began at `start_ns`. The signal may be null. */
void signal_complete(hsa_signal_t signal, uint64_t start_ns);

void *run_handlers(void *unused);

/* Lets the handlers that are due run. HIP frees signals in them, and if the device ran ahead of
 * them, the count of signals would depend on how busy the machine is. */
void await_handlers(void);

/* ---- code.c and queues.c ---- */

void run_kernel(const hsa_kernel_dispatch_packet_t *packet);
void *run_queues(void *unused);
