/* What the dynamic loader reads of an ELF file: its needs, symbol versions and stack. */
#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "diagnose/binaries/elf.h"

enum { LONGEST_NAME = 16383, MOST_NEEDED = 4096, MOST_VERSIONS = 4096 };

/* The table of strings can have many megabytes, of which a few lines are wanted. */
static pumice_status read_name(struct reader *reader, struct span table, uint64_t at,
                               const char **name)
{
    char usual[128], *text = usual;
    for (size_t most = sizeof usual - 1;; most = LONGEST_NAME) {
        size_t bytes = at < table.bytes ? MIN(most, table.bytes - at) : 1;
        TRY(span_read(table, at, text, bytes, "a library's name"));
        text[bytes] = '\0';
        if (strlen(text) < bytes || most == LONGEST_NAME)
            break;
        if (!(text = reader->long_name))
            text = reader->long_name = region_allocate(&reader->scratch, LONGEST_NAME + 1);
        if (!text)
            return OUT_OF_HOST_MEMORY();
    }
    *name = region_copy(reader->region, text);
    return PUMICE_OK;
}

static pumice_status find_hip_interface(struct reader *reader, struct span table)
{
    char *names;
    TRY(span_load(&reader->scratch, table, LARGEST_TABLE, "the table of symbol names", &names));
    for (const char *name = names; name < names + table.bytes; name += strlen(name) + 1) {
        char *end;
        if (!starts_with(name, "hip_"))
            continue;
        unsigned long major = strtoul(name + strlen("hip_"), &end, 10);
        unsigned long minor = *end == '.' ? strtoul(end + 1, &end, 10) : 100;
        if (!*end && major < 100 && minor < 100)
            reader->binary->hip_interface =
                MAX(reader->binary->hip_interface, (int)(major * 100 + minor));
    }
    return PUMICE_OK;
}

static pumice_status read_dynamic(struct reader *reader, const struct elf *elf, uint64_t index)
{
    static const char what[] = "the dynamic section";
    struct binary *binary = reader->binary;
    struct span section, table;
    char *data;
    TRY(section_span(elf, index, what, &section));
    TRY(section_span(elf, elf->sections[index].sh_link, "the table of symbol names", &table));
    TRY(span_load(&reader->scratch, section, MOST_NEEDED * sizeof(Elf64_Dyn), what, &data));
    const Elf64_Dyn *entries = (const void *)data;
    for (size_t i = 0; i < section.bytes / sizeof *entries && entries[i].d_tag != DT_NULL; i++) {
        int64_t tag = entries[i].d_tag;
        const char *name;
        if (tag != DT_NEEDED && tag != DT_RPATH && tag != DT_RUNPATH && tag != DT_SONAME)
            continue;
        TRY(read_name(reader, table, entries[i].d_un.d_val, &name));
        if (tag == DT_NEEDED)
            APPEND(reader->region, binary->needed, name);
        else if (tag == DT_RPATH)
            binary->rpath = name;
        else if (tag == DT_RUNPATH)
            binary->runpath = name;
        else
            binary->soname = name;
    }
    if (binary->soname && starts_with(binary->soname, "libamdhip64"))
        TRY(find_hip_interface(reader, table));
    return PUMICE_OK;
}

/* ---- Symbols and their versions ---- */

static pumice_status read_versions_defined(struct reader *reader, struct span section,
                                           struct span names)
{
    static const char what[] = "a symbol version";
    Elf64_Verdef entry = {.vd_next = 1};
    for (uint64_t at = 0, i = 0; entry.vd_next && i < MOST_VERSIONS; at += entry.vd_next, i++) {
        Elf64_Verdaux first;
        const char *version;
        TRY(span_read(section, at, &entry, sizeof entry, what));
        TRY(span_read(section, at + entry.vd_aux, &first, sizeof first, what));
        TRY(read_name(reader, names, first.vda_name, &version));
        APPEND(reader->region, reader->binary->versions_defined, version);
    }
    return PUMICE_OK;
}

static pumice_status read_versions_needed(struct reader *reader, struct span section,
                                          struct span names)
{
    static const char what[] = "a symbol version that is needed";
    Elf64_Verneed entry = {.vn_next = 1};
    for (uint64_t at = 0, i = 0; entry.vn_next && i < MOST_VERSIONS; at += entry.vn_next) {
        struct version_need need;
        Elf64_Vernaux item = {.vna_next = 1};
        TRY(span_read(section, at, &entry, sizeof entry, what));
        TRY(read_name(reader, names, entry.vn_file, &need.library));
        for (uint64_t place = at + entry.vn_aux; item.vna_next && i < MOST_VERSIONS;
             place += item.vna_next, i++) {
            TRY(span_read(section, place, &item, sizeof item, what));
            TRY(read_name(reader, names, item.vna_name, &need.version));
            if (!(item.vna_flags & VER_FLG_WEAK))
                APPEND(reader->region, reader->binary->versions_needed, need);
        }
    }
    return PUMICE_OK;
}

