#include "tests/hsa/support.h"

#include <dlfcn.h>

#include "backends/gpu/driver.h"
#include "base/settings.h"

void *hip_function(const char *name)
{
    void *function = dlsym(dlopen(setting_text(hip_driver.library_setting), RTLD_NOW), name);
    assert_non_null(function);
    return function;
}

int open_device(void **state)
{
    OK(pumice_device_open("hip:0", &device));
    OK(pumice_device_describe(device, &info));
    return 0;
}

pumice_queue *wrap_new_stream(hipStream_t *stream, pumice_queue_options options)
{
    pumice_queue *wrapped;
    options.size = sizeof options;
    HIP(hipStreamCreateWithFlags, stream, hipStreamNonBlocking);
    OK(pumice_queue_wrap(device, *stream, &options, &wrapped));
    return wrapped;
}
