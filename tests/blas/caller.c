/* A program that calls libpumice_blas, for tests/python/test_blas.py.
 *
 *     caller DEVICE     multiplies with each of A, B and C on the host or on DEVICE, from two
 * threads caller wrong      passes a wrong argument, with no handler for that caller - LIBRARY
 * loads a stand-in driver, multiplies on the host, and says if it has started */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pumice/pumice.h"
#include "tests/standin/standin.h"

void cblas_dgemm(int layout, int transpose_a, int transpose_b, int m, int n, int k, double alpha,
                 const double *a, int lda, const double *b, int ldb, double beta, double *c,
                 int ldc);

enum { COLUMN_MAJOR = 102, PLAIN = 111, TRANSPOSED = 112 };
enum { M = 37, N = 21, K = 45, STRIDE = 50, ELEMENTS = STRIDE * STRIDE };

static pumice_device *device;

static void must(pumice_status status)
{
    if (status != PUMICE_OK) {
        fprintf(stderr, "%s\n", pumice_last_error());
        exit(1);
    }
}

static double given(int array, int at)
{
    return (at * 5 + array) % 7 - 3;
}

static double expected(int at)
{
    int row = at % STRIDE, column = at / STRIDE;
    if (row >= M || column >= N)
        return given(2, at);
    double sum = 0;
    for (int k = 0; k < K; k++)
        sum += given(0, row * STRIDE + k) * given(1, column * STRIDE + k);
    return 2 * sum - given(2, at);
}

/* Bit i of `placed` puts the ith array on the device. Returns whether C is right. */
static bool multiply(pumice_queue *queue, int placed)
{
    double host[3][ELEMENTS], *arrays[3];
    for (int i = 0; i < 3; i++) {
        for (int at = 0; at < ELEMENTS; at++)
            host[i][at] = given(i, at);
        arrays[i] = host[i];
        if (placed >> i & 1) {
            must(pumice_queue_alloc(queue, sizeof host[i], (void **)&arrays[i]));
            must(pumice_copy(queue, arrays[i], host[i], sizeof host[i]));
            must(pumice_queue_wait(queue, PUMICE_FOREVER));
        }
    }
    cblas_dgemm(COLUMN_MAJOR, TRANSPOSED, PLAIN, M, N, K, 2, arrays[0], STRIDE, arrays[1], STRIDE,
                -1, arrays[2], STRIDE);
    if (placed & 4)
        must(pumice_copy(queue, host[2], arrays[2], sizeof host[2]));
    int wrong = 0;
    for (int at = 0; at < ELEMENTS; at++)
        wrong += host[2][at] != expected(at);
    return !wrong;
}

static void *multiply_everywhere(void *verdicts)
{
    pumice_queue *queue;
    must(pumice_queue_create(device, NULL, &queue));
    for (int placed = 0; placed < 8; placed++)
        ((char *)verdicts)[placed] = multiply(queue, placed) ? '+' : '-';
    must(pumice_queue_destroy(queue));
    return NULL;
}

static int leave_driver_alone(const char *path)
{
    bool right = multiply(NULL, 0);
    void *library = dlopen(path, RTLD_NOW);
    struct standin *(*state)(void) = (struct standin * (*)(void)) dlsym(library, "standin_state");
    right &= multiply(NULL, 0);
    printf("%s, %s\n", right ? "right" : "wrong", state()->started ? "started" : "not started");
    return 0;
}

int main(int argc, char **argv)
{
    if (argc > 2)
        return leave_driver_alone(argv[2]);
    if (strcmp(argv[1], "wrong") == 0) {
        cblas_dgemm(COLUMN_MAJOR, PLAIN, PLAIN, 2, 2, 2, 1, NULL, 2, NULL, 1, 0, NULL, 2);
        return 0;
    }
    char verdicts[2][9] = {""};
    pthread_t other;
    must(pumice_device_open(argv[1], &device));
    pthread_create(&other, NULL, multiply_everywhere, verdicts[0]);
    multiply_everywhere(verdicts[1]);
    pthread_join(other, NULL);
    printf("%s %s\n", verdicts[0], verdicts[1]);
    return 0;
}
