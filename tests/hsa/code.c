/* Code objects, their symbols, and running a kernel in the emulator. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/hsa/parts.h"

enum { DESCRIPTOR_BYTES = 64 };

/* HIP launches its own kernels in larger workgroups than they were compiled for, which the emulator
 * refuses. They go by their global index alone, so smaller workgroups give the same result. */
#define HIPS_OWN "__amd_rocclr_"
enum { HIPS_OWN_THREADS = 256 };

struct reader {
    const void *code;
    size_t bytes;
};

struct executable {
    char *code;
    void *module; /* the emulator's, from the first launch */
    struct symbol *symbols;
};

/* A kernel's descriptor, or a variable. HIP reads the bytes at the symbol's address. */
struct symbol {
    _Alignas(DESCRIPTOR_BYTES) char bytes[DESCRIPTOR_BYTES];
    struct symbol *next;
    struct executable *executable;
    uint32_t size;
    const char *name; /* a descriptor's ends in .kd */
};

static const Elf64_Shdr *section(const char *code, size_t index)
{
    return (const Elf64_Shdr *)(code + ((const Elf64_Ehdr *)code)->e_shoff) + index;
}

static void add_symbols(struct executable *executable, const Elf64_Shdr *table)
{
    const char *code = executable->code, *names = code + section(code, table->sh_link)->sh_offset;
    const Elf64_Sym *entries = (const Elf64_Sym *)(code + table->sh_offset);
    for (size_t i = 0; i < table->sh_size / table->sh_entsize; i++) {
        const Elf64_Sym *entry = &entries[i];
        if (ELF64_ST_TYPE(entry->st_info) != STT_OBJECT)
            continue;
        if (entry->st_size > DESCRIPTOR_BYTES)
            die("%s is larger than a variable may be", names + entry->st_name);
        struct symbol *symbol = allocate_zeroed(_Alignof(struct symbol), sizeof *symbol);
        *symbol = (struct symbol){
            {0}, executable->symbols, executable, (uint32_t)entry->st_size, names + entry->st_name};
        executable->symbols = symbol;
        const Elf64_Shdr *home = section(code, entry->st_shndx);
        if (home->sh_type != SHT_NOBITS)
            memcpy(symbol->bytes, code + home->sh_offset + entry->st_value - home->sh_addr,
                   symbol->size);
    }
}

/* ---- Executables ---- */

