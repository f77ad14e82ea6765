/* GEMM where 32-bit offsets and short grids fail, with every kernel forced in turn. */
#include <sys/mman.h>

#include "base/number.h"
#include "tests/c/support.h"

enum { PERIOD = 7 };

/* Line i of an operand holds i % PERIOD + 1, k times over. So C[i][j] is known, and exact. */
static void *numbered_lines(pumice_type type, int64_t lines, int64_t k)
{
    int64_t bytes = pumice_type_bytes(type), all = lines * k * bytes;
    int64_t done = MIN(lines, PERIOD) * k * bytes;
    char *host = malloc((size_t)done), *memory;
    for (int64_t i = 0; i < done / bytes; i++) {
        int64_t line = i / k;
        element_set(host, type, i, (double)(line + 1));
    }
    OK(pumice_queue_alloc(queue, (uint64_t)all, (void **)&memory));
    OK(pumice_copy(queue, memory, host, (uint64_t)done));
    for (; done < all; done *= 2)
        OK(pumice_copy(queue, memory + done, memory, (uint64_t)MIN(done, all - done)));
    free(host);
    return memory;
}

static char *c_at(const pumice_gemm_params *p, int64_t row, int64_t column)
{
    return (char *)p->c + (row * p->ldc + column) * pumice_type_bytes(p->c_type);
}

/* Poisons, or checks, the corners of C and places spread between them. */
static void visit_samples(const pumice_gemm_params *p, bool check)
{
    enum { STEPS = 4 };
    int bytes = pumice_type_bytes(p->c_type);
    for (int i = 0; i <= STEPS; i++)
        for (int j = 0; j <= STEPS; j++) {
            int64_t row = (p->m - 1) * i / STEPS, column = (p->n - 1) * j / STEPS;
            double found, expected;
            if (!check) {
                OK(pumice_fill(queue, c_at(p, row, column), (uint64_t)bytes, "\xff", 1));
                continue;
            }
            element_set(&expected, p->c_type, 0,
                        (double)((row % PERIOD + 1) * (column % PERIOD + 1) * p->k));
            fetch(&found, c_at(p, row, column), bytes);
            if (memcmp(&found, &expected, (size_t)bytes) != 0)
                fail_msg("%s: C[%lld][%lld] is %g", p->kernel, (long long)row, (long long)column,
                         element_get(&found, p->c_type, 0));
        }
}

/* How many of a GPU's kernels refuse a C of that size, by the limits that they state. */
static int refusing(int64_t m, int64_t n)
{
    int count = 0;
    const char *name;
    for (int i = 0; (name = pumice_gemm_kernel(device, i)); i++)
        count += (strstr(name, "tiny") && MAX(m, n) > 64) ||
                 (strstr(name, "small") && MAX(m, n) > 256) ||
                 (strstr(name, "decode") && m > 256) ||
                 (strstr(name, "vector") && m * n > INT32_MAX);
    return count;
}

/* `c` has room for f64. Each kernel runs in the first of the types that it accepts. */
static void run_every_kernel(int64_t m, int64_t n, int64_t k, int64_t ldc, void *c)
{
    static const pumice_type types[] = {PUMICE_F16, PUMICE_F64, PUMICE_F32, PUMICE_I8, PUMICE_F16};
    static const pumice_type b_types[] = {PUMICE_F16, PUMICE_F64, PUMICE_F32, PUMICE_I8, PUMICE_I8};
    bool done[256] = {0};
    int kernels = 0, runs = 0;
    for (int i = 0; i < COUNT_OF(types); i++) {
        pumice_gemm_params p = {sizeof p,
                                m,
                                n,
                                k,
                                types[i],
                                types[i] == PUMICE_I8 ? PUMICE_I32 : types[i],
                                .transpose_b = true,
                                .a = numbered_lines(types[i], m, k),
                                .b = numbered_lines(b_types[i], n, k),
                                .b_type = b_types[i],
                                .c = c,
                                .ldc = ldc};
        for (kernels = 0; (p.kernel = pumice_gemm_kernel(device, kernels)); kernels++) {
            pumice_plan plan = {.size = sizeof plan};
            p.precision = strstr(p.kernel, "mfma32") ? PUMICE_KEEP_SUBNORMALS : PUMICE_ALLOW_TF32;
            if (done[kernels] || pumice_gemm_plan(queue, &p, &plan) != PUMICE_OK)
                continue;
            visit_samples(&p, false);
            OK(pumice_gemm(queue, &p));
            visit_samples(&p, true);
            done[kernels] = true;
            runs++;
        }
        OK(pumice_queue_free(queue, (void *)p.a));
        OK(pumice_queue_free(queue, (void *)p.b));
    }
    assert_int_equal(runs, kernels - refusing(m, n));
}

static void run_dense(int64_t m, int64_t n, int64_t k)
{
    void *c;
    uint64_t bytes = (uint64_t)(m * n) * sizeof(double);
    SKIP_UNLESS(2 * bytes < info.memory_bytes, "the device has too little memory");
    OK(pumice_queue_alloc(queue, bytes, &c));
    run_every_kernel(m, n, k, n, c);
}

/* On a GPU that is over 65,535 tiles, the most that a grid's second dimension has. */
static int64_t long_side(void)
{
    return is_emulated() ? 1100 : on_gpu() ? 20000008 : 300008;
}

static void extremely_tall(void **state)
{
    run_dense(long_side(), 3, 8);
}

static void extremely_wide(void **state)
{
    run_dense(2, long_side(), 5);
}

static void over_two_billion_results(void **state)
{
    SKIP_UNLESS(on_gpu(), "too slow without a GPU; the next test has such offsets");
    run_dense(46400, 46400 + 8, 8);
}

/* Only the pages that C's rows touch take any memory. */
static void rows_past_four_billion_elements(void **state)
{
    SKIP_UNLESS(!on_gpu(), "a GPU's memory cannot be sparse; the test before has such offsets");
    const int64_t m = 131, ldc = (1 << 25) + 8;
    size_t bytes = (size_t)(m * ldc) * sizeof(double);
    void *c = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                   -1, 0);
    SKIP_UNLESS(c != MAP_FAILED, "the system does not lend 35 GB of addresses");
    madvise(c, bytes, MADV_NOHUGEPAGE);
    run_every_kernel(m, 10, 3, ldc, c);
    munmap(c, bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(extremely_tall),
        DEVICE_TEST(extremely_wide),
        DEVICE_TEST(over_two_billion_results),
        DEVICE_TEST(rows_past_four_billion_elements),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
