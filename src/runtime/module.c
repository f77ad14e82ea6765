#include "runtime/module.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "runtime/queue.h"
#include "runtime/sram_ecc.h"

static pumice_status find_kernels(pumice_module *module, const struct bundle *bundle,
                                  const char *prefix)
{
    pumice_device *device = module->device;
    for (int i = 0; i < module->kernel_count; i++) {
        pumice_kernel *kernel = &module->kernels[i];
        kernel->device = device;
        kernel->threads = (int)bundle->header.block_threads;
        kernel->entry = bundle_kernel(bundle, i);
        text_append(kernel->label, sizeof kernel->label, "%s%s", prefix, kernel->entry.name);
        TRY(device->ops->module_function(device->chip, module->handle, kernel->entry.name,
                                         &kernel->function));
    }
    return PUMICE_OK;
}

pumice_status module_load(pumice_device *device, const struct bundle *bundle, int image,
                          const char *prefix, pumice_module **out)
{
    int count = bundle->header.kernel_count;
    pumice_module *module = calloc(1, sizeof *module + (size_t)count * sizeof *module->kernels);
    if (!module)
        return OUT_OF_HOST_MEMORY();
    module->device = device;
    module->kernel_count = count;

    size_t bytes;
    void *handle = NULL;
    pumice_status status = bundle_unpack(bundle, image, &module->code, &bytes);
    struct bundle_image entry = bundle_image(bundle, image);
    if (status == PUMICE_OK)
        status = sram_ecc_check(device->chip->code_id, entry.target, module->code, bytes);
    if (status == PUMICE_OK)
        status = device->ops->module_load(device->chip, module->code, bytes, &handle);
    if (status == PUMICE_OK) {
        module->handle = handle;
        status = find_kernels(module, bundle, prefix);
    }
    if (status != PUMICE_OK) {
        struct outcome outcome = {0};
        outcome_note(&outcome, status);
        pumice_module_unload(module);
        return outcome_return(&outcome);
    }
    *out = module;
    return PUMICE_OK;
}

pumice_status pumice_module_load(pumice_device *device, const void *data, uint64_t bytes,
                                 pumice_module **module)
{
    REQUIRE(device);
    REQUIRE(data);
    REQUIRE(module);
    struct bundle bundle;
    TRY(bundle_open(data, bytes, &bundle));
    const struct chip *chip = device->chip;
    int image = bundle_choose(&bundle, chip->code_id, chip->loads_generics);
    if (image >= 0)
        return module_load(device, &bundle, image, "", module);

    char present[1024] = "";
    for (int i = 0; i < bundle.header.image_count; i++) {
        struct bundle_image other = bundle_image(&bundle, i);
        text_list(present, sizeof present, other.target);
    }
    return FAILURE(PUMICE_UNSUPPORTED,
                   "the bundle has no code for %s (%s), only for %s; see `pumice cc --targets`",
                   device->name, chip->code_id, present);
}

pumice_status pumice_module_load_file(pumice_device *device, const char *path,
                                      pumice_module **module)
{
    REQUIRE(path);
    struct file_contents file;
    TRY(file_load(path, BUNDLE_LARGEST_FILE, &file));
    pumice_status status = pumice_module_load(device, file.data, file.bytes, module);
    file_unload(&file);
    return WITH_CONTEXT(status, "%s", path);
}

pumice_status pumice_module_unload(pumice_module *module)
{
    if (!module)
        return PUMICE_OK;
    pumice_device *device = module->device;
    pumice_status status =
        module->handle ? device->ops->module_unload(device->chip, module->handle) : PUMICE_OK;
    free(module->code);
    free(module);
    return status;
}

pumice_status pumice_module_kernel(pumice_module *module, const char *name,
                                   const pumice_kernel **kernel)
{
    REQUIRE(module);
    REQUIRE(name);
    REQUIRE(kernel);
    for (int i = 0; i < module->kernel_count; i++)
        if (strcmp(name, module->kernels[i].entry.name) == 0) {
            *kernel = &module->kernels[i];
            return PUMICE_OK;
        }
    char names[1024] = "";
    for (int i = 0; i < module->kernel_count; i++)
        text_list(names, sizeof names, module->kernels[i].entry.name);
    return INVALID("the module has no kernel \"%s\", only %s", name, names);
}

int pumice_kernel_threads(const pumice_kernel *kernel)
{
    return kernel ? kernel->threads : 0;
}

pumice_status pumice_launch(pumice_queue *queue, const pumice_kernel *kernel, uint64_t blocks,
                            const void *arguments, size_t bytes)
{
    REQUIRE(queue);
    REQUIRE(kernel);
    REQUIRE(arguments);
    if (kernel->device != queue->device)
        return INVALID("kernel %s was loaded on %s, and the queue is on %s", kernel->label,
                       kernel->device->name, queue->device->name);
    TRY(queue_lock(queue));
    return queue_unlock(queue, queue_launch(queue, kernel,
                                            (struct launch){.blocks = blocks,
                                                            .arguments = arguments,
                                                            .argument_bytes = bytes}));
}
