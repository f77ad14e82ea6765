/* A program that calls Pumice on the streams where the rocBLAS layer and libpumice_blas work too.
 * It runs on the emulator, for tests/python/test_layers.py, and its argument names what it does. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pumice/pumice.h"
#include "rocblas_subset.h"

void sgemm_(const char *transpose_a, const char *transpose_b, const int *m, const int *n,
            const int *k, const float *alpha, const float *a, const int *lda, const float *b,
            const int *ldb, const float *beta, float *c, const int *ldc);

#define GIVES(wanted, call) expect_status((int)(call), wanted, #call)
#define OK(call) GIVES(0, call)

static void expect_status(int got, int wanted, const char *call)
{
    if (got == wanted)
        return;
    fprintf(stderr, "%s gave %d, not %d: %s\n", call, got, wanted, pumice_last_error());
    exit(1);
}

enum { AS_IS = rocblas_operation_none };
static const float one = 1, zero = 0;

static pumice_device *device;
static rocblas_handle handle;
static hipStream_t stream;

/* Host memory that the GPU uses in place. */
static void *mapped(size_t bytes)
{
    void *memory;
    OK(pumice_alloc(device, PUMICE_MEMORY_UNIFIED, bytes, &memory));
    memset(memory, 0, bytes);
    return memory;
}

static void square_by_rocblas(float *x)
{
    OK(rocblas_sgemm(handle, AS_IS, AS_IS, 1, 1, 1, &one, x, 1, x, 1, &zero, x + 1, 1));
}

static void square_by_blas(float *x)
{
    const int size = 1;
    sgemm_("N", "N", &size, &size, &size, &one, x, &size, x, &size, &zero, x + 1, &size);
}

static void look_up_a_missing_row(pumice_queue *queue)
{
    struct {
        int32_t index;
        float row, output;
    } *data = mapped(sizeof *data);
    data->index = 7;
    pumice_table table = {sizeof table, &data->row, 1, 1, .type = PUMICE_F32};
    OK(pumice_embed(queue,
                    &(pumice_embed_params){sizeof(pumice_embed_params), &table, 1, 1, &data->index,
                                           1, .index_type = PUMICE_I32, .output = &data->output,
                                           .pooling = PUMICE_POOL_NONE}));
}

/* The budget can be set only while there is no GPU queue. */
static bool a_queue_exists(void)
{
    return pumice_set_signal_budget(4094) != PUMICE_OK;
}

static void destroy_the_queue_first(void)
{
    pumice_queue *queue;
    float *x = mapped(2 * sizeof *x);
    OK(pumice_queue_wrap(device, stream, NULL, &queue));
    square_by_rocblas(x);
    look_up_a_missing_row(queue);
    GIVES(PUMICE_BAD_DATA, pumice_queue_destroy(queue));
    GIVES(true, a_queue_exists());
    x[0] = 3;
    square_by_rocblas(x);
    OK(hipStreamDestroy(stream));
    GIVES(false, a_queue_exists());
    printf("%g\n", x[1]);
}

/* A statically linked runtime goes past the layer, as this does. An arena that grows waits for all
 * the device's queues, and must leave the dead stream alone. */
static void destroy_the_stream_unseen(void)
{
    pumice_queue *queue;
    pumice_arena *arena;
    float *x = mapped(2 * sizeof *x);
    x[0] = 3;
    OK(pumice_queue_wrap(device, stream, NULL, &queue));
    square_by_rocblas(x);
    OK(pumice_queue_destroy(queue));
    void *hip = dlopen("libamdhip64.so", RTLD_LAZY | RTLD_NOLOAD);
    OK(((int (*)(hipStream_t))dlsym(hip, "hipStreamDestroy"))(stream));

    pumice_reserve_params params = {sizeof params, 256};
    OK(pumice_queue_wrap(device, NULL, NULL, &queue));
    OK(pumice_arena_create(queue, NULL, &arena));
    OK(pumice_arena_reserve(arena, &params, &(pumice_reservation){0}));
    OK(pumice_arena_instantiate(arena));
    OK(pumice_arena_destroy(arena));
    printf("%g\n", x[1]);
}

/* The layer waits when the queue's scratch has grown since its last product; BLAS always does. */
static void multiply_with_a_report_pending(hipStream_t on, void (*square)(float *))
{
    pumice_queue *queue;
    float *x, result;
    OK(pumice_queue_wrap(device, on, NULL, &queue));
    for (int round = 0; round < 2; round++) {
        OK(pumice_queue_alloc(queue, 2 * sizeof *x, (void **)&x));
        OK(pumice_fill(queue, x, sizeof *x, &(float){3}, sizeof *x));
        look_up_a_missing_row(queue);
        square(x);
        GIVES(PUMICE_BAD_DATA, pumice_queue_wait(queue, PUMICE_FOREVER));
    }
    OK(pumice_copy(queue, &result, x + 1, sizeof result));
    OK(pumice_queue_destroy(queue));
    printf("%g\n", result);
}

/* Prints an element of a matrix of the least subnormal f16 times one of ones, in units of that. */
static void multiply_subnormals(unsigned flags)
{
    enum { SIDE = 64, ELEMENTS = SIDE * SIDE };
    const int half = rocblas_datatype_f16_r, single = rocblas_datatype_f32_r;
    uint16_t *a = mapped(sizeof(uint16_t[ELEMENTS])), *b = mapped(sizeof(uint16_t[ELEMENTS]));
    uint16_t *c = mapped(sizeof(uint16_t[ELEMENTS]));
    for (int i = 0; i < ELEMENTS; i++)
        a[i] = 1, b[i] = pumice_f16_from_float(1);
    OK(rocblas_gemm_ex(handle, AS_IS, AS_IS, SIDE, SIDE, SIDE, &one, a, half, SIDE, b, half, SIDE,
                       &zero, c, half, SIDE, c, half, SIDE, single, 0, 0, flags));
    OK(hipStreamDestroy(stream));
    printf("%d\n", c[ELEMENTS - 1]);
}

int main(int argc, char **argv)
{
    OK(pumice_device_open("hip:0", &device));
    OK(hipStreamCreate(&stream));
    OK(rocblas_create_handle(&handle));
    OK(rocblas_set_stream(handle, stream));
    if (argc > 2)
        multiply_subnormals((unsigned)strtol(argv[2], NULL, 0));
    else if (strcmp(argv[1], "rocblas") == 0)
        multiply_with_a_report_pending(stream, square_by_rocblas);
    else if (strcmp(argv[1], "blas") == 0)
        multiply_with_a_report_pending(NULL, square_by_blas);
    else if (strcmp(argv[1], "unseen") == 0)
        destroy_the_stream_unseen();
    else
        destroy_the_queue_first();
    return 0;
}
