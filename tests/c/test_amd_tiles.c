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

/* The share of the chosen tiles that lies inside the products. */
static double legendre_fill(const char *target, int units, pumice_type type, bool inverse)
{
    static _Alignas(16) char array[16];
    struct chip chip = {.backend = PUMICE_HIP, .compute_units = units};
    pumice_device absent = {.chip = &chip, .code = target_find(target)};
    pumice_gemm_group groups[LEGENDRE_WAVES];
    legendre_groups(inverse, groups);
    pumice_gemm_params checked,
        params = {
            sizeof params, .type = type, .c_type = type,   .transpose_a = inverse,       .a = array,
            .b = array,    .c = array,   .groups = groups, .group_count = LEGENDRE_WAVES};
    struct gemm_call call = {.queue = &(pumice_queue){.device = &absent}};
    OK(gemm_check(&params, &checked, &call));
    OK(gemm_select(&call, NULL, NULL));
    double fill =
        call.outputs / (double)gemm_tiles(&call) / call.kernel->tile_m / call.kernel->tile_n;
    print_message("%s, %s %s: %s is %.1f%% full\n", target, type_name(type),
                  inverse ? "inverse" : "direct", call.kernel->info.name, 100 * fill);
    return fill;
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
        {"gfx950", 256, PUMICE_F64},
    };
    for (int i = 0; i < 2 * COUNT_OF(cases); i++)
        assert_true(legendre_fill(cases[i / 2].target, cases[i / 2].units, cases[i / 2].type,
                                  i % 2) >= 0.85);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_chiplet_order_is_a_permutation),
        cmocka_unit_test(a_chiplet_gets_runs_of_neighbouring_tiles),
        cmocka_unit_test(the_legendre_groups_fill_their_tiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
