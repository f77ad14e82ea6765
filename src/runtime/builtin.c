#include "runtime/builtin.h"

#include <string.h>

const struct builtin_module *builtin_module(struct variant variant)
{
    for (int i = 0; i < builtin_module_count; i++)
        if (builtin_modules[i].variant.family == variant.family &&
            memcmp(&builtin_modules[i].variant, &variant, sizeof variant) == 0)
            return &builtin_modules[i];
    return NULL;
}

/* The number of the module's image that suits the chip best, or -1. */
static int choose_image(const struct builtin_module *module, const struct chip *chip,
                        struct bundle *bundle)
{
    if (!module->bundle)
        return -1;
    *bundle = bundle_trusted(module->bundle);
    return bundle_choose(bundle, chip->code_id, chip->loads_generics);
}

const struct target *builtin_target(const struct chip *chip)
{
    struct bundle bundle;
    int best = choose_image(builtin_module(VARIANT(FAMILY_MOVE)), chip, &bundle);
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
                   "src/base/targets.c and rebuild with a clang that knows it (docs/extending.md)",
                   device->name, id);
}

static pumice_status load(pumice_device *device, const struct builtin_module *module,
                          _Atomic(pumice_module *) *slot)
{
    struct bundle bundle;
    int image = choose_image(module, device->chip, &bundle);
    if (image < 0)
        return builtin_missing(device);
    char prefix[LABEL_BYTES];
    snprintf(prefix, sizeof prefix, "%s/", module->name);
    pumice_module *loaded;
    TRY(WITH_CONTEXT(module_load(device, &bundle, image, prefix, &loaded), "kernels %s for %s",
                     module->name, device->name));
    *slot = loaded;
    return PUMICE_OK;
}

pumice_status builtin_kernel(pumice_device *device, struct variant variant, const char *name,
                             const pumice_kernel **kernel)
{
    const struct builtin_module *module = builtin_module(variant);
    if (!module)
        return FAILURE(PUMICE_UNSUPPORTED, "kernels/manifest.cmake lacks a variant of %s", name);
    _Atomic(pumice_module *) *slot = &device->modules[module - builtin_modules];
    if (!*slot) {
        MUTEX_GUARD(&device->loading);
        TRY(*slot ? PUMICE_OK : load(device, module, slot));
    }
    return pumice_module_kernel(*slot, name, kernel);
}
