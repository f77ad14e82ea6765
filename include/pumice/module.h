/* Running your own kernels: C written with <pumice/kernel.h> and compiled by `pumice cc`. */
#ifndef PUMICE_MODULE_H
#define PUMICE_MODULE_H

#include "pumice/queue.h"

/* A bundle's code, loaded on one device. */
typedef struct pumice_module pumice_module;

/* One kernel of a module. */
typedef struct pumice_kernel pumice_kernel;

/* Loads the code that suits `device` from a bundle: the chip's own, else its family's. A damaged
 * bundle is refused, as PUMICE_FILE_ERROR, before a driver sees it. A bundle is a program, so load
 * only those you trust. The bytes are not needed after the call. */
PUMICE_API pumice_status pumice_module_load(pumice_device *device, const void *bundle,
                                            uint64_t bytes, pumice_module **module);
PUMICE_API pumice_status pumice_module_load_file(pumice_device *device, const char *path,
                                                 pumice_module **module);

/* Unloads a module. All work that uses its kernels must have finished, and no graph may hold them.
 * NULL is ignored. */
PUMICE_API pumice_status pumice_module_unload(pumice_module *module);

/* Finds a kernel, which lasts as long as its module. If there is none of that name, the error lists
 * those that there are. */
PUMICE_API pumice_status pumice_module_kernel(pumice_module *module, const char *name,
                                              const pumice_kernel **kernel);

/* The threads in each of the kernel's blocks, as fixed by `pumice cc --block-threads`. */
PUMICE_API int pumice_kernel_threads(const pumice_kernel *kernel);

/* Enqueues `blocks` blocks of a kernel. `arguments` is the kernel's struct, which is copied; its
 * size is checked. A launch of over 2^21 blocks is rounded up to a multiple of that, so a kernel
 * must ignore blocks past its data. */
PUMICE_API pumice_status pumice_launch(pumice_queue *queue, const pumice_kernel *kernel,
                                       uint64_t blocks, const void *arguments, size_t bytes);

#endif
