#include "runtime/builtin.h"

#include <stdlib.h>
#include <string.h>

struct builtin {
    struct builtin *next;
    const char *name;
    pumice_module *module;
};

/* Every target in the build has this module. */
#define COMMON_MODULE "move"

static const struct builtin_bundle *find_bundle(const char *name)
{
    for (const struct builtin_bundle *bundle = builtin_bundles; bundle->name; bundle++)
        if (strcmp(bundle->name, name) == 0)
            return bundle;
    return NULL;
}

const struct target *builtin_target(const struct chip *chip)
{
    const struct builtin_bundle *common = find_bundle(COMMON_MODULE);
    if (!common)
        return NULL;
    struct bundle bundle = bundle_trusted(common->data);
    int best = bundle_choose(&bundle, chip->code_id, chip->loads_generics);
    if (best < 0)
        return NULL;
    struct bundle_image image = bundle_image(&bundle, best);
    return target_find(image.target);
}

pumice_status builtin_missing(const pumice_device *device)
{
    const char *id = device->chip->code_id;
    bool known = target_find(id) != NULL;
    for (int i = 0; i < target_count; i++)
        known |= targets[i].vendor == VENDOR_NVIDIA && target_fit(targets[i].name, id, false);
    if (known)
        return FAILURE(PUMICE_UNSUPPORTED,
                       "this build of Pumice has no kernels for %s (%s): rebuild it with plain "
                       "`make`, which covers every chip that your clang knows",
                       device->name, id);
    if (device->chip->backend == PUMICE_CUDA)
        return FAILURE(PUMICE_UNSUPPORTED, "%s is %s, and Pumice needs sm_75 (Turing) or later",
                       device->name, id);
    return FAILURE(PUMICE_UNSUPPORTED,
                   "Pumice does not know %s (%s). To add the chip, give it a row in "
                   "src/base/targets.c and rebuild with a clang that knows it (docs/targets.md)",
                   device->name, id);
}

static pumice_module *find_loaded(pumice_device *device, const char *name)
{
    for (struct builtin *loaded = device->modules; loaded; loaded = loaded->next)
        if (strcmp(loaded->name, name) == 0)
            return loaded->module;
    return NULL;
}

static pumice_status load(pumice_device *device, const char *name, pumice_module **module)
{
    const struct builtin_bundle *found = find_bundle(name);
    if (!found)
        return builtin_missing(device);
    struct bundle bundle = bundle_trusted(found->data);
    int image = bundle_choose(&bundle, device->chip->code_id, device->chip->loads_generics);
    if (image < 0)
        return builtin_missing(device);

    struct builtin *loaded = malloc(sizeof *loaded);
    if (!loaded)
        return OUT_OF_HOST_MEMORY();
    char prefix[LABEL_BYTES];
    snprintf(prefix, sizeof prefix, "%s/", name);
    pumice_status status = module_load(device, &bundle, image, prefix, module);
    if (status != PUMICE_OK) {
        free(loaded);
        return FAILURE(status, "kernels %s for %s: %s", name, device->name, pumice_last_error());
    }
    *loaded = (struct builtin){.next = device->modules, .name = found->name, .module = *module};
    device->modules = loaded;
    return PUMICE_OK;
}

pumice_status builtin_kernel(pumice_device *device, const char *module_name, const char *name,
                             const pumice_kernel **kernel)
{
    pumice_module *module = find_loaded(device, module_name);
    if (!module) {
        pthread_mutex_lock(&device->loading);
        module = find_loaded(device, module_name);
        pumice_status status = module ? PUMICE_OK : load(device, module_name, &module);
        pthread_mutex_unlock(&device->loading);
        TRY(status);
    }
    return pumice_module_kernel(module, name, kernel);
}
