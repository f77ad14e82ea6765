#include <stdio.h>

#include "base/util.h"
#include "cli/command.h"
#include "cli/json.h"
#include "pumice/device.h"

static const struct {
    pumice_backend backend;
    const char *name;
} backends[] = {{PUMICE_CUDA, "cuda"}, {PUMICE_HIP, "hip"}, {PUMICE_CPU, "cpu"}};

struct listing {
    const pumice_device *best;
    json_t *devices, *backends; /* NULL when printing text */
};

static pumice_status list_device(struct listing *listing, const char *backend, const char *name)
{
    pumice_device *device;
    pumice_device_info info = {.size = sizeof info};
    TRY(pumice_device_open(name, &device));
    TRY(pumice_device_describe(device, &info));
    const char *trouble = pumice_device_supported(device) == PUMICE_OK ? NULL : pumice_last_error();
    if (listing->devices) {
        json_array_append_new(
            listing->devices,
            json_pack("{s:s,s:s,s:o,s:o,s:i,s:i,s:I,s:b,s:b,s:o}", "name", info.name, "backend",
                      backend, "product", json_text(info.product), "target", json_text(info.target),
                      "compute_units", info.compute_units, "wave_size", info.wave_size,
                      "memory_bytes", (json_int_t)info.memory_bytes, "integrated", info.integrated,
                      "default", device == listing->best, "problem",
                      trouble ? json_text(trouble) : json_null()));
        return PUMICE_OK;
    }
    printf("%c %-7s %s (%s), %d %s, %.1f GiB\n", device == listing->best ? '*' : ' ', info.name,
           info.product, info.target, info.compute_units,
           info.backend == PUMICE_CPU ? "threads" : "compute units",
           (double)info.memory_bytes / GIB);
    if (trouble)
        printf("          unusable: %s\n", trouble);
    return PUMICE_OK;
}

static pumice_status list_backend(struct listing *listing, pumice_backend backend, const char *name)
{
    int count = 0;
    const char *trouble =
        pumice_device_count(backend, &count) == PUMICE_OK ? NULL : pumice_last_error();
    if (listing->backends)
        json_array_append_new(listing->backends,
                              json_pack("{s:s,s:i,s:o}", "name", name, "devices", count, "problem",
                                        trouble ? json_text(trouble) : json_null()));
    else if (trouble)
        printf("  %-7s none: %s\n", name, trouble);
    for (int i = 0; i < count; i++) {
        char device[32];
        snprintf(device, sizeof device, "%s:%d", name, i);
        TRY(list_device(listing, name, backend == PUMICE_CPU ? name : device));
    }
    return PUMICE_OK;
}

/* A default device that cannot be opened is an error, but the list is what explains it. */
static pumice_status run(int argc, char **argv)
{
    bool json = false;
    const struct flag flags[] = {{"json", 0, NULL, "print JSON", .present = &json}, {0}};
    parse_arguments(&devices_command, flags, argc, argv, 0, 0);

    pumice_device *best = NULL;
    struct outcome outcome = {0};
    outcome_note(&outcome, pumice_device_open(NULL, &best));
    struct listing listing = {best, json ? json_array() : NULL, json ? json_array() : NULL};
    for (int i = 0; i < COUNT_OF(backends); i++)
        outcome_note(&outcome, list_backend(&listing, backends[i].backend, backends[i].name));
    if (json)
        json_print(
            json_pack("{s:o,s:o}", "devices", listing.devices, "backends", listing.backends));
    return outcome_return(&outcome);
}

const struct command devices_command = {
    "devices",
    "list the devices, and say why any are missing",
    "[--json]",
    "Lists the GPUs and the CPU, with a star on the default. Where a vendor's driver is missing "
    "or\n"
    "broken, it says why.",
    run,
};
