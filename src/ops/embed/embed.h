/* The forward pass, for the library's benchmarks. */
#pragma once

#include "pumice/embed.h"

/* pumice_embed with narrower loads than the tables allow, to measure what width is worth. */
pumice_status embed_with_accesses(pumice_queue *queue, const pumice_embed_params *params,
                                  int bytes);
