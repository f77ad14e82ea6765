/* The processor and the GPUs. */
#include <stdio.h>
#include <string.h>

#include "tests/hsa/parts.h"

/* Attributes that are newer than the oldest headers. */
enum {
    AGENT_INFO_MEMORY_AVAILABLE = 0xA015,
    AGENT_INFO_TIMESTAMP_FREQUENCY = 0xA016,
    AGENT_INFO_COPY_ENGINES = 0xA10A,
    AGENT_INFO_MEMORY_PROPERTIES = 0xA114,
    MEMORY_PROPERTY_APU = 2, /* a mask: the headers give the bit's number */
};

enum { NAME_BYTES = 64, EXTENSION_BYTES = 128 };

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *context)
{
    hsa_status_t status = visit((hsa_agent_t){CPU_AGENT}, context);
    for (uint64_t gpu = 1; gpu <= RIG_GPUS && status == HSA_STATUS_SUCCESS; gpu++)
        status = visit((hsa_agent_t){gpu}, context);
    return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value)
{
    static const char name[NAME_BYTES] = "Emulated on the HSA rig", none[EXTENSION_BYTES];
    bool gpu = agent.handle != CPU_AGENT;
    uint32_t number = (uint32_t)agent.handle, wave = emulator.chip[strlen("gfx")] == '9' ? 64 : 32;
    switch ((int)attribute) {
    case HSA_AGENT_INFO_NAME:
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME: return answer_bytes(value, name, sizeof name);
    case HSA_AMD_AGENT_INFO_UUID:         return answer_bytes(value, "GPU-XX", sizeof "GPU-XX");
    case HSA_AGENT_INFO_EXTENSIONS:       return answer_bytes(value, none, sizeof none);
    case HSA_AGENT_INFO_CACHE_SIZE:
        return answer_bytes(value, (uint32_t[]){16 << 10, 4 << 20, 0, 0}, sizeof(uint32_t[4]));
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
        return answer_bytes(value, (uint16_t[]){1024, 1024, 1024}, sizeof(uint16_t[3]));
    case HSA_AGENT_INFO_DEVICE:
        ANSWER(hsa_device_type_t, gpu ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU);
    case HSA_AGENT_INFO_PROFILE:                            ANSWER(hsa_profile_t, HSA_PROFILE_BASE);
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR:                      ANSWER(uint16_t, 1);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE:                     ANSWER(uint32_t, wave);
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE:                 ANSWER(uint32_t, 1024);
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE:                     ANSWER(uint32_t, 128 << 10);
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT: ANSWER(uint32_t, RIG_COMPUTE_UNITS);
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU:               ANSWER(uint32_t, wave / 16);
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU:               ANSWER(uint32_t, 32);
    case HSA_AMD_AGENT_INFO_CACHELINE_SIZE:                 ANSWER(uint32_t, 64);
    case HSA_AMD_AGENT_INFO_MEMORY_WIDTH:                   ANSWER(uint32_t, 256);
    case HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY:
    case HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY:           ANSWER(uint32_t, 1000);
    case HSA_AMD_AGENT_INFO_BDFID:                          ANSWER(uint32_t, gpu ? (0xc0 + number) << 8 : 0);
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID:                 ANSWER(uint32_t, gpu ? number : 0);
    case HSA_AMD_AGENT_INFO_DOMAIN:
    case HSA_AMD_AGENT_INFO_CHIP_ID:
    case HSA_AMD_AGENT_INFO_ASIC_REVISION:                  ANSWER(uint32_t, 0);
    case HSA_AMD_AGENT_INFO_HDP_FLUSH:                      ANSWER(hsa_amd_hdp_flush_t, 0);
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES:
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS:         ANSWER(bool, false);
    case AGENT_INFO_MEMORY_AVAILABLE:                       ANSWER(uint64_t, memory_available(agent));
    case AGENT_INFO_TIMESTAMP_FREQUENCY:                    ANSWER(uint64_t, 1000000000);
    case AGENT_INFO_COPY_ENGINES:                           ANSWER(uint32_t, 2);
    case AGENT_INFO_MEMORY_PROPERTIES:                      ANSWER(uint64_t, hsa_rig()->apu ? MEMORY_PROPERTY_APU : 0);
    default:                                                UNKNOWN(attribute);
    }
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t agent, hsa_status_t (*visit)(hsa_isa_t, void *),
                                    void *context)
{
    return visit((hsa_isa_t){1}, context);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, hsa_isa_info_t attribute, void *value)
{
    char name[2 * sizeof emulator.chip];
    uint32_t bytes =
        1 + (uint32_t)snprintf(name, sizeof name, "amdgcn-amd-amdhsa--%s", emulator.chip);
    switch ((int)attribute) {
    case HSA_ISA_INFO_NAME_LENGTH: ANSWER(uint32_t, bytes);
    case HSA_ISA_INFO_NAME:        return answer_bytes(value, name, bytes);
    default:                       UNKNOWN(attribute);
    }
}

/* Everything here is coherent. */
hsa_status_t hsa_amd_coherency_set_type(hsa_agent_t agent, hsa_amd_coherency_type_t type)
{
    return HSA_STATUS_SUCCESS;
}
