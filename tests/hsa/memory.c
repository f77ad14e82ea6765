/* Memory pools, allocations, and which agents may reach them. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/hsa/parts.h"

enum { PAGE = 4096, LDS_BYTES = 64 << 10 };

/* A pool's handle is its agent's, times POOL_KINDS, plus its kind. */
enum pool_kind { FINE_GRAINED, KERNEL_ARGUMENTS, COARSE_GRAINED, LDS, POOL_KINDS };

struct block {
    struct block *next;
    char *start;
    size_t bytes;
    hsa_amd_pointer_type_t type; /* allocated, or the caller's own and locked */
    uint64_t owner;
    unsigned mapped; /* a bit for each agent */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks;
static _Atomic uint64_t allocated[CPU_AGENT + 1];

uint64_t memory_available(hsa_agent_t gpu)
{
    return RIG_MEMORY_BYTES - allocated[gpu.handle];
}

/* ---- Pools ---- */

hsa_status_t hsa_amd_agent_iterate_memory_pools(
    hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *), void *context)
{
    bool gpu = agent.handle != CPU_AGENT;
    hsa_status_t status = HSA_STATUS_SUCCESS;
    for (uint64_t kind = gpu ? COARSE_GRAINED : FINE_GRAINED;
         kind <= (gpu ? LDS : COARSE_GRAINED) && status == HSA_STATUS_SUCCESS; kind++)
        status = visit((hsa_amd_memory_pool_t){agent.handle * POOL_KINDS + kind}, context);
    return status;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool,
                                          hsa_amd_memory_pool_info_t attribute, void *value)
{
    static const uint32_t flags[POOL_KINDS] = {
        [FINE_GRAINED] = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED,
        [KERNEL_ARGUMENTS] = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED |
                             HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT,
        [COARSE_GRAINED] = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED,
    };
    enum pool_kind kind = pool.handle % POOL_KINDS;
    switch ((int)attribute) {
    case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
        ANSWER(hsa_amd_segment_t, kind == LDS ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:          ANSWER(uint32_t, flags[kind]);
    case HSA_AMD_MEMORY_POOL_INFO_SIZE:                  ANSWER(size_t, kind == LDS ? LDS_BYTES : RIG_MEMORY_BYTES);
    case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE: ANSWER(size_t, PAGE);
    default:                                             UNKNOWN(attribute);
    }
}

/* The GPUs are on PCIe, can be peers, and do not show the processor their memory. */
hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute,
                                                void *value)
{
    bool own = pool.handle / POOL_KINDS == agent.handle;
    switch ((int)attribute) {
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS:
        ANSWER(hsa_amd_memory_pool_access_t,
               own                         ? HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT
               : agent.handle == CPU_AGENT ? HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED
                                           : HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT);
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS: ANSWER(uint32_t, !own);
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO:
        ANSWER(hsa_amd_memory_pool_link_info_t, .atomic_support_32bit = true,
               .atomic_support_64bit = true, .link_type = HSA_AMD_LINK_INFO_TYPE_PCIE,
               .numa_distance = 20);
    default: UNKNOWN(attribute);
    }
}

/* ---- Blocks ---- */

/* The emulator lets kernels touch only what it has been told of. It refuses a range that overlaps
 * another, as locked ones may, and then faults a kernel that needs the rest. */
static void add_block(struct block given)
{
    struct block *block = allocate_zeroed(_Alignof(struct block), sizeof *block);
    *block = given;
    emulator.map(block->start, block->bytes, 0);
    pthread_mutex_lock(&lock);
    block->next = blocks;
    blocks = block;
    pthread_mutex_unlock(&lock);
}

/* Gives the block that was there, or one of no bytes. */
static struct block remove_block(void *start, hsa_amd_pointer_type_t type)
{
    pthread_mutex_lock(&lock);
    struct block **link = &blocks, *block, removed = {0};
    while ((block = *link) && (block->start != start || block->type != type))
        link = &block->next;
    if (block) {
        removed = *block;
        *link = block->next;
        free(block);
        emulator.unmap(start);
    }
    pthread_mutex_unlock(&lock);
    return removed;
}

