/* What the parts of gemm_peers share. */
#pragma once

#include "cli/bench/bench.h"

/* Opens the first of the libraries that is there; NULL ends the list. */
pumice_status open_peer(const char *const *names, void **library);
pumice_status find_symbol(void *library, const char *name, void *slot);

pumice_status race_cublas(struct bench *bench);
