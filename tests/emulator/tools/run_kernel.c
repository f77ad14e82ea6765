/* Runs one block of a bundle's kernel on the default device. Its argument is a pointer to the bytes
 * of standard input, which go to standard output when it has ended.
 *
 *     run_kernel BUNDLE KERNEL <before >after */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pumice/pumice.h>

static void check(pumice_status status)
{
    if (status != PUMICE_OK) {
        fprintf(stderr, "run_kernel: %s\n", pumice_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    static char input[1 << 16];
    size_t bytes = fread(input, 1, sizeof input, stdin);
    if (argc != 3 || !feof(stdin)) {
        fprintf(stderr, "usage: run_kernel BUNDLE KERNEL, with under %zu bytes of input\n",
                sizeof input);
        return 2;
    }
    pumice_device *device;
    pumice_queue *queue;
    pumice_module *module;
    const pumice_kernel *kernel;
    void *memory;
    check(pumice_device_open(NULL, &device));
    check(pumice_queue_create(device, NULL, &queue));
    check(pumice_module_load_file(device, argv[1], &module));
    check(pumice_module_kernel(module, argv[2], &kernel));
    check(pumice_alloc(device, PUMICE_MEMORY_UNIFIED, bytes, &memory));
    memcpy(memory, input, bytes);
    check(pumice_launch(queue, kernel, 1, &memory, sizeof memory));
    check(pumice_queue_wait(queue, PUMICE_FOREVER));
    fwrite(memory, 1, bytes, stdout);
    check(pumice_free(device, memory));
    check(pumice_queue_destroy(queue));
    check(pumice_module_unload(module));
    return EXIT_SUCCESS;
}
