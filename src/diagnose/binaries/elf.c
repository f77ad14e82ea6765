/* ELF files: GPU code objects, and host files with GPU code in their sections.
 *
 * libelf would serve, but distributions build its static library so that it cannot be linked into a
 * shared one, and libpumice needs only libc at run time. */
#include "diagnose/binaries/elf.h"

#include <stdio.h>

#include "base/targets.h"
#include "base/text.h"

enum { MACHINE_CUDA = 190, MACHINE_AMDGPU = 224 };

static pumice_status read_amd_code(struct reader *reader, const Elf64_Ehdr *header)
{
    /* Code object version 3 has a bit for "on". Later ones have two: unsupported, any, off, on. */
    static const char *const names[] = {"sramecc", "xnack"};
    bool two_bits = header->e_ident[EI_ABIVERSION] >= 2;
    unsigned flags = header->e_flags, machine = flags & 0xff;
    const char *name = amd_name_for_machine(machine);
    char id[LONGEST_TARGET + 1] = "";
    if (name)
        text_append(id, sizeof id, "%s", name);
    else
        text_append(id, sizeof id, "amdgcn-0x%02x", machine);
    for (unsigned i = 0; i < 2; i++) {
        unsigned state = two_bits ? flags >> (10 - 2 * i) & 3 : (flags >> (9 - i) & 1) * 3;
        if (state >= 2)
            text_append(id, sizeof id, ":%s%c", names[i], state == 3 ? '+' : '-');
    }
    return add_target(reader, id, strlen(id));
}

/* From ABI 8 on the number moves up a byte, and the header no longer tells sm_90a from sm_90. */
static pumice_status read_nvidia_code(struct reader *reader, const Elf64_Ehdr *header)
{
    bool old = header->e_ident[EI_ABIVERSION] < 8;
    char id[16];
    snprintf(id, sizeof id, "sm_%u%s", header->e_flags >> (old ? 0 : 8) & 0xff,
             old && header->e_flags & 0x800 ? "a" : "");
    return add_target(reader, id, strlen(id));
}

pumice_status section_span(const struct elf *elf, uint64_t index, const char *what,
                           struct span *span)
{
    if (index >= elf->count)
        return DAMAGED("%s is section %" PRIu64 " of %" PRIu64, what, index, elf->count);
    const Elf64_Shdr *section = &elf->sections[index];
    if (section->sh_type == SHT_NOBITS) /* as in a file of debugging symbols */
        return span_part(elf->file, 0, 0, what, span);
    return span_part(elf->file, section->sh_offset, section->sh_size, what, span);
}

static const char *section_name(const struct elf *elf, uint64_t index)
{
    uint64_t at = elf->sections[index].sh_name;
    return at < elf->name_table.bytes ? elf->names + at : "";
}

static pumice_status load_sections(struct reader *reader, const Elf64_Ehdr *header, struct elf *elf)
{
    static const char what[] = "the table of sections", names[] = "the table of section names";
    if (!header->e_shoff)
        return PUMICE_OK;
    if (header->e_shentsize != sizeof(Elf64_Shdr))
        return DAMAGED("its section headers have %d bytes each", header->e_shentsize);

    /* Numbers too large for the file's header stand in the first section's. */
    Elf64_Shdr first;
    TRY(span_read(elf->file, header->e_shoff, &first, sizeof first, what));
    uint64_t count = header->e_shnum ? header->e_shnum : MIN(first.sh_size, UINT32_MAX);
    uint64_t name_index = header->e_shstrndx == SHN_XINDEX ? first.sh_link : header->e_shstrndx;

    struct span table;
    char *sections;
    TRY(span_part(elf->file, header->e_shoff, count * sizeof first, what, &table));
    TRY(span_load(&reader->scratch, table, LARGEST_TABLE, what, &sections));
    elf->sections = (const void *)sections;
    elf->count = count;
    if (name_index == SHN_UNDEF)
        return PUMICE_OK;
    TRY(section_span(elf, name_index, names, &elf->name_table));
    return span_load(&reader->scratch, elf->name_table, LARGEST_TABLE, names, &elf->names);
}

static const struct {
    const char *name;
    read_bundle *read_one;
} code_sections[] = {
    {".hip_fatbin", read_offload_bundle},    {".llvm.offloading", read_offload_binary},
    {".nv_fatbin", read_fat_binary},         {"__nv_relfatbin", read_fat_binary},
    {".pumice_kernels", read_pumice_bundle},
};

static pumice_status read_section(struct reader *reader, const struct elf *elf, uint64_t index)
{
    const char *name = section_name(elf, index);
    struct span span;
    if (starts_with(name, OFFLOAD_MAGIC)) /* an object file with relocatable device code */
        return add_offload_id(reader, name + strlen(OFFLOAD_MAGIC));
    for (int i = 0; i < COUNT_OF(code_sections); i++) {
        if (strcmp(name, code_sections[i].name) != 0)
            continue;
        /* kpack leaves the section's header, and drops or blanks its pages. */
        if (reader->binary->uses_kpack && code_sections[i].read_one == read_offload_bundle)
            return PUMICE_OK;
        TRY(section_span(elf, index, name, &span));
        return read_bundles(reader, span, code_sections[i].read_one);
    }
    return PUMICE_OK;
}

/* A file has one reference to kpack archives, and a damaged one must not have it read many times.
 */
static pumice_status read_sections(struct reader *reader, const struct elf *elf)
{
    uint64_t kpack = 0;
    for (uint64_t i = 1; i < elf->count; i++)
        if (strcmp(section_name(elf, i), ".rocm_kpack_ref") == 0)
            kpack = i;
    struct span span = {0};
    if (kpack)
        TRY(section_span(elf, kpack, ".rocm_kpack_ref", &span));
    if (span.bytes)
        TRY(read_kpack_reference(reader, span));
    for (uint64_t i = 1; i < elf->count; i++)
        TRY(read_section(reader, elf, i));
    return PUMICE_OK;
}

pumice_status read_elf(struct reader *reader, struct span span)
{
    Elf64_Ehdr header;
    TRY(span_read(span, 0, header.e_ident, EI_NIDENT, "the ELF header"));
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB) {
        reader->binary->kind = NULL; /* no GPU runtime of today loads it */
        return PUMICE_OK;
    }
    TRY(span_read(span, 0, &header, sizeof header, "the ELF header"));
    struct elf elf = {.file = span};
    TRY(load_sections(reader, &header, &elf));
    if (header.e_machine != MACHINE_AMDGPU && header.e_machine != MACHINE_CUDA) {
        TRY(read_for_loader(reader, &header, &elf));
        return read_sections(reader, &elf);
    }
    reader->binary->kind = "code-object";
    return header.e_machine == MACHINE_AMDGPU ? read_amd_code(reader, &header)
                                              : read_nvidia_code(reader, &header);
}
