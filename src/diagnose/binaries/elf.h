/* What elf.c, which finds GPU code, shares with dynamic.c, which reads what the loader does. */
#pragma once

#include <elf.h>

#include "diagnose/binaries/reader.h"

enum { LARGEST_TABLE = 64 << 20 };

struct elf {
    struct span file;
    const Elf64_Shdr *sections;
    uint64_t count;
    struct span name_table;
    char *names;
};

pumice_status section_span(const struct elf *elf, uint64_t index, const char *what,
                           struct span *span);
pumice_status read_for_loader(struct reader *reader, const Elf64_Ehdr *header,
                              const struct elf *elf);
