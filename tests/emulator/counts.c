/* The line that $EMULATED_COUNTS gets for each launch. docs/emulator.md describes its fields. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/emulator/wave.h"

void write_counts(const struct launch *launch)
{
    static const char *const classes[CLASSES] = {
        [VALU] = "valu",     [MATRIX] = "matrix",   [SALU] = "salu",
        [SMEM] = "smem",     [VMEM] = "vmem",       [LDS] = "lds",
        [BRANCH] = "branch", [BARRIER] = "barrier", [OTHER] = "other"};
    const struct kernel *kernel = launch->kernel;
    const struct module *module = kernel->module;
    const struct counts *counts = &launch->counts;
    FILE *file = fopen(launch->chip->counts, "ae");
    if (!file) {
        complain("cannot write %s: %m", launch->chip->counts);
        return;
    }
    int total = 0, ran = 0;
    uint64_t first = (kernel->entry - (uintptr_t)module->image) / 4;
    for (uint64_t i = first; i < first + kernel->code_bytes / 4; i++) {
        total += module->decoded[i] != NULL;
        ran += module->decoded[i] && module->decoded[i]->ran;
    }
    fprintf(file, "kernel=%s module=%08x waves=%" PRIu64, kernel->name, module->checksum,
            counts->waves);
    for (int i = 0; i < CLASSES; i++)
        fprintf(file, " %s=%" PRIu64, classes[i], counts->issued[i]);
    fprintf(file, " valu_lanes=%" PRIu64 " loaded=%" PRIu64 " stored=%" PRIu64, counts->lanes,
            counts->loaded, counts->stored);
    if (launch->chip->banks)
        fprintf(file, " conflicts=%" PRIu64, counts->conflicts);
    fprintf(file, " lds_bytes=%" PRIu64 " ran=%d of=%d\n", counts->lds_bytes, ran, total);
    fclose(file);
}
