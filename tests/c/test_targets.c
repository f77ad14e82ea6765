/* Which code each chip gets. */
#include <stdio.h>

#include "base/targets.h"
#include "tests/c/support.h"

/* The best of `codes`, a list that ends in NULL, or "none". */
static const char *choose(const char *const *codes, const char *chip, bool generics)
{
    const char *best = "none";
    for (int best_fit = 0; *codes; codes++)
        if (target_fit(*codes, chip, generics) > best_fit) {
            best = *codes;
            best_fit = target_fit(*codes, chip, generics);
        }
    return best;
}

/* A build of every target but one. */
static const char *const *all_but(const char *missing)
{
    static const char *codes[128];
    int count = 0;
    for (int i = 0; i < target_count; i++)
        if (strcmp(targets[i].name, missing) != 0)
            codes[count++] = targets[i].name;
    codes[count] = NULL;
    return codes;
}

/* From LLVM's AMDGPUUsage, and not from the table under test. */
static const char *const families[][10] = {
    {"gfx10-1-generic", "gfx1010", "gfx1011", "gfx1012", "gfx1013"},
    {"gfx9-generic", "gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"},
    {"none", "gfx908", "gfx90a", "gfx940", "gfx941"},
    {"gfx9-4-generic", "gfx942", "gfx950"},
    {"gfx10-3-generic", "gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035",
     "gfx1036"},
    {"gfx11-generic", "gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152",
     "gfx1153"},
    {"gfx12-generic", "gfx1200", "gfx1201"},
};

static void every_amd_chip_gets_its_own_code_then_its_familys(void **state)
{
    int chips = 0;
    for (int family = 0; family < COUNT_OF(families); family++)
        for (const char *const *chip = families[family] + 1; *chip; chip++, chips++) {
            char id[64];
            snprintf(id, sizeof id, "%s:sramecc+:xnack-", *chip);
            assert_string_equal(choose(all_but(""), id, true), *chip);
            assert_string_equal(choose(all_but(""), *chip, false), *chip);
            assert_string_equal(choose(all_but(*chip), id, true), families[family][0]);
            assert_string_equal(choose(all_but(*chip), id, false), "none");
        }
    for (int i = 0; i < target_count; i++)
        chips -= targets[i].vendor == VENDOR_AMD && !target_is_generic(&targets[i]);
    assert_int_equal(chips, 0);
}

static void a_new_stepping_gets_its_familys_code(void **state)
{
    assert_string_equal(choose(all_but(""), "gfx1154", true), "gfx11-generic");
    assert_string_equal(choose(all_but(""), "gfx1154", false), "none");
    assert_string_equal(choose(all_but(""), "gfx1250", true), "none");
    assert_string_equal(choose(all_but(""), "gfx803", true), "none");
    assert_string_equal(choose(all_but(""), "", true), "none");
}

static void xnack_and_sramecc_are_matched(void **state)
{
    static const char *const codes[] = {"gfx90a:xnack+", "gfx90a",         "gfx90a:sramecc-:xnack-",
                                        "gfx942:xnack+", "gfx9-4-generic", NULL};
    assert_string_equal(choose(codes, "gfx90a:sramecc+:xnack+", true), "gfx90a:xnack+");
    assert_string_equal(choose(codes, "gfx90a:sramecc+:xnack-", true), "gfx90a");
    assert_string_equal(choose(codes, "gfx90a:sramecc-:xnack-", true), "gfx90a:sramecc-:xnack-");
    assert_string_equal(choose(codes, "gfx942:sramecc+:xnack-", true), "gfx9-4-generic");
    assert_string_equal(choose(codes, "gfx942:sramecc+:xnack-", false), "none");
}

static void nvidia_cards_get_the_newest_ptx_that_they_run(void **state)
{
    static const char *const expected[][2] = {
        {"sm_70", "none"},   {"sm_75", "sm_75"},  {"sm_80", "sm_80"}, {"sm_89", "sm_80"},
        {"sm_90", "sm_90a"}, {"sm_100", "sm_80"}, {"sm_120", "sm_80"}};
    for (int i = 0; i < COUNT_OF(expected); i++)
        assert_string_equal(choose(all_but(""), expected[i][0], false), expected[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_amd_chip_gets_its_own_code_then_its_familys),
        cmocka_unit_test(a_new_stepping_gets_its_familys_code),
        cmocka_unit_test(xnack_and_sramecc_are_matched),
        cmocka_unit_test(nvidia_cards_get_the_newest_ptx_that_they_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
