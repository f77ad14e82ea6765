#ifndef _GNU_SOURCE
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#endif
#include "awareness.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Weak, so that what counts is the library that runs, not the header that was compiled with. Open
 * MPI spells AMD's query "rocm", and MPICH "hip". */
int MPIX_Query_cuda_support(void) __attribute__((weak));
int MPIX_Query_rocm_support(void) __attribute__((weak));
int MPIX_Query_hip_support(void) __attribute__((weak));

static struct verdict verdict_of(pumice_mpi_awareness awareness, const char *subject,
                                 const char *predicate)
{
    struct verdict verdict = {awareness, ""};
    snprintf(verdict.reason, sizeof verdict.reason, "%s %s", subject, predicate);
    return verdict;
}

static int has_name(struct dl_phdr_info *library, size_t size, void *name)
{
    (void)size;
    return strstr(library->dlpi_name, name) != NULL;
}

static struct verdict judge_cray(pumice_backend backend)
{
    const char *enabled = getenv("MPICH_GPU_SUPPORT_ENABLED");
    if (!enabled || strcmp(enabled, "1") != 0)
        return verdict_of(PUMICE_MPI_AWARE_NO, "Cray MPICH", "needs MPICH_GPU_SUPPORT_ENABLED=1");
    if (!dl_iterate_phdr(has_name, backend == PUMICE_CUDA ? "libmpi_gtl_cuda" : "libmpi_gtl_hsa"))
        return verdict_of(PUMICE_MPI_AWARE_NO, "Cray MPICH",
                          "needs this GPU's libmpi_gtl linked into the program");
    return verdict_of(PUMICE_MPI_AWARE_YES, "Cray MPICH",
                      "has GPU support enabled, and its transport library");
}

static struct verdict ask_library(pumice_backend backend)
{
    const struct {
        pumice_backend backend;
        const char *name;
        int (*ask)(void);
    } queries[] = {{PUMICE_CUDA, "MPIX_Query_cuda_support", MPIX_Query_cuda_support},
                   {PUMICE_HIP, "MPIX_Query_rocm_support", MPIX_Query_rocm_support},
                   {PUMICE_HIP, "MPIX_Query_hip_support", MPIX_Query_hip_support}};
    for (size_t i = 0; i < sizeof queries / sizeof *queries; i++)
        if (queries[i].backend == backend && queries[i].ask)
            return queries[i].ask() ? verdict_of(PUMICE_MPI_AWARE_YES, queries[i].name, "says yes")
                                    : verdict_of(PUMICE_MPI_AWARE_NO, queries[i].name, "says no");
    return verdict_of(PUMICE_MPI_AWARE_UNKNOWN, "this MPI", "has no query for this GPU");
}

struct verdict awareness_detect(pumice_backend backend)
{
    static const char open_mpi[] = "Open MPI v";
    if (backend == PUMICE_CPU)
        return verdict_of(PUMICE_MPI_AWARE_YES, "the CPU's memory", "is the host's");
    char library[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;
    MPI_Get_library_version(library, &length);
    if (strstr(library, "CRAY MPICH"))
        return judge_cray(backend);
    if (strncmp(library, open_mpi, strlen(open_mpi)) == 0 &&
        strtol(library + strlen(open_mpi), NULL, 10) < 5)
        return verdict_of(PUMICE_MPI_AWARE_UNKNOWN, "Open MPI before 5.0",
                          "cannot say, since its answer ignores UCX");
    return ask_library(backend);
}
