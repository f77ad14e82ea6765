/* predict_gemm_costs TARGET COMPUTE_UNITS [SHAPE KERNEL]...
 *
 * Runs the library's own cost functions for fit.py, on a chip that need not be present. It first
 * writes the numbers that are built in. Then it reads one set of numbers after another, and for
 * each writes the nanoseconds that they predict for every case. All of these are raw doubles. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ops/gemm/select.h"

enum { MOST_KERNELS = 256 };

/* The rates, and then the times of each GPU kernel, in the order of their source. */
static struct numbers {
    struct gemm_rates rates;
    struct tile_times times[MOST_KERNELS];
} numbers;

struct timed_case {
    struct gemm_call call;
    struct gemm_shape shape;
    double nanoseconds; /* by the last set of numbers */
};

/* The arrays are never read, and have no gaps. */
static pumice_status read_case(const char *text, const char *kernel, struct timed_case *timed)
{
    static _Alignas(16) char array[16];
    struct gemm_shape s = {0};
    TRY(shape_read(text, &s));
    pumice_gemm_batch batch = {sizeof batch, s.count, s.m * s.k, s.k * s.n, s.m * s.n};
    pumice_gemm_params checked,
        given = {sizeof given,
                 s.m,
                 s.n,
                 s.k,
                 s.type,
                 .c_type = s.wide ? PUMICE_F32 : s.type,
                 .transpose_a = s.transpose_a,
                 .transpose_b = s.transpose_b,
                 .a = array,
                 .b = array,
                 .c = array,
                 .precision = s.tf32 ? PUMICE_ALLOW_TF32 : PUMICE_FULL_PRECISION,
                 .batch = &batch};
    TRY(gemm_check(&given, &checked, &timed->call));
    timed->shape = gemm_shape_of(&timed->call);
    if (shape_compare(&s, &timed->shape) != 0)
        return INVALID("the library would see %s as another shape", text);
    return gemm_select(&timed->call, kernel, NULL);
}

static double predict(struct timed_case timed)
{
    const struct gemm_kernel *first = gemm_kernels().first;
    struct gemm_kernel kernel = *timed.call.kernel;
    kernel.times = numbers.times[timed.call.kernel - first];
    timed.call.kernel = &kernel;
    return kernel.family->cost((struct cost_query){&timed.call, &timed.shape, &numbers.rates});
}

static bool differ(const void *one, const void *other, size_t bytes)
{
    return memcmp(one, other, bytes) != 0;
}

/* Most of a fit's sets differ from the one before in a kernel or two, so only those are redone. */
static void answer(struct timed_case *cases, int count)
{
    static struct numbers last;
    const struct gemm_kernel *first = gemm_kernels().first;
    bool rates_changed = differ(&numbers.rates, &last.rates, sizeof last.rates);
    for (struct timed_case *timed = cases; timed < cases + count; timed++) {
        ptrdiff_t kernel = timed->call.kernel - first;
        if (rates_changed ||
            differ(&numbers.times[kernel], &last.times[kernel], sizeof *last.times))
            timed->nanoseconds = predict(*timed);
        fwrite(&timed->nanoseconds, sizeof(double), 1, stdout);
    }
    last = numbers;
}

/* Returns their bytes. */
static size_t take_built_in_numbers(void)
{
    const struct gemm_kernel *kernels = gemm_kernels().first;
    size_t count = 0;
    for (; count < MOST_KERNELS && kernels[count].info.runs == ON_GPU; count++)
        numbers.times[count] = kernels[count].times;
    numbers.rates = gemm_rates;
    return sizeof numbers.rates + count * sizeof *numbers.times;
}

static pumice_status serve(int argc, char **argv, struct timed_case *cases)
{
    static struct chip chip = {.backend = PUMICE_CUDA, .wave_size = 32};
    static pumice_device device = {.chip = &chip};
    static pumice_queue queue = {.device = &device};
    if (argc < 3 || argc % 2 == 0)
        return INVALID("give a target, its compute units, and pairs of a shape and a kernel");
    snprintf(chip.code_id, sizeof chip.code_id, "%s", argv[1]);
    device.code = builtin_target(&chip);
    chip.compute_units = (int)strtol(argv[2], NULL, 10);
    int count = (argc - 3) / 2;
    for (int i = 0; i < count; i++) {
        cases[i].call.queue = &queue;
        TRY(read_case(argv[3 + 2 * i], argv[4 + 2 * i], &cases[i]));
    }
    size_t bytes = take_built_in_numbers();
    fwrite(&numbers, bytes, 1, stdout);
    while (fflush(stdout) == 0 && fread(&numbers, bytes, 1, stdin) == 1)
        answer(cases, count);
    return PUMICE_OK;
}

int main(int argc, char **argv)
{
    struct timed_case *cases = calloc((size_t)argc, sizeof *cases);
    pumice_status status = cases ? serve(argc, argv, cases) : OUT_OF_HOST_MEMORY();
    free(cases);
    if (status != PUMICE_OK)
        fprintf(stderr, "predict_gemm_costs: %s\n", pumice_last_error());
    return status != PUMICE_OK;
}
