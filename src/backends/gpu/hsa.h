/* What HIP does not tell, asked of the HSA runtime under it. GPUs go by HIP's numbers. Where HSA
 * is absent or does not know, every answer is 0 or false. */
#pragma once

#include <stdbool.h>

#include "backends/gpu/hsa_abi.h"

/* Its functions are found through HIP's library, which links it. */
extern struct hsa_api hsa;

/* Finds which of HSA's agents a GPU is. Called for each in turn, before the rest. */
void hsa_match_agent(int gpu, const char *pci_address);

int hsa_compute_units(int gpu);
bool hsa_is_apu(int gpu);

/* Sets `*gpu` to the GPU that owns the memory, or to one of these, if HSA knows. */
enum { OWNED_BY_HOST = -1, OWNED_BY_HIDDEN_GPU = -2 };
void hsa_find_owner(const void *pointer, int *gpu);

/* Whether the GPU's kernels can reach the memory, as they can a peer's once access is enabled. */
bool hsa_is_mapped(const void *pointer, int gpu);
