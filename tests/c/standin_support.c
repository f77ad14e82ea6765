#include "tests/c/standin_support.h"

#include <dlfcn.h>
#include <stdio.h>

struct standin *standin;
pumice_device *second_device;

static void *library;
static struct standin at_rest;

static pumice_device *open_and_warm(const char *backend, int number)
{
    char name[32];
    pumice_device *opened;
    pumice_queue *first;
    snprintf(name, sizeof name, "%s:%d", backend, number);
    OK(pumice_device_open(name, &opened));
    if (is_left_out(opened))
        exit(EXIT_SKIPPED);
    OK(pumice_queue_create(opened, NULL, &first)); /* a device keeps its error records for good */
    OK(enqueue_spin(first, 0));
    OK(pumice_queue_destroy(first));
    return opened;
}

void use_standin(int argc, char **argv)
{
    use_standin_as(argc, argv, "sm_90,sm_90", "gfx942:sramecc+:xnack-,gfx942:sramecc+:xnack-");
}

void use_standin_as(int argc, char **argv, const char *nvidia, const char *amd)
{
    const char *backend = argc > 1 ? argv[1] : "cuda", *path = beside_program("libstandin.so");
    bool cuda = strcmp(backend, "cuda") == 0;
    setenv(cuda ? "PUMICE_CUDA_LIBRARY" : "PUMICE_HIP_LIBRARY", path, 1);
    setenv("STANDIN_GPUS", cuda ? nvidia : amd, 1);
    library = dlopen(path, RTLD_NOW);
    if (!library)
        abort();
    standin = ((struct standin * (*)(void)) dlsym(library, "standin_state"))();
    device = open_and_warm(backend, 0);
    second_device = open_and_warm(backend, 1);
    OK(pumice_device_describe(device, &info));
    at_rest = *standin;
}

void *standin_function(const char *cuda, const char *hip)
{
    return dlsym(library, info.backend == PUMICE_CUDA ? cuda : hip);
}

int take_hips_last_error(void)
{
    return ((int (*)(void))dlsym(library, "hipGetLastError"))();
}

int check_standin(void **state)
{
    standin->paused = false;
    standin->kernel_ns = 0;
    standin->device_capacity = at_rest.device_capacity;
    assert_int_equal(standin->misuses, 0);
    if (info.backend == PUMICE_HIP)
        assert_int_equal(take_hips_last_error(), 0);
    assert_int_equal(standin->streams, 0);
    assert_int_equal(standin->events, 0);
    assert_int_equal(standin->graphs, 0);
    assert_int_equal(standin->allocations, at_rest.allocations);
    assert_int_equal(counters_of(NULL).events, 0);
    return 0;
}

pumice_queue *queue_with(pumice_device *on, pumice_queue_options options)
{
    pumice_queue *made;
    options.size = sizeof options;
    OK(pumice_queue_create(on, &options, &made));
    return made;
}
