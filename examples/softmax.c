/* Loads a bundle made by `pumice cc`, and runs its kernel on the best device.
 *
 *     softmax softmax.pmk */
#include "softmax.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <pumice/pumice.h>

enum { ROWS = 16, COLUMNS = 1000 };

static void check(pumice_status status)
{
    if (status != PUMICE_OK) {
        fprintf(stderr, "softmax: %s\n", pumice_last_error());
        exit(EXIT_FAILURE);
    }
}

static double input(int row, int column)
{
    return (float)(4 * sin(row * COLUMNS + column));
}

int main(int argc, char **argv)
{
    pumice_device *device;
    pumice_queue *queue;
    pumice_module *module;
    const pumice_kernel *kernel;
    check(pumice_device_open(NULL, &device));
    check(pumice_queue_create(device, NULL, &queue));
    check(pumice_module_load_file(device, argc > 1 ? argv[1] : "softmax.pmk", &module));
    check(pumice_module_kernel(module, "softmax", &kernel));

    /* Unified memory is the host's, and kernels use it in place. */
    softmax_args args = {.rows = ROWS, .columns = COLUMNS};
    check(pumice_alloc(device, PUMICE_MEMORY_UNIFIED, sizeof(float[ROWS][COLUMNS]),
                       (void **)&args.values));
    for (int i = 0; i < ROWS * COLUMNS; i++)
        args.values[i] = (float)input(i / COLUMNS, i % COLUMNS);

    check(pumice_launch(queue, kernel, ROWS, &args, sizeof args));
    check(pumice_queue_wait(queue, PUMICE_FOREVER));

    int wrong = 0;
    for (int row = 0; row < ROWS; row++) {
        double sum = 0;
        for (int column = 0; column < COLUMNS; column++)
            sum += exp(input(row, column));
        for (int column = 0; column < COLUMNS; column++)
            wrong += !(fabs(args.values[row * COLUMNS + column] * sum / exp(input(row, column)) -
                            1) < 1e-5);
    }
    printf("%d of %d values are right; the first is %.6e\n", ROWS * COLUMNS - wrong, ROWS * COLUMNS,
           args.values[0]);

    check(pumice_free(device, args.values));
    check(pumice_queue_destroy(queue));
    check(pumice_module_unload(module));
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
