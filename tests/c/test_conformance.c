/* The conformance suite, on every device. */
#include "conformance/conformance.h"
#include "tests/c/support.h"

static void count_kernel(const struct conformance_result *result, void *kernels)
{
    print_message("  %s %s: %d cases\n", result->operation, result->kernel, result->passed);
    ++*(int *)kernels;
}

static void run(struct conformance_options options)
{
    int kernels = 0;
    int fewer = SLOWDOWN * (UNDER_QEMU ? 2 : 1);
    options.cases /= fewer;
    options.gemm_cases /= fewer;
    OK(conformance_run(device, options, count_kernel, &kernels));
    assert_true(kernels >= 8);
}

static bool is_slow(void)
{
    return UNDER_QEMU || is_emulated();
}

static void many_small_cases(void **state)
{
    run((struct conformance_options){.cases = is_slow() ? 100 : 300,
                                     .longest = 80,
                                     .first_seed = 1000,
                                     .gemm_cases = is_slow() ? 40 : 0});
}

/* Past a CPU's slice of k, and several of a GPU's tiles each way. */
static void fewer_large_cases(void **state)
{
    run((struct conformance_options){.cases = is_slow() ? 10 : 24,
                                     .longest = is_slow() ? 300 : 700,
                                     .first_seed = 2000,
                                     .gemm_cases = is_slow() ? 5 : 16});
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(many_small_cases),
                                       cmocka_unit_test(fewer_large_cases)};
    return run_on_devices(tests, COUNT_OF(tests));
}
