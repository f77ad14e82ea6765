/* HIP's modules and launches. One lock serves them all, so one kernel runs at a time. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/hip/hip.h"

static struct module *modules;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int unlock(int error)
{
    pthread_mutex_unlock(&lock);
    return noted(error);
}

/* The link that leads to a loaded module, or else the list's end. */
static struct module **link_to(const struct module *module)
{
    struct module **link = &modules;
    while (*link && *link != module)
        link = &(*link)->next;
    return link;
}

static bool is_loaded(const struct kernel *kernel)
{
    for (const struct module *module = modules; module; module = module->next)
        for (int i = 0; i < module->kernel_count; i++)
            if (kernel == &module->kernels[i])
                return true;
    return false;
}

int hipModuleLoadData(struct module **handle, const void *image)
{
    NEED_VALID(handle && image);
    NEED_DEVICE(0);
    struct module *module = zeroed(sizeof *module);
    enum load_outcome outcome = module_load(module, image);
    if (outcome != LOADED) {
        module_free(module);
        return noted(outcome == OTHER_TARGET ? hipErrorNoBinaryForGpu : hipErrorInvalidImage);
    }
    pthread_mutex_lock(&lock);
    module->next = modules;
    *handle = modules = module;
    return unlock(hipSuccess);
}

int hipModuleLoadDataEx(struct module **handle, const void *image, UNUSED unsigned count,
                        UNUSED void *options, UNUSED void **values)
{
    return hipModuleLoadData(handle, image);
}

int hipModuleUnload(struct module *module)
{
    pthread_mutex_lock(&lock);
    struct module **link = link_to(module);
    if (!*link)
        return unlock(hipErrorInvalidHandle);
    *link = module->next;
    module_free(module);
    return unlock(hipSuccess);
}

int hipModuleGetFunction(struct kernel **kernel, struct module *module, const char *name)
{
    NEED_VALID(kernel && name);
    pthread_mutex_lock(&lock);
    if (!*link_to(module))
        return unlock(hipErrorInvalidHandle);
    for (int i = 0; i < module->kernel_count; i++)
        if (strcmp(module->kernels[i].name, name) == 0) {
            *kernel = &module->kernels[i];
            return unlock(hipSuccess);
        }
    return unlock(hipErrorNotFound);
}

int launch_command(const struct command *command)
{
    static const int errors[] = {[LAUNCHED] = hipSuccess,
                                 [TOO_LARGE] = hipErrorInvalidValue,
                                 [BAD_SHAPE] = hipErrorInvalidConfiguration,
                                 [FAULTED] = hipErrorLaunchFailure};
    pthread_mutex_lock(&lock);
    if (!is_loaded(command->kernel))
        return unlock(hipErrorInvalidHandle);
    return unlock(errors[kernel_launch(command->kernel, command->grid, command->from)]);
}

/* Arguments come as a pointer to each, or in a buffer that `extra` describes. */
static bool lay_out_arguments(const struct kernel *kernel, void **parameters, void **extra,
                              char *to)
{
    enum { BUFFER_POINTER = 1, BUFFER_SIZE, END };
    if (extra && (parameters || (uintptr_t)extra[0] != BUFFER_POINTER ||
                  (uintptr_t)extra[2] != BUFFER_SIZE || (uintptr_t)extra[4] != END))
        return false;
    for (int i = 0; i < kernel->argument_count; i++) {
        const struct argument *argument = &kernel->arguments[i];
        if (starts_with(argument->kind, "hidden_"))
            break;
        const void *from = parameters ? parameters[i] : NULL;
        if (extra && argument->offset + argument->size <= *(size_t *)extra[3])
            from = (char *)extra[1] + argument->offset;
        if (!from)
            return false;
        memcpy(to + argument->offset, from, argument->size);
    }
    return true;
}

int hipModuleLaunchKernel(struct kernel *kernel, unsigned groups_x, unsigned groups_y,
                          unsigned groups_z, unsigned threads_x, unsigned threads_y,
                          unsigned threads_z, unsigned dynamic_lds, struct stream *stream,
                          void **parameters, void **extra)
{
    NEED_STREAM(stream);
    pthread_mutex_lock(&lock);
    bool loaded = is_loaded(kernel);
    pthread_mutex_unlock(&lock);
    NEED(loaded, hipErrorInvalidHandle);

    char *arguments = poisoned(kernel->argument_bytes);
    struct command command = {
        LAUNCH,
        .from = arguments,
        .bytes = kernel->argument_bytes,
        .kernel = kernel,
        .grid = {{groups_x, groups_y, groups_z}, {threads_x, threads_y, threads_z}, dynamic_lds},
    };
    int error = lay_out_arguments(kernel, parameters, extra, arguments)
                    ? stream_submit(stream, command)
                    : hipErrorInvalidValue;
    free(arguments);
    return noted(error);
}
