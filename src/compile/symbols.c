#include "compile/symbols.h"

#include <elf.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/targets.h"
#include "base/text.h"

static bool matches_any(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns;
}

static bool is_supplied(const struct image_source *image, const char *name)
{
    /* clang calls these of its own accord: for copies, for sanitizers, and for exact operations
     * that a GPU has as instructions and the oldest CPUs do not. */
    // clang-format off
    static const char *const by_the_process[] = {
        "memcpy", "memmove", "memset", "memcmp", "__tls_get_addr",
        "__stack_chk_*", "__*san_*", "__sanitizer_*",
        "sqrt", "fma", "floor", "ceil", "trunc", "round", "roundeven", "rint", "nearbyint",
        "sqrtf", "fmaf", "floorf", "ceilf", "truncf", "roundf", "roundevenf", "rintf", "nearbyintf",
        "fmin", "fmax", "fmod", "ldexp", "frexp", "fminf", "fmaxf", "fmodf", "ldexpf", "frexpf",
        NULL};
    // clang-format on
    static const char *const by_nvidias_driver[] = {"vprintf", "malloc", "free", "__assertfail",
                                                    NULL};
    switch (target_find(image->target)->vendor) {
    case VENDOR_CPU:    return matches_any(name, by_the_process);
    case VENDOR_NVIDIA: return matches_any(name, by_nvidias_driver);
    case VENDOR_AMD:    break;
    }
    return false;
}

/* The linker has just written the file, so its offsets are trusted. */
static void list_in_elf(const struct image_source *image, char names[NAMES_BYTES])
{
    const Elf64_Ehdr *header = (const void *)image->code;
    const Elf64_Shdr *sections = (const void *)(image->code + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_DYNSYM)
            continue;
        const Elf64_Sym *symbols = (const void *)(image->code + table->sh_offset);
        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++) {
            const char *name =
                image->code + sections[table->sh_link].sh_offset + symbols[i].st_name;
            if (symbols[i].st_shndx == SHN_UNDEF &&
                ELF64_ST_BIND(symbols[i].st_info) == STB_GLOBAL && !is_supplied(image, name))
                text_list(names, NAMES_BYTES, name);
        }
    }
}

/* The name is the last word of lines such as these, less its brackets:
 *
 *     .extern .func (.param .align 8 .b8 func_retval0[16]) __muldc3
 *     .extern .global .align 8 .b8 table[];
 *
 * An external array in shared memory is the launch's own. */
static void list_in_ptx(const struct image_source *image, char names[NAMES_BYTES])
{
    for (const char *line = image->code; (line = strstr(line, "\n.extern "));) {
        line++;
        const char *word = memrchr(line, ' ', strcspn(line, "\n"));
        char name[NAMES_BYTES];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 1, "([;\n"), word + 1);
        bool shared = strncmp(line, ".extern .shared", strlen(".extern .shared")) == 0;
        if (!shared && !is_supplied(image, name))
            text_list(names, NAMES_BYTES, name);
    }
}

void symbols_list_undefined(const struct image_source *image, char names[NAMES_BYTES])
{
    if (image->bytes >= sizeof(Elf64_Ehdr) && memcmp(image->code, ELFMAG, SELFMAG) == 0)
        list_in_elf(image, names);
    else
        list_in_ptx(image, names);
}

void symbols_list_maths(const char *path, char names[NAMES_BYTES])
{
    static const char *const maths[] = {"exp",  "exp[0-9]*", "log",  "log[0-9]*", "pow",   "sin*",
                                        "cos*", "tan*",      "asin", "acos",      "atan*", NULL};
    FILE *text = fopen(path, "re");
    if (!text)
        return;
    char *line = NULL, name[16];
    for (size_t size = 0; getline(&line, &size, text) > 0;)
        if (sscanf(line, "declare %*[^@]@llvm.%15[a-z0-9]", name) == 1 && matches_any(name, maths))
            text_list(names, NAMES_BYTES, name);
    free(line);
    fclose(text);
}
