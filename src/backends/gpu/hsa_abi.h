/* The parts of hsa.h and hsa_ext_amd.h that Pumice uses. tests/python/test_driver_tables.py checks
 * them against real headers. An agent, which is a processor or a GPU, goes as its 64-bit handle. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    HSA_SYSTEM_VERSION = 0,
    HSA_AGENT_KIND = 17,
    HSA_AGENT_COMPUTE_UNITS = 0xA002,
    HSA_AGENT_PCI_ID = 0xA006, /* bus, device and function, in 8, 5 and 3 bits */
    HSA_AGENT_PCI_DOMAIN = 0xA00F,
    HSA_AGENT_MEMORY_PROPERTIES = 0xA114, /* from ROCm 6.1 */
    HSA_KIND_GPU = 1,
    HSA_APU_BIT = 1,
};

struct hsa_pointer {
    uint32_t size, type;
    void *agent_address, *host_address;
    size_t bytes;
    void *user_data;
    uint64_t owner;
};

struct hsa_api {
    int (*each_agent)(int (*visit)(uint64_t agent, void *context), void *context);
    int (*agent_info)(uint64_t agent, int attribute, void *value);
    int (*pointer_info)(const void *pointer, struct hsa_pointer *info, void *(*allocate)(size_t),
                        uint32_t *mapped_count, uint64_t **mapped_on);
};

#define HSA_SYMBOLS(SYMBOL)                \
    SYMBOL(each_agent, hsa_iterate_agents) \
    SYMBOL(agent_info, hsa_agent_get_info) \
    SYMBOL(pointer_info, hsa_amd_pointer_info)
