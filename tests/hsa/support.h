/* For the tests that run on AMD's own HIP, which is the library in $PUMICE_HIP_LIBRARY. */
#pragma once

#define __HIP_PLATFORM_AMD__ // NOLINT(bugprone-reserved-identifier)
#include <hip/hip_runtime_api.h>

#include "tests/c/support.h"
#include "tests/hsa/rig.h"

/* Calls HIP as the program around Pumice would. The call must succeed. */
#define HIP(function, ...) assert_int_equal(HIP_FUNCTION(function)(__VA_ARGS__), hipSuccess)
#define HIP_FUNCTION(function) ((__typeof__(&(function)))hip_function(#function))
void *hip_function(const char *name);

/* Opens hip:0 as `device`. */
int open_device(void **state);

/* A new stream of the program's, and Pumice's queue on it. */
pumice_queue *wrap_new_stream(hipStream_t *stream, pumice_queue_options options);
