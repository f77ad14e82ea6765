/* The functions that HIP links and the rig does not have. Calling one ends the process. Any other
 * that a later HIP needs keeps that library from loading, and the loader names it. */
#include <stdio.h>
#include <stdlib.h>

#define MISSING(name)                                      \
    void name(void)                                        \
    {                                                      \
        fputs("hsa-rig: there is no " #name "\n", stderr); \
        abort();                                           \
    }

MISSING(hsa_amd_image_create)
MISSING(hsa_amd_interop_map_buffer)
MISSING(hsa_amd_interop_unmap_buffer)
MISSING(hsa_amd_ipc_memory_attach)
MISSING(hsa_amd_ipc_memory_create)
MISSING(hsa_amd_ipc_memory_detach)
MISSING(hsa_amd_queue_cu_set_mask)
MISSING(hsa_amd_queue_set_priority)
MISSING(hsa_amd_signal_value_pointer)
MISSING(hsa_amd_svm_attributes_get)
MISSING(hsa_amd_svm_attributes_set)
MISSING(hsa_amd_svm_prefetch_async)
MISSING(hsa_amd_vmem_address_free)
MISSING(hsa_amd_vmem_address_reserve)
MISSING(hsa_amd_vmem_export_shareable_handle)
MISSING(hsa_amd_vmem_get_access)
MISSING(hsa_amd_vmem_handle_create)
MISSING(hsa_amd_vmem_handle_release)
MISSING(hsa_amd_vmem_import_shareable_handle)
MISSING(hsa_amd_vmem_map)
MISSING(hsa_amd_vmem_set_access)
MISSING(hsa_amd_vmem_unmap)
MISSING(hsa_executable_agent_global_variable_define)
MISSING(hsa_ext_image_create)
MISSING(hsa_ext_image_create_with_layout)
MISSING(hsa_ext_image_data_get_info)
MISSING(hsa_ext_image_destroy)
MISSING(hsa_ext_image_export)
MISSING(hsa_ext_image_import)
MISSING(hsa_ext_sampler_create)
MISSING(hsa_ext_sampler_destroy)
MISSING(hsa_memory_deregister)
MISSING(hsa_memory_register)