hsa_status_t hsa_code_object_reader_create_from_memory(const void *code, size_t bytes,
                                                       hsa_code_object_reader_t *value)
{
    struct reader *reader = allocate_zeroed(_Alignof(struct reader), sizeof *reader);
    *reader = (struct reader){code, bytes};
    ANSWER(hsa_code_object_reader_t, (uintptr_t)reader);
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t reader)
{
    free((void *)reader.handle);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_create_alt(hsa_profile_t profile,
                                       hsa_default_float_rounding_mode_t rounding,
                                       const char *options, hsa_executable_t *value)
{
    ANSWER(hsa_executable_t,
           (uintptr_t)allocate_zeroed(_Alignof(struct executable), sizeof(struct executable)));
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t handle, hsa_agent_t agent,
                                                   hsa_code_object_reader_t reader_handle,
                                                   const char *options,
                                                   hsa_loaded_code_object_t *loaded)
{
    struct executable *executable = (struct executable *)handle.handle;
    const struct reader *reader = (const struct reader *)reader_handle.handle;
    if (executable->code || loaded)
        die("an executable has one code object, which has no handle");
    executable->code = allocate_zeroed(_Alignof(Elf64_Ehdr), reader->bytes);
    memcpy(executable->code, reader->code, reader->bytes);
    for (size_t i = 0; i < ((const Elf64_Ehdr *)executable->code)->e_shnum; i++)
        if (section(executable->code, i)->sh_type == SHT_DYNSYM)
            add_symbols(executable, section(executable->code, i));
    return HSA_STATUS_SUCCESS;
}

/* With one code object there is nothing to link. */
hsa_status_t hsa_executable_freeze(hsa_executable_t executable, const char *options)
{
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_destroy(hsa_executable_t handle)
{
    struct executable *executable = (struct executable *)handle.handle;
    for (struct symbol *symbol; (symbol = executable->symbols); free(symbol))
        executable->symbols = symbol->next;
    if (executable->module)
        emulator.unload(executable->module);
    free(executable->code);
    free(executable);
    return HSA_STATUS_SUCCESS;
}

/* ---- Symbols ---- */

hsa_status_t hsa_executable_iterate_symbols(hsa_executable_t handle,
                                            hsa_status_t (*visit)(hsa_executable_t,
                                                                  hsa_executable_symbol_t, void *),
                                            void *context)
{
    hsa_status_t status = HSA_STATUS_SUCCESS;
    for (const struct symbol *symbol = ((struct executable *)handle.handle)->symbols;
         symbol && status == HSA_STATUS_SUCCESS; symbol = symbol->next)
        status = visit(handle, (hsa_executable_symbol_t){(uintptr_t)symbol}, context);
    return status;
}

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t handle, const char *name,
                                               const hsa_agent_t *agent,
                                               hsa_executable_symbol_t *value)
{
    const struct symbol *symbol = ((struct executable *)handle.handle)->symbols;
    while (symbol && strcmp(symbol->name, name) != 0)
        symbol = symbol->next;
    if (!symbol)
        return HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
    ANSWER(hsa_executable_symbol_t, (uintptr_t)symbol);
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t handle,
                                            hsa_executable_symbol_info_t attribute, void *value)
{
    const struct symbol *symbol = (const struct symbol *)handle.handle;
    uint32_t length = (uint32_t)strlen(symbol->name);
    switch ((int)attribute) {
    case HSA_EXECUTABLE_SYMBOL_INFO_NAME:        return answer_bytes(value, symbol->name, length);
    case HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH: ANSWER(uint32_t, length);
    case HSA_EXECUTABLE_SYMBOL_INFO_TYPE:
        ANSWER(hsa_symbol_kind_t,
               strstr(symbol->name, ".kd") ? HSA_SYMBOL_KIND_KERNEL : HSA_SYMBOL_KIND_VARIABLE);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT:
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS:         ANSWER(uint64_t, handle.handle);
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE:            ANSWER(uint32_t, symbol->size);
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_IS_CONST:
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK: ANSWER(bool, false);
    default:                                                  UNKNOWN(attribute);
    }
}

/* ---- Running ---- */

void run_kernel(const hsa_kernel_dispatch_packet_t *packet)
{
    const struct symbol *symbol = (const struct symbol *)packet->kernel_object;
    struct executable *executable = symbol->executable;
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)(strlen(symbol->name) - strlen(".kd")), symbol->name);
    unsigned threads[] = {packet->workgroup_size_x, packet->workgroup_size_y,
                          packet->workgroup_size_z};
    unsigned groups[] = {packet->grid_size_x, packet->grid_size_y, packet->grid_size_z};
    if (strncmp(name, HIPS_OWN, strlen(HIPS_OWN)) == 0 && threads[0] > HIPS_OWN_THREADS)
        threads[0] = HIPS_OWN_THREADS;
    for (int axis = 0; axis < 3; axis++)
        groups[axis] = (groups[axis] + threads[axis] - 1) / threads[axis];

    /* A packet does not say how long the arguments are. The emulator knows, and reads no more. */
    size_t any_size = UINT32_MAX;
    void *arguments[] = {(void *)1, packet->kernarg_address, (void *)2, &any_size, (void *)3};
    uint32_t static_lds;
    memcpy(&static_lds, symbol->bytes, sizeof static_lds);

    void *kernel;
    int code = executable->module ? 0 : emulator.load(&executable->module, executable->code);
    if (!code)
        code = emulator.find(&kernel, executable->module, name);
    if (!code)
        code = emulator.launch(kernel, groups[0], groups[1], groups[2], threads[0], threads[1],
                               threads[2], packet->group_segment_size - static_lds, NULL, NULL,
                               arguments);
    if (code)
        die("the emulator failed on kernel %s, with HIP's error %d", name, code);
}
