/* Small products on the CPU take a shortcut, which must differ from the full path only in its time.
 */
#include <math.h>
#include <pthread.h>
#include <sys/mman.h>

#include "base/number.h"
#include "base/own_memory.h"
#include "base/random.h"
#include "base/util.h"
#include "tests/c/support.h"

enum { LONGEST = 140, ROOM = (LONGEST + 3) * LONGEST };

static double a[ROOM], b[ROOM], c[2][ROOM];

static void skip_unless_on_cpu(void)
{
    SKIP_UNLESS(!on_gpu() && !is_emulated(), "only the CPU has the shortcut");
}

static int64_t draw_stride(struct random *random, bool flipped, int64_t rows, int64_t columns)
{
    return random_one_in(random, 2) ? 0 : (flipped ? rows : columns) + random_between(random, 0, 3);
}

/* To name a kernel is to take the full path. */
static void the_shortcut_gives_the_same_bits(void **state)
{
    skip_unless_on_cpu();
    struct random random = {1};
    for (int round = 0; round < 600 / SLOWDOWN; round++) {
        int64_t longest = round % 3 ? 12 : round % 15 ? 66 : LONGEST;
        double alpha = (double)random_between(&random, -2, 2) * 0.3;
        pumice_gemm_params p = {sizeof p, .type = round % 2 ? PUMICE_F32 : PUMICE_F64, .a = a,
                                .b = b, .c = c[0]};
        p.m = random_between(&random, 1, longest), p.n = random_between(&random, 1, longest);
        p.k = random_between(&random, 0, longest);
        p.layout = (pumice_layout)random_one_in(&random, 2);
        p.transpose_a = random_one_in(&random, 2), p.transpose_b = random_one_in(&random, 2);
        p.lda = draw_stride(&random, p.layout != p.transpose_a, p.m, p.k);
        p.ldb = draw_stride(&random, p.layout != p.transpose_b, p.k, p.n);
        p.ldc = draw_stride(&random, p.layout, p.m, p.n);
        p.alpha = random_one_in(&random, 2) ? &alpha : NULL;
        p.beta = (double)random_between(&random, -1, 1) * 0.7;
        for (int64_t i = 0; i < (longest + 3) * longest; i++) {
            element_set(a, p.type, i, alpha == 0 && p.alpha ? NAN : random_real(&random));
            element_set(b, p.type, i, random_real(&random));
            element_set(c[0], p.type, i, p.beta == 0 ? NAN : random_real(&random));
        }
        memcpy(c[1], c[0], sizeof *c);
        pumice_plan plan = {sizeof plan};
        OK(pumice_gemm(queue, &p));
        OK(pumice_gemm_plan(queue, &p, &plan));
        p.kernel = plan.kernel, p.c = c[1];
        OK(pumice_gemm(queue, &p));
        assert_memory_equal(c[0], c[1], sizeof *c);
    }
}

/* The last few columns of a tall C are computed as rows of its transpose, and those of two rows are
 * not. Tiles of every size and their overlaps come up too. */
static void two_rows_alone_have_the_same_bits(void **state)
{
    skip_unless_on_cpu();
    struct random random = {2};
    for (int round = 0; round < 300 / SLOWDOWN; round++) {
        double alpha = -0.3;
        pumice_gemm_params p = {sizeof p,  .type = round % 2 ? PUMICE_F32 : PUMICE_F64,
                                .a = a,    .b = b,
                                .c = c[0], .alpha = &alpha};
        p.m = 2 * random_between(&random, 2, LONGEST / 2),
        p.k = random_between(&random, 1, LONGEST);
        p.n = 16 * random_between(&random, 0, 4) + random_between(&random, 2, 17);
        p.transpose_a = random_one_in(&random, 2), p.transpose_b = random_one_in(&random, 2);
        p.lda = p.transpose_a ? p.m : p.k;
        p.beta = random_one_in(&random, 2) ? 0 : 0.7;
        for (int64_t i = 0; i < MAX(MAX(p.m, p.n) * p.k, p.m * p.n); i++) {
            element_set(a, p.type, i, random_real(&random));
            element_set(b, p.type, i, random_real(&random));
            element_set(c[0], p.type, i, p.beta == 0 ? NAN : random_real(&random));
        }
        memcpy(c[1], c[0], sizeof *c);
        OK(pumice_gemm(queue, &p));
        for (int64_t row = 0; row < p.m; row += 2) {
            pumice_gemm_params two = p;
            two.m = 2;
            two.a = (char *)a + (p.transpose_a ? row : row * p.k) * pumice_type_bytes(p.type);
            two.c = (char *)c[1] + row * p.n * pumice_type_bytes(p.type);
            OK(pumice_gemm(queue, &two));
        }
        assert_memory_equal(c[0], c[1], sizeof *c);
    }
}

