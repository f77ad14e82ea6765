/* What an operation will do with a given problem. */
#ifndef PUMICE_PLAN_H
#define PUMICE_PLAN_H

#include <stddef.h>
#include <stdint.h>

typedef struct pumice_plan {
    size_t size;
    const char *kernel;       /* the kernel chosen; lasts as long as the process */
    uint64_t workspace_bytes; /* device memory that it needs besides the operands */
    char reason[512];         /* why this kernel, and why not the ones ranked above it */
} pumice_plan;

#endif
