/* The order and the choice of GEMM's tiles on AMD's chips, none of which need be present. */
#include "base/number.h"
#include "cli/bench/legendre.h"
#include "kernels/gemm/amd_matrix/args.h"
#include "ops/gemm/select.h"
#include "tests/c/support.h"

enum { MOST_BLOCKS = 1600 }; /* over three rounds of eight chiplets */

static void the_chiplet_order_is_a_permutation(void **state)
{
    for (uint32_t chiplets = 1; chiplets <= 8; chiplets++)
        for (uint32_t blocks = 1; blocks <= MOST_BLOCKS; blocks++) {
            bool taken[MOST_BLOCKS] = {0};
            for (uint32_t block = 0; block < blocks; block++) {
                uint32_t tile = chiplet_order(block, blocks, chiplets);
                if (tile >= blocks || taken[tile])
                    fail_msg("block %u of %u on %u chiplets gets %u", block, blocks, chiplets,
                             tile);
                taken[tile] = true;
            }
        }
    assert_int_equal(chiplet_order(INT32_MAX - 1, INT32_MAX, 1), INT32_MAX - 1);
}

static void a_chiplet_gets_runs_of_neighbouring_tiles(void **state)
{
    for (uint32_t chiplets = 6; chiplets <= 8; chiplets += 2)
        for (uint32_t blocks = 100; blocks < MOST_BLOCKS; blocks += 333) {
            uint32_t breaks = 0;
            for (uint32_t block = chiplets; block < blocks; block++)
                breaks += chiplet_order(block, blocks, chiplets) !=
                          chiplet_order(block - chiplets, blocks, chiplets) + 1;
            assert_in_range(breaks, 0, blocks / 64);
        }
}

struct choice {
    const char *kernel;
    double fill; /* the share of its tiles that lies inside the products */
};

static struct choice choose(const char *target, int units, pumice_gemm_params params)
{
    static _Alignas(16) char array[16];
    params.size = sizeof params;
    params.a = params.b = params.c = array;
    struct chip chip = {.backend = PUMICE_HIP, .compute_units = units};
    pumice_device absent = {.chip = &chip, .code = target_find(target)};
    struct gemm_call call = {.queue = &(pumice_queue){.device = &absent}};
    OK(gemm_check(&params, &(pumice_gemm_params){0}, &call));
    OK(gemm_select(&call, NULL, &(pumice_plan){0})); /* with a plan, no cache is asked */
    double tile = (double)call.kernel->tile_m * call.kernel->tile_n;
    return (struct choice){call.kernel->info.name, call.outputs / (double)gemm_tiles(&call) / tile};
}

static double legendre_fill(const char *target, int units, pumice_type type, bool inverse)
{
    pumice_gemm_group groups[LEGENDRE_WAVES];
    legendre_groups(inverse, LEGENDRE_WAVES, groups);
    struct choice choice = choose(
        target, units,
        (pumice_gemm_params){
            .type = type, .transpose_a = inverse, .groups = groups, .group_count = LEGENDRE_WAVES});
    print_message("%s, %s %s: %s is %.1f%% full\n", target, type_name(type),
                  inverse ? "inverse" : "direct", choice.kernel, 100 * choice.fill);
    return choice.fill;
}

static void the_legendre_groups_fill_their_tiles(void **state)
{
    static const struct {
        const char *target;
        int units;
        pumice_type type;
    } cases[] = {
        {"gfx908", 120, PUMICE_F32}, {"gfx90a", 104, PUMICE_F32}, {"gfx90a", 104, PUMICE_F64},
        {"gfx942", 304, PUMICE_F32}, {"gfx942", 304, PUMICE_F64}, {"gfx950", 256, PUMICE_F32},
        {"gfx950", 256, PUMICE_F64}, {"gfx1100", 96, PUMICE_F32}, {"gfx1151", 40, PUMICE_F32},
        {"gfx1201", 64, PUMICE_F32},
    };
    for (int i = 0; i < 2 * COUNT_OF(cases); i++)
        assert_true(legendre_fill(cases[i / 2].target, cases[i / 2].units, cases[i / 2].type,
                                  i % 2) >= 0.85);
}

static void each_kind_of_product_gets_the_kernel_written_for_it(void **state)
{
    static const struct {
        const char *target;
        int units;
        pumice_type type;
        int64_t count, m, n, k;
        const char *kernel;
        pumice_type b_type;
    } cases[] = {
        {"gfx942", 304, PUMICE_BF16, 1, 16384, 16384, 8192, "mfma-256x256"},
        {"gfx950", 256, PUMICE_F16, 1, 8192, 8192, 8192, "mfma-256x256"},
        {"gfx90a", 104, PUMICE_F64, 1, 8192, 8192, 8192, "mfma-128x128"},
        {"gfx1201", 64, PUMICE_BF16, 1, 8192, 8192, 8192, "wmma-256x256"},
        {"gfx1100", 96, PUMICE_F32, 1, 8192, 8192, 8192, "fma-128x128"},
        {"gfx1010", 40, PUMICE_F32, 1, 8192, 8192, 8192, "portable-128x128"},
        {"gfx942", 304, PUMICE_BF16, 1, 8, 28672, 8192, "mfma-16x128"},
        {"gfx1151", 40, PUMICE_F16, 1, 16, 14336, 4096, "wmma-16x128"},
        {"gfx942", 304, PUMICE_F32, 1, 1, 4096, 4096, "vector-"},
        {"gfx1100", 96, PUMICE_F32, 1, 1, 4096, 4096, "vector-"},
        {"gfx942", 304, PUMICE_F64, 1000000, 4, 4, 4, "tiny-"},
        {"gfx1201", 64, PUMICE_F16, 1000000, 4, 4, 4, "tiny-"},
        {"gfx942", 304, PUMICE_E4M3_FNUZ, 1, 8192, 8192, 8192, "mfma-128x128"},
        {"gfx1100", 96, PUMICE_E4M3, 1, 8192, 8192, 8192, "wmma-128x128"},
        {"gfx1030", 80, PUMICE_I8, 1, 8192, 8192, 8192, "portable-64x64"},
        {"gfx950", 256, PUMICE_BF16, 1, 8, 28672, 8192, "mfma-32x128", PUMICE_E4M3},
        {"gfx1201", 64, PUMICE_I8, 1, 16, 14336, 4096, "wmma-32x128"},
        {"gfx1010", 40, PUMICE_F16, 1, 1, 14336, 4096, "skinny-", PUMICE_E4M3},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        int64_t m = cases[i].m, n = cases[i].n, k = cases[i].k;
        pumice_gemm_batch batch = {sizeof batch, cases[i].count, m * k, k * n, m * n};
        pumice_gemm_params params = {0,
                                     m,
                                     n,
                                     k,
                                     cases[i].type,
                                     .transpose_b = true,
                                     .batch = &batch,
                                     .b_type = cases[i].b_type};
        const char *kernel = choose(cases[i].target, cases[i].units, params).kernel;
        if (strncmp(kernel, cases[i].kernel, strlen(cases[i].kernel)) != 0)
            fail_msg("%s takes %s, not %s", cases[i].target, kernel, cases[i].kernel);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_chiplet_order_is_a_permutation),
        cmocka_unit_test(a_chiplet_gets_runs_of_neighbouring_tiles),
        cmocka_unit_test(the_legendre_groups_fill_their_tiles),
        cmocka_unit_test(each_kind_of_product_gets_the_kernel_written_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