const char *rocm_library_of(const char *symbol)
{
    static const struct {
        const char *start, *library;
    } families[] = {
        {"hsa_", "libhsa-runtime64"},   {"amd_comgr_", "libamd_comgr"},
        {"__hip", "libamdhip64"},       {"rocblas_", "librocblas"},
        {"rocsolver_", "librocsolver"}, {"rocsparse_", "librocsparse"},
        {"rocfft_", "librocfft"},       {"rocrand_", "librocrand"},
        {"rsmi_", "librocm_smi64"},     {"hipblasLt", "libhipblaslt"},
        {"hipblas", "libhipblas"},      {"hiprtc", "libhiprtc"},
        {"miopen", "libMIOpen"},        {"nccl", "librccl"},
    };
    for (int i = 0; i < COUNT_OF(families); i++)
        if (starts_with(symbol, families[i].start))
            return families[i].library;
    return starts_with(symbol, "hip") && isupper((unsigned char)symbol[3]) ? "libamdhip64" : NULL;
}

static pumice_status read_symbols(struct reader *reader, struct span section, struct span table)
{
    enum { MOST_KEPT = 1 << 16, LONGEST_KEPT = 255 };
    struct binary *binary = reader->binary;
    char *data, *names;
    TRY(span_load(&reader->scratch, section, LARGEST_TABLE, "the table of symbols", &data));
    TRY(span_load(&reader->scratch, table, LARGEST_TABLE, "the table of symbol names", &names));
    const Elf64_Sym *symbols = (const void *)data;
    for (size_t i = 0; i < section.bytes / sizeof *symbols; i++) {
        const char *name = symbols[i].st_name < table.bytes ? names + symbols[i].st_name : "";
        bool defined = symbols[i].st_shndx != SHN_UNDEF;
        strings *list = defined ? &binary->exports : &binary->imports;
        if (rocm_library_of(name) && list->count < MOST_KEPT &&
            (defined || ELF64_ST_BIND(symbols[i].st_info) != STB_WEAK))
            APPEND(reader->region, *list, region_print(reader->region, "%.*s", LONGEST_KEPT, name));
    }
    return PUMICE_OK;
}

/* ---- The whole ---- */

/* A file that does not say gets its processor's default, which on x86-64 is executable. */
static pumice_status read_stack(struct reader *reader, const Elf64_Ehdr *header, struct span file)
{
    bool loadable = false;
    for (uint64_t i = 0; i < header->e_phnum && header->e_phentsize == sizeof(Elf64_Phdr); i++) {
        Elf64_Phdr segment;
        TRY(span_read(file, header->e_phoff + i * sizeof segment, &segment, sizeof segment,
                      "the table of segments"));
        loadable |= segment.p_type == PT_LOAD;
        if (segment.p_type == PT_GNU_STACK) {
            reader->binary->executable_stack = segment.p_flags & PF_X;
            return PUMICE_OK;
        }
    }
    reader->binary->executable_stack = loadable && header->e_machine == EM_X86_64;
    return PUMICE_OK;
}

/* A file has one section of each type, and a damaged one must not have them read many times. */
static uint64_t find_section(const struct elf *elf, unsigned type)
{
    for (uint64_t i = 1; i < elf->count; i++)
        if (elf->sections[i].sh_type == type)
            return i;
    return 0;
}

pumice_status read_for_loader(struct reader *reader, const Elf64_Ehdr *header,
                              const struct elf *elf)
{
    static const struct {
        unsigned type;
        pumice_status (*read)(struct reader *reader, struct span section, struct span names);
    } tables[] = {{SHT_GNU_verdef, read_versions_defined},
                  {SHT_GNU_verneed, read_versions_needed},
                  {SHT_DYNSYM, read_symbols}};
    reader->binary->machine = header->e_machine;
    uint64_t index = find_section(elf, SHT_DYNAMIC);
    if (index)
        TRY(read_dynamic(reader, elf, index));
    if (reader->options.depth > DEPTH_FIRST)
        TRY(read_stack(reader, header, elf->file));
    for (int i = 0; i < COUNT_OF(tables) && reader->options.symbols; i++) {
        struct span section, names;
        if (!(index = find_section(elf, tables[i].type)))
            continue;
        TRY(section_span(elf, index, "a table of symbols", &section));
        TRY(section_span(elf, elf->sections[index].sh_link, "the table of symbol names", &names));
        TRY(tables[i].read(reader, section, names));
    }
    return PUMICE_OK;
}

static bool read_header(const char *path, Elf64_Ehdr *header)
{
    struct span file;
    if (span_open(path, &file) != PUMICE_OK)
        return false;
    bool found =
        span_starts_with(file, ELFMAG) &&
        span_read(file, 0, header, offsetof(Elf64_Ehdr, e_version), "a header") == PUMICE_OK;
    close(file.descriptor);
    return found;
}

bool is_elf(const char *path)
{
    Elf64_Ehdr header;
    return read_header(path, &header);
}

bool is_for_another_processor(const char *path, int machine)
{
    Elf64_Ehdr header;
    return read_header(path, &header) &&
           (header.e_ident[EI_CLASS] != ELFCLASS64 || (machine && header.e_machine != machine));
}
