/* Pumice: queues, memory, embedding bags and GEMM on AMD, NVIDIA and the CPU. These conventions
 * hold for every header.
 *
 * A call that can fail returns a status, and writes its results only on success.
 *
 * If a struct has a `size` member, set that to the struct's sizeof, and leave at zero whatever you
 * do not need. Zero is always the default, so a program keeps working as the struct grows.
 *
 * Any thread may call at any time, except on an object that another thread is destroying. No call
 * aborts or changes the environment. The library prints only a warning, if GEMM's tuning file or
 * log or a trace cannot be used, and a trace's summary, if that is asked for. */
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