/* It needs the lock. */
static struct block *block_around(const void *pointer)
{
    struct block *block = blocks;
    while (block && (uintptr_t)pointer - (uintptr_t)block->start >= block->bytes)
        block = block->next;
    return block;
}

static unsigned agent_bits(const hsa_agent_t *agents, size_t count)
{
    unsigned bits = 0;
    for (size_t i = 0; i < count; i++)
        bits |= 1U << agents[i].handle;
    return bits;
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t bytes, uint32_t flags,
                                          void **value)
{
    uint64_t owner = pool.handle / POOL_KINDS;
    if (bytes > memory_available((hsa_agent_t){owner}))
        return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    allocated[owner] += bytes;
    add_block((struct block){NULL, start, bytes, HSA_EXT_POINTER_TYPE_HSA, owner, 1U << owner});
    ANSWER(void *, start);
}

hsa_status_t hsa_amd_memory_pool_free(void *start)
{
    if (!start)
        return HSA_STATUS_SUCCESS;
    struct block block = remove_block(start, HSA_EXT_POINTER_TYPE_HSA);
    if (!block.bytes)
        return HSA_STATUS_ERROR_INVALID_ALLOCATION;
    allocated[block.owner] -= block.bytes;
    munmap(start, block.bytes);
    return HSA_STATUS_SUCCESS;
}

/* Given no agents, it maps the memory on all. */
hsa_status_t hsa_amd_memory_lock_to_pool(void *start, size_t bytes, hsa_agent_t *agents, int count,
                                         hsa_amd_memory_pool_t pool, uint32_t flags, void **value)
{
    add_block((struct block){NULL, start, bytes, HSA_EXT_POINTER_TYPE_LOCKED, CPU_AGENT,
                             count ? agent_bits(agents, (size_t)count) : ~0U});
    ANSWER(void *, start);
}

hsa_status_t hsa_amd_memory_unlock(void *start)
{
    return remove_block(start, HSA_EXT_POINTER_TYPE_LOCKED).bytes ? HSA_STATUS_SUCCESS
                                                                  : HSA_STATUS_ERROR;
}

/* As in ROCr, the agents replace those that had access, but for the owner. */
hsa_status_t hsa_amd_agents_allow_access(uint32_t count, const hsa_agent_t *agents,
                                         const uint32_t *flags, const void *pointer)
{
    pthread_mutex_lock(&lock);
    struct block *block = block_around(pointer);
    if (block)
        block->mapped = 1U << block->owner | agent_bits(agents, count);
    pthread_mutex_unlock(&lock);
    return block ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR;
}

hsa_status_t hsa_amd_pointer_info(const void *pointer, hsa_amd_pointer_info_t *info,
                                  void *(*allocate)(size_t), uint32_t *count, hsa_agent_t **agents)
{
    pthread_mutex_lock(&lock);
    const struct block *found = block_around(pointer);
    struct block block = found ? *found : (struct block){.type = HSA_EXT_POINTER_TYPE_UNKNOWN};
    pthread_mutex_unlock(&lock);

    hsa_amd_pointer_info_t answer = {
        .size = info->size < sizeof answer ? info->size : sizeof answer,
        .type = block.type,
        .agentBaseAddress = block.start,
        .hostBaseAddress = block.start,
        .sizeInBytes = block.bytes,
        .agentOwner = {block.owner},
    };
    if (!answer.size)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    memcpy(info, &answer, answer.size);
    if (found && allocate) {
        *agents = allocate(sizeof(hsa_agent_t[RIG_GPUS]));
        *count = 0;
        for (uint64_t gpu = 1; gpu <= RIG_GPUS; gpu++)
            if (block.mapped >> gpu & 1)
                (*agents)[(*count)++].handle = gpu;
    }
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_memory_copy(void *to, const void *from, size_t bytes)
{
    memmove(to, from, bytes);
    return HSA_STATUS_SUCCESS;
}
