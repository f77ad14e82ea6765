/* Fuzzes doctor and run with a saved machine. The input is its record and the properties of two
 * GPUs, with a | between them. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "diagnose/doctor/doctor.h"
#include "diagnose/settings/rules.h"

#define ROOT "fuzzed-machine"
#define NODES ROOT "/sys/class/kfd/kfd/topology/nodes"

/* What the input says comes first, so that it takes the place of these defaults. */
static void put(const char *path, const char *start, strings parts, int part, const char *end)
{
    remove(path);
    FILE *file = fopen(path, "w");
    if (!file)
        abort();
    fprintf(file, "%s%s\n%s", start, part < parts.count ? parts.items[part] : "", end);
    fclose(file);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const char path[] = NODES "/1/";
    char folder[sizeof path] = "";
    for (size_t i = 0; path[i]; i++)
        if ((folder[i] = path[i]) == '/')
            mkdir(folder, 0777);
    mkdir(NODES "/2", 0777);
    (void)argc, (void)argv;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    struct region region = {0};
    strings parts =
        strings_split(&region, region_print(&region, "%.*s", (int)size, (const char *)input), '|');
    put(ROOT "/" SAVED_RECORD, "pumice machine 1\n", parts, 0, "end\n");
    put(NODES "/1/properties", "", parts, 1, "simd_count 4\ngfx_target_version 100306\n");
    put(NODES "/2/properties", "", parts, 2, "simd_count 8\ngfx_target_version 110001\n");
    region_free(&region);

    struct machine machine;
    struct plan plan;
    if (machine_open(&machine, ROOT) == PUMICE_OK) {
        diagnose(&machine, NULL, &(struct diagnosis){0});
        saved_text(&machine);
    }
    machine_close(&machine);
    if (machine_open(&machine, ROOT) == PUMICE_OK)
        make_plan(&machine, (struct plan_request){PRESET_THROUGHPUT}, &plan);
    machine_close(&machine);
    return 0;
}
