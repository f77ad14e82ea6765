/* Stands in for both vendors' runtimes, with memory and streams. It also stands in front of
 * libpumice, and gives it the CPU for the GPU, so that products are computed. $VENDOR_CHIP names
 * that GPU. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "handles.h"
#include "pumice/pumice.h"

#define PUMICES(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static int owners; /* of the stream's queue */

/* ---- Pumice ---- */

pumice_status pumice_device_open(const char *name, pumice_device **device)
{
    if (strcmp(name, "hip:1") != 0 && strcmp(name, "cuda:1") != 0)
        abort();
    return PUMICES(pumice_device_open)("cpu", device);
}

pumice_status pumice_device_describe(const pumice_device *device, pumice_device_info *info)
{
    info->target = getenv("VENDOR_CHIP");
    return PUMICE_OK;
}

pumice_status pumice_queue_acquire(pumice_device *device, void *stream,
                                   const pumice_queue_options *options, pumice_queue **queue)
{
    if (stream != the_handle.stream)
        abort();
    owners++;
    return PUMICES(pumice_queue_acquire)(device, NULL, options, queue);
}

/* With $VENDOR_NO_SCRATCH, only a kernel that is asked for by name runs. */
pumice_status pumice_gemm(pumice_queue *queue, const pumice_gemm_params *params)
{
    if (params->kernel || !getenv("VENDOR_NO_SCRATCH"))
        return PUMICES(pumice_gemm)(queue, params);
    PUMICES(pumice_set_last_error)("no scratch");
    return PUMICE_NO_MEMORY;
}

pumice_status pumice_queue_release(pumice_queue *queue)
{
    owners--;
    return PUMICES(pumice_queue_release)(queue);
}

/* ---- The runtimes ---- */

int hipGetDevice(int *ordinal)
{
    *ordinal = 1;
    return 0;
}

int hipMalloc(void **memory, size_t bytes)
{
    return !(*memory = malloc(bytes));
}

int hipFree(void *memory)
{
    free(memory);
    return 0;
}

int hipMemcpy(void *to, const void *from, size_t bytes, int kind)
{
    memcpy(to, from, bytes);
    return 0;
}

int hipStreamCreate(void **stream)
{
    *stream = &owners;
    return 0;
}

/* A queue must not outlive its stream. */
int hipStreamDestroy(void *stream)
{
    return owners;
}

int cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *active)
{
    *flags = 0, *active = 1;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int ordinal)
{
    *context = &the_handle;
    return 0;
}

int cuCtxGetCurrent(void **context)
{
    *context = getenv("VENDOR_OWN_CONTEXT") ? (void *)&owners : &the_handle;
    return 0;
}

ALSO(cuCtxGetDevice, hipGetDevice);
ALSO(cudaMalloc, hipMalloc);
ALSO(cudaFree, hipFree);
ALSO(cudaMemcpy, hipMemcpy);
ALSO(cudaStreamCreate, hipStreamCreate);
ALSO(cudaStreamDestroy, hipStreamDestroy);
