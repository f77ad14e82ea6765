/* Tensors of every rank that other programs wrote. The matrices are in test_tensor_files.py. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "io/tensor.h"
#include "tests/c/support.h"

static struct tensor tensor;

static const double *values_of(const char *name, const char *shape)
{
    const char *folder = getenv("PUMICE_TEST_DATA");
    char spec[4096];
    snprintf(spec, sizeof spec, "%s/tensors", folder ? folder : "");
    SKIP_UNLESS(folder && access(spec, R_OK) == 0, "PUMICE_TEST_DATA has no tensors");
    snprintf(spec, sizeof spec, "%s/tensors/%s", folder, name);
    tensor_close(&tensor);
    OK(tensor_open(spec, &tensor));
    assert_true(strcmp(tensor_shape_text(&tensor).text, shape) == 0);
    OK(tensor_convert(&tensor, PUMICE_F64));
    return tensor.data;
}

static double sum_of(const char *name, const char *shape)
{
    const double *values = values_of(name, shape);
    double sum = 0;
    for (int64_t i = 0; i < tensor.count; i++)
        sum += values[i];
    return sum;
}

static void byte_order_and_fortran_order_give_one_array(void **state)
{
    static const char *const names[] = {
        "example_f64_big_endian_standard.npy", "example_f64_big_endian_fortran.npy",
        "example_f64_little_endian_standard.npy", "example_f64_little_endian_fortran.npy"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const double *values = values_of(names[i], "(2, 3, 4)");
        for (int at = 0; at < 24; at++)
            assert_true(values[at] == at);
    }
}

static void scalars_and_special_values(void **state)
{
    assert_true(sum_of("data_float32_scalar_corder.npy", "()") == 42);
    const double *values = values_of("nans_inf.npy", "(4)");
    assert_true(isnan(values[0]) && values[1] == -INFINITY && values[2] == 0 &&
                values[3] == INFINITY);
}

static void halves_in_safetensors(void **state)
{
    static const double bf16[] = {-0.82421875, -0.373046875, 0.84375},
                        f16[] = {0.123779296875, 1.6435546875, 0.454833984375};
    assert_true(sum_of("model.numpy.safetensors:float16_357", "(3, 5, 7)") == 5460);
    assert_true(sum_of("model.safetensors:bfloat16_35", "(3, 5)") == 4.5830078125);
    assert_true(sum_of("model.with_metadata.safetensors:bfloat16_35", "(3, 5)") == 4.5830078125);
    assert_memory_equal(values_of("model.safetensors:bfloat16_3", "(3)"), bf16, sizeof bf16);
    assert_memory_equal(values_of("model.with_metadata.safetensors:float16_3", "(3)"), f16,
                        sizeof f16);
}

static void a_tensor_in_the_right_form_is_not_copied(void **state)
{
    const unsigned char *values =
        (const unsigned char *)values_of("model.safetensors:float64_35", "(3, 5)");
    assert_true(values > tensor.file.data && values < tensor.file.data + tensor.file.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(byte_order_and_fortran_order_give_one_array),
        cmocka_unit_test(scalars_and_special_values),
        cmocka_unit_test(halves_in_safetensors),
        cmocka_unit_test(a_tensor_in_the_right_form_is_not_copied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
