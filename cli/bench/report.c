/* A benchmark's figures, as lines while it runs or as JSON at its end. */
#include <string.h>

#include "cli/bench/bench.h"

pumice_status bench_start(struct bench *bench, const char *device, bool json)
{
    TRY(job_start(&bench->job, device));
    const pumice_device_info *info = &bench->job.info;
    if (json)
        bench->results = json_array();
    else
        printf("%s: %s (%s), %d %s\n", info->name, info->product, info->target, info->compute_units,
               info->backend == PUMICE_CPU ? "threads" : "compute units");
    return PUMICE_OK;
}

pumice_status bench_end(struct bench *bench, pumice_status status)
{
    const pumice_device_info *info = &bench->job.info;
    if (bench->results)
        json_print(json_pack("{s:s,s:o,s:i,s:o}", "device", info->name, "product",
                             json_text(info->product), "compute_units", info->compute_units,
                             "results", bench->results));
    return job_end(&bench->job, status);
}

bool bench_wants(const struct bench *bench, const char *name)
{
    return !bench->only || strstr(name, bench->only);
}

void bench_report(struct bench *bench, struct figure figure)
{
    if (bench->results) {
        json_array_append_new(bench->results,
                              json_pack("{s:s,s:s,s:o?,s:s,s:s?,s:o?,s:s?}", "suite", bench->suite,
                                        "case", figure.name, "value", json_real(figure.value),
                                        "unit", figure.unit, "peer", figure.peer, "peer_value",
                                        figure.peer ? json_real(figure.peer_value) : NULL, "kernel",
                                        figure.kernel));
        return;
    }
    printf("%-6s %-44s %9.2f %-8s", bench->suite, figure.name, figure.value, figure.unit);
    if (figure.peer)
        printf(" %5.2fx %s (%.2f)", figure.value / figure.peer_value, figure.peer,
               figure.peer_value);
    if (figure.kernel)
        printf("  [%s]", figure.kernel);
    putchar('\n');
    fflush(stdout);
}