enum { ADDITIONS = 20000 / SLOWDOWN };

/* Every 16th call has an option, and so takes the full path. */
static void *add_ones(void *sums)
{
    static const double ones[] = {1, 1};
    pumice_gemm_params p = {sizeof p,  2,         2,         1,        PUMICE_F64,
                            .a = ones, .b = ones, .c = sums, .beta = 1};
    for (int i = 0; i < ADDITIONS; i++) {
        p.precision = i % 16 ? PUMICE_FULL_PRECISION : PUMICE_ALLOW_TF32;
        if (pumice_gemm(queue, &p) != PUMICE_OK)
            break;
    }
    return NULL;
}

static void threads_that_share_a_queue_take_turns(void **state)
{
    skip_unless_on_cpu();
    double sums[4] = {0};
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, add_ones, sums), 0);
    add_ones(sums);
    pthread_join(other, NULL);
    for (int i = 0; i < 4; i++)
        assert_true(sums[i] == 2 * ADDITIONS);
}

#define REFUSED(part, change)                                         \
    do {                                                              \
        pumice_gemm_params p = good;                                  \
        (change);                                                     \
        FAILS(PUMICE_INVALID_ARGUMENT, part, pumice_gemm(queue, &p)); \
    } while (0)

static void it_lets_no_wrong_argument_through(void **state)
{
    skip_unless_on_cpu();
    const pumice_gemm_params good = {sizeof good, 3, 4, 5, PUMICE_F64, .a = a, .b = b, .c = c};
    OK(pumice_gemm(queue, &good));
    REFUSED("`a` is NULL", p.a = NULL);
    REFUSED("`b` is NULL", p.b = NULL);
    REFUSED("`c` is NULL", p.c = NULL);
    REFUSED("not aligned", p.b = (const char *)b + 4);
    REFUSED("`a` has a stride of 4", p.lda = 4);
    REFUSED("`b` has a stride of 4", (p.ldb = 4, p.transpose_b = true));
    REFUSED("`c` has a stride of -4", p.ldc = -4);
    REFUSED("`c` is too large", p.ldc = INT64_MAX / 2);
    REFUSED("`c_type`", p.c_type = PUMICE_F32);
    REFUSED("`layout`", p.layout = (pumice_layout)2);
    REFUSED("`flags`", p.flags = 2);
    REFUSED("imaginary", p.beta_imaginary = 1);
}

static void it_waits_for_a_graphs_launch(void **state)
{
    skip_unless_on_cpu();
    double x[] = {1, 2, 3, 4}, square[4] = {0};
    pumice_graph *graph;
    OK(pumice_capture_begin(queue));
    OK(pumice_gemm(queue, &(pumice_gemm_params){sizeof(pumice_gemm_params), 2, 2, 2, PUMICE_F64,
                                                .a = x, .b = x, .c = square}));
    OK(pumice_capture_end(queue, &graph));
    assert_true(square[3] == 0);
    OK(pumice_graph_launch(graph));
    assert_true(square[3] == 22);
    OK(pumice_graph_destroy(graph));
}

/* libpumice_blas asks about each array, and a driver's memory is always mapped. */
static void mapped_memory_is_never_taken_for_the_programs_own(void **state)
{
    void *mapped = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(mapped, MAP_FAILED);
    assert_false(is_own_memory(mapped));
    assert_false(is_own_memory(NULL));
    assert_true(is_own_memory(a));
    assert_true(is_own_memory(__builtin_frame_address(0)));
    munmap(mapped, 4096);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(the_shortcut_gives_the_same_bits),
        DEVICE_TEST(two_rows_alone_have_the_same_bits),
        DEVICE_TEST(it_lets_no_wrong_argument_through),
        DEVICE_TEST(it_waits_for_a_graphs_launch),
        DEVICE_TEST(threads_that_share_a_queue_take_turns),
        cmocka_unit_test(mapped_memory_is_never_taken_for_the_programs_own),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
