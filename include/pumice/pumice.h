/* Pumice: queues, memory, embedding bags and GEMM on AMD, NVIDIA and the CPU.
 *
 * Conventions that hold for every header:
 *
 * - A call that can fail returns a status, and writes its results only on success.
 * - A struct with a `size` member is initialised to zero, with `size` set to its sizeof. Zero is
 *   the default of every other member, so a program keeps working as the struct grows.
 * - Every call is thread-safe. None aborts, prints or changes the environment.
 */
#ifndef PUMICE_H
#define PUMICE_H

#include "pumice/arena.h"
#include "pumice/contract.h"
#include "pumice/convert.h"
#include "pumice/device.h"
#include "pumice/embed.h"
#include "pumice/gemm.h"
#include "pumice/memory.h"
#include "pumice/module.h"
#include "pumice/quantize.h"
#include "pumice/queue.h"
#include "pumice/rocm.h"
#include "pumice/status.h"
#include "pumice/store.h"
#include "pumice/trace.h"
#include "pumice/train.h"
#include "pumice/types.h"

#endif
