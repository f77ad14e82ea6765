#include "cli/bench/peers/peers.h"

#include <dlfcn.h>

pumice_status peers_open(struct bench *bench, struct gemm_peers *peers)
{
    if (bench->job.info.backend == PUMICE_CPU)
        return openblas_open(bench, peers);
    return (bench->job.info.backend == PUMICE_HIP ? rocblas_open : cublas_open)(bench, peers);
}

pumice_status peer_load(const char *const *files, const struct peer_symbol *symbols, int count)
{
    void *library = NULL;
    for (; *files && !library; files++)
        library = dlopen(*files, RTLD_NOW);
    if (!library)
        return FAILURE(PUMICE_UNSUPPORTED, "cannot open the peer: %s", dlerror());
    for (const struct peer_symbol *symbol = symbols; symbol < symbols + count; symbol++)
        if (!(*(void **)symbol->slot = dlsym(library, symbol->name)))
            return FAILURE(PUMICE_UNSUPPORTED, "%s", dlerror());
    return PUMICE_OK;
}

const void *one_for(pumice_type type)
{
    static const float one_f32 = 1;
    static const double one_f64 = 1;
    return type == PUMICE_F64 ? (const void *)&one_f64 : &one_f32;
}
