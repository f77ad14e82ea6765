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

struct evidence {
    const char *library; /* from MPI_Get_library_version */
    const char
        *query; /* the name of the library's own query for that vendor; NULL if it has none */
    bool answer;
    bool cray_enabled, cray_transport;
};

static struct verdict verdict_of(pumice_mpi_awareness awareness, const char *subject,
                                 const char *predicate)
{
    struct verdict verdict = {awareness, ""};
    snprintf(verdict.reason, sizeof verdict.reason, "%s %s", subject, predicate);
    return verdict;
}

static struct verdict judge_cray(const struct evidence *evidence)
{
    if (!evidence->cray_enabled)
        return verdict_of(PUMICE_MPI_AWARE_NO, "Cray MPICH", "needs MPICH_GPU_SUPPORT_ENABLED=1");
    if (!evidence->cray_transport)
        return verdict_of(PUMICE_MPI_AWARE_NO, "Cray MPICH",
                          "needs this GPU's libmpi_gtl linked into the program");
    return verdict_of(PUMICE_MPI_AWARE_YES, "Cray MPICH",
                      "has GPU support enabled, and its transport library");
}

static struct verdict judge(const struct evidence *evidence)
{
    static const char open_mpi[] = "Open MPI v";
    if (strstr(evidence->library, "CRAY MPICH"))
        return judge_cray(evidence);
    if (strncmp(evidence->library, open_mpi, strlen(open_mpi)) == 0 &&
        strtol(evidence->library + strlen(open_mpi), NULL, 10) < 5)
        return verdict_of(PUMICE_MPI_AWARE_UNKNOWN, "Open MPI before 5.0",
                          "cannot say, since its answer ignores UCX");
    if (!evidence->query)
        return verdict_of(PUMICE_MPI_AWARE_UNKNOWN, "this MPI", "has no query for this GPU");
    return evidence->answer ? verdict_of(PUMICE_MPI_AWARE_YES, evidence->query, "says yes")
                            : verdict_of(PUMICE_MPI_AWARE_NO, evidence->query, "says no");
}

static int has_name(struct dl_phdr_info *library, size_t size, void *name)
{
    (void)size;
    return strstr(library->dlpi_name, name) != NULL;
}

struct verdict awareness_detect(pumice_backend backend)
{
    if (backend == PUMICE_CPU)
        return verdict_of(PUMICE_MPI_AWARE_YES, "the CPU's memory", "is the host's");
    char library[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;
    MPI_Get_library_version(library, &length);
    const char *enabled = getenv("MPICH_GPU_SUPPORT_ENABLED");
    char *transport = backend == PUMICE_CUDA ? "libmpi_gtl_cuda" : "libmpi_gtl_hsa";
    struct evidence evidence = {.library = library,
                                .cray_enabled = enabled && strcmp(enabled, "1") == 0,
                                .cray_transport = dl_iterate_phdr(has_name, transport)};

    const struct {
        pumice_backend backend;
        const char *name;
        int (*ask)(void);
    } queries[] = {{PUMICE_CUDA, "MPIX_Query_cuda_support", MPIX_Query_cuda_support},
                   {PUMICE_HIP, "MPIX_Query_rocm_support", MPIX_Query_rocm_support},
                   {PUMICE_HIP, "MPIX_Query_hip_support", MPIX_Query_hip_support}};
    for (size_t i = 0; i < sizeof queries / sizeof *queries && !evidence.query; i++)
        if (queries[i].backend == backend && queries[i].ask) {
            evidence.query = queries[i].name;
            evidence.answer = queries[i].ask();
        }
    return judge(&evidence);
}
