#include "backends/gpu/hsa.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/backend.h"

struct hsa_api hsa;
static uint64_t agents[MOST_CHIPS]; /* of each GPU, or 0 */

/* No attribute here is longer than 8 bytes, and the machines are little-endian. */
static uint64_t ask(uint64_t agent, int attribute)
{
    uint64_t value = 0;
    return agent && hsa.agent_info(agent, attribute, &value) == 0 ? value : 0;
}

static int gpu_of(uint64_t agent)
{
    for (int gpu = 0; gpu < MOST_CHIPS; gpu++)
        if (agents[gpu] == agent)
            return gpu;
    return ask(agent, HSA_AGENT_KIND) == HSA_KIND_GPU ? OWNED_BY_HIDDEN_GPU : OWNED_BY_HOST;
}

struct search {
    int gpu;
    const char *pci_address;
    size_t length; /* that has to match */
};

static int try_agent(uint64_t agent, void *context)
{
    const struct search *search = context;
    unsigned id = (unsigned)ask(agent, HSA_AGENT_PCI_ID);
    char address[32];
    snprintf(address, sizeof address, "%04x:%02x:%02x.%x",
             (unsigned)ask(agent, HSA_AGENT_PCI_DOMAIN), id >> 8 & 0xff, id >> 3 & 0x1f, id & 7);
    if (!agents[search->gpu] && gpu_of(agent) == OWNED_BY_HIDDEN_GPU &&
        strncmp(address, search->pci_address, search->length) == 0)
        agents[search->gpu] = agent;
    return 0;
}

/* The partitions of a chip differ in their PCI function, which HIP 6.1 gives as 0. So failing a
 * whole match, a GPU is its chip's first agent that is no other's. */
void hsa_match_agent(int gpu, const char *pci_address)
{
    if (!hsa.each_agent || !hsa.agent_info || !hsa.pointer_info)
        return;
    hsa.each_agent(try_agent, &(struct search){gpu, pci_address, strlen(pci_address)});
    hsa.each_agent(try_agent, &(struct search){gpu, pci_address, strcspn(pci_address, ".")});
}

int hsa_compute_units(int gpu)
{
    return (int)ask(agents[gpu], HSA_AGENT_COMPUTE_UNITS);
}

bool hsa_is_apu(int gpu)
{
    return ask(agents[gpu], HSA_AGENT_MEMORY_PROPERTIES) >> HSA_APU_BIT & 1;
}

void hsa_find_owner(const void *pointer, int *gpu)
{
    struct hsa_pointer info = {.size = sizeof info};
    if (agents[0] && hsa.pointer_info(pointer, &info, NULL, NULL, NULL) == 0 && info.owner)
        *gpu = gpu_of(info.owner);
}

bool hsa_is_mapped(const void *pointer, int gpu)
{
    struct hsa_pointer info = {.size = sizeof info};
    uint64_t *mapped_on = NULL;
    uint32_t count = 0;
    bool mapped = false;
    if (agents[gpu] && hsa.pointer_info(pointer, &info, malloc, &count, &mapped_on) == 0)
        for (uint32_t i = 0; i < count; i++)
            mapped |= mapped_on[i] == agents[gpu];
    free(mapped_on);
    return mapped;
}
