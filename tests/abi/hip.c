#define __HIP_PLATFORM_AMD__ // NOLINT(bugprone-reserved-identifier)
#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>

#include "backends/gpu/hip_abi.h"
#include "backends/gpu/hsa_abi.h"
#include "tests/abi/same.h"

/* Each version declares one of the two functions for properties. They have the same shape. */
#if HIP_VERSION_MAJOR >= 6
#undef hipGetDeviceProperties
__typeof__(hipGetDevicePropertiesR0600) hipGetDeviceProperties;
SAME(HIP6_PROPERTIES_ARCH_OFFSET, offsetof(hipDeviceProp_t, gcnArchName));
SAME(HIP6_MEMORY_HOST, hipMemoryTypeHost);
SAME(HIP6_MEMORY_DEVICE, hipMemoryTypeDevice);
SAME_MEMBER(struct hip_pointer, memory_type, hipPointerAttribute_t, type);
#else
__typeof__(hipGetDeviceProperties) hipGetDevicePropertiesR0600;
SAME(HIP5_PROPERTIES_ARCH_OFFSET, offsetof(hipDeviceProp_t, gcnArchName));
SAME(HIP5_MEMORY_HOST, hipMemoryTypeHost);
SAME(HIP5_MEMORY_DEVICE, hipMemoryTypeDevice);
SAME_MEMBER(struct hip_pointer, memory_type, hipPointerAttribute_t, memoryType);
#endif

#define TWIN(slot, cuda_name, name, need) DECLARE_BOTH(driver_api, slot, name, name)
#define COMMON(slot, name, need) DECLARE_BOTH(driver_api, slot, name, name)
#define OWN(slot, name, need) DECLARE_BOTH(hip_api, slot, name, name)
TWIN_SYMBOLS(TWIN)
HIP_SYMBOLS(COMMON, OWN)

SAME(DRIVER_OUT_OF_MEMORY, hipErrorOutOfMemory);
SAME(DRIVER_NO_DEVICE, hipErrorNoDevice);
SAME(DRIVER_NOT_READY, hipErrorNotReady);
SAME(DRIVER_CAPTURE_ISOLATION, hipErrorStreamCaptureIsolation);
SAME(STREAM_NON_BLOCKING, hipStreamNonBlocking);
SAME(EVENT_NO_TIMING, hipEventDisableTiming);
SAME(HOST_PORTABLE, hipHostMallocPortable);
SAME(HOST_MAPPED, hipHostMallocMapped);
SAME(HOST_PORTABLE, hipHostRegisterPortable);
SAME(HOST_MAPPED, hipHostRegisterMapped);
SAME(ATTACH_GLOBAL, hipMemAttachGlobal);
SAME(CAPTURE_RELAXED, hipStreamCaptureModeRelaxed);
SAME(PER_THREAD_STREAM, hipStreamPerThread); // NOLINT(bugprone-casting-through-void)

SAME(HIP_ATTRIBUTE_INTEGRATED, hipDeviceAttributeIntegrated);
SAME(HIP_ATTRIBUTE_MULTIPROCESSORS, hipDeviceAttributeMultiprocessorCount);
SAME(HIP_ATTRIBUTE_PAGEABLE_ACCESS, hipDeviceAttributePageableMemoryAccess);
SAME(HIP_ATTRIBUTE_WARP_SIZE, hipDeviceAttributeWarpSize);
SAME(HIP_COPY_INFER, hipMemcpyDefault);
SAME(HIP_INVALID_VALUE, hipErrorInvalidValue);
SAME(HIP_VERSION >= HIP_VERSION_6, HIP_VERSION_MAJOR >= 6);
SAME(sizeof(hipDeviceProp_t) <= HIP_PROPERTIES_ROOM, true);

SAME(sizeof(struct hip_pointer), sizeof(hipPointerAttribute_t));
SAME_MEMBER(struct hip_pointer, ordinal, hipPointerAttribute_t, device);
SAME_MEMBER(struct hip_pointer, device_address, hipPointerAttribute_t, devicePointer);
SAME_MEMBER(struct hip_pointer, is_managed, hipPointerAttribute_t, isManaged);

#define HSA(slot, name) DECLARE_BOTH(hsa_api, slot, name, name)
HSA_SYMBOLS(HSA)

SAME(HSA_SYSTEM_VERSION, HSA_SYSTEM_INFO_VERSION_MAJOR);
SAME(HSA_AGENT_KIND, HSA_AGENT_INFO_DEVICE);
SAME(HSA_AGENT_COMPUTE_UNITS, HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT);
SAME(HSA_AGENT_PCI_ID, HSA_AMD_AGENT_INFO_BDFID);
SAME(HSA_AGENT_PCI_DOMAIN, HSA_AMD_AGENT_INFO_DOMAIN);
SAME(HSA_KIND_GPU, HSA_DEVICE_TYPE_GPU);
SAME_MEMBER(struct hsa_pointer, owner, hsa_amd_pointer_info_t, agentOwner);
#if HIP_VERSION >= 60100000
SAME(HSA_AGENT_MEMORY_PROPERTIES, HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES);
SAME(HSA_APU_BIT, HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU);
#endif
