/* <pumice/kernel.h> and bundles, through the kernels in tests/kernels/probes.c. */
#include <math.h>
#include <stdio.h>

#include "base/bundle.h"
#include "base/file.h"
#include "base/number.h"
#include "pumice/kernel/abi.h"
#include "runtime/device.h"
#include "tests/c/support.h"
#include "tests/kernels/probes.h"

static const char *probes(void)
{
    SKIP_UNLESS(device->code, "PUMICE_TARGETS lacks this device");
    return beside_program("probes.pmk");
}

static void run_probe(const char *name, uint64_t blocks, probe_args args)
{
    pumice_module *module;
    const pumice_kernel *kernel;
    OK(pumice_module_load_file(device, probes(), &module));
    OK(pumice_module_kernel(module, name, &kernel));
    assert_int_equal(pumice_kernel_threads(kernel), 256);
    OK(pumice_launch(queue, kernel, blocks, &args, sizeof args));
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    OK(pumice_module_unload(module));
}

static void threads_know_their_places_and_reach_each_other(void **state)
{
    struct identity found[3 * 256];
    void *memory = on_device(NULL, sizeof found);
    run_probe("identify", 3, (probe_args){memory});
    fetch(found, memory, sizeof found);
    int wave = info.wave_size, sum = wave * (wave - 1) / 2;
    for (int i = 0; i < COUNT_OF(found); i++) {
        int thread = i % 256, lane = thread % wave;
        struct identity expected = {i / 256,
                                    thread,
                                    lane,
                                    thread / wave,
                                    wave,
                                    thread - lane + (lane + 1) % wave,
                                    255 - thread,
                                    (float)sum,
                                    0x1p40 * wave + sum,
                                    0x1p24 * wave + sum};
        assert_memory_equal(&found[i], &expected, sizeof expected);
    }
}

static int count_mappings(void)
{
    FILE *maps = must_open("/proc/self/maps", "r");
    int lines = 0;
    for (int letter; (letter = getc(maps)) != EOF;)
        lines += letter == '\n';
    fclose(maps);
    return lines;
}

/* A core needs a stack and a guard for each thread of a block. */
static void launches_reuse_their_stacks(void **state)
{
    SKIP_UNLESS(!on_gpu() && !is_emulated(), "once, on the CPU, is enough");
    pumice_module *module;
    const pumice_kernel *kernel;
    OK(pumice_module_load_file(device, probes(), &module));
    OK(pumice_module_kernel(module, "identify", &kernel));
    probe_args args = {on_device(NULL, sizeof(struct identity[2 * 256]))};
    int before = count_mappings();
    for (int i = 0; i < 2000; i++)
        OK(pumice_launch(queue, kernel, 2, &args, sizeof args));
    assert_in_range(count_mappings(), 1, before + 4 * 2 * 256);
    OK(pumice_module_unload(module));
}

static void blocks_are_numbered_on_past_the_grids_width(void **state)
{
    SKIP_UNLESS(on_gpu() && !is_emulated(), "only a GPU's grid has a width");
    int64_t found[4], *memory = on_device(NULL, sizeof found);
    run_probe("number_far_blocks", PUMICE_GRID_WIDTH + 2, (probe_args){memory, NULL, 4});
    fetch(found, memory, sizeof found);
    for (int i = 0; i < 4; i++)
        assert_int_equal(found[i], PUMICE_GRID_WIDTH + 1 - i);
}

enum { HALVES = 65536 };

static uint16_t *every_half(int misalignment)
{
    static uint16_t halves[HALVES + 8];
    for (int i = 0; i < HALVES; i++)
        halves[misalignment + i] = (uint16_t)i;
    return (uint16_t *)ON_DEVICE(halves) + misalignment;
}

/* Every 16-bit value must come out as the scalar conversions have it; a NaN as some NaN. */
static void expect_converted(const uint16_t *memory, pumice_type to, pumice_type from)
{
    static uint16_t found[HALVES];
    fetch(found, memory, sizeof found);
    for (int i = 0; i < HALVES; i++) {
        uint16_t expected = (uint16_t)i;
        double value = element_get(&expected, from, 0);
        if (to != from)
            element_set(&expected, to, 0, value);
        if (to != from && isnan(value))
            assert_true(isnan(element_get(found, to, i)));
        else
            assert_int_equal(found[i], expected);
    }
}

static void run_on_halves(const char *name, int values, pumice_type to, pumice_type from,
                          int to_shift, int from_shift)
{
    uint16_t *output = (uint16_t *)on_device(NULL, INT64_C(2) * (HALVES + 8)) + to_shift;
    run_probe(name, (uint64_t)(HALVES / values / 256),
              (probe_args){output, every_half(from_shift), HALVES / values});
    expect_converted(output, to, from);
}

static void vectors_copy_and_convert_every_half(void **state)
{
    for (int values = 2; values <= 8; values *= 2) {
        char name[32];
        snprintf(name, sizeof name, "copy_%d", values);
        run_on_halves(name, values, PUMICE_F16, PUMICE_F16, 0, 0);
        snprintf(name, sizeof name, "f16_to_bf16_%d", values);
        run_on_halves(name, values, PUMICE_BF16, PUMICE_F16, 0, 0);
        snprintf(name, sizeof name, "bf16_to_f16_%d", values);
        run_on_halves(name, values, PUMICE_F16, PUMICE_BF16, 0, 0);
    }
}

static void vectors_work_at_any_element_aligned_address(void **state)
{
    for (int shift = 0; shift < 8; shift++) {
        run_on_halves("copy_any_8", 8, PUMICE_F16, PUMICE_F16, shift, (shift + 2) % 8);
        run_on_halves("f16_to_bf16_any_8", 8, PUMICE_BF16, PUMICE_F16, (shift + 1) % 8, shift);
    }
}

static void the_conversion_operation_rounds_every_half(void **state)
{
    for (pumice_type from = PUMICE_F16; from <= PUMICE_BF16; from++) {
        pumice_type to = from == PUMICE_F16 ? PUMICE_BF16 : PUMICE_F16;
        pumice_convert_params params = {sizeof params,
                                        1,
                                        HALVES,
                                        every_half(0),
                                        on_device(NULL, INT64_C(2) * HALVES),
                                        .from_type = from,
                                        .to_type = to};
        OK(pumice_convert(queue, &params));
        expect_converted(params.to, to, from);
    }
}

static void a_wrong_name_or_size_is_refused(void **state)
{
    pumice_module *module;
    const pumice_kernel *kernel;
    OK(pumice_module_load_file(device, probes(), &module));
    FAILS(PUMICE_INVALID_ARGUMENT, "only identify, number_far_blocks",
          pumice_module_kernel(module, "nope", &kernel));
    OK(pumice_module_kernel(module, "identify", &kernel));
    FAILS(PUMICE_INVALID_ARGUMENT, "takes 24 bytes of arguments, not 8",
          pumice_launch(queue, kernel, 1, "1234567", 8));
    FAILS(PUMICE_INVALID_ARGUMENT, "a launch has at most",
          pumice_launch(queue, kernel, UINT64_MAX, &(probe_args){0}, sizeof(probe_args)));
    OK(pumice_module_unload(module));
}

static void a_damaged_bundle_is_refused(void **state)
{
    struct file_contents file;
    pumice_module *module;
    OK(file_load(probes(), GIB, &file));
    unsigned char *copy = malloc(file.bytes);
    memcpy(copy, file.data, file.bytes);
    for (size_t at = 0; at < file.bytes; at += at < 64 ? 1 : file.bytes / 50) {
        copy[at] ^= 0x10;
        GIVES(PUMICE_FILE_ERROR, pumice_module_load(device, copy, file.bytes, &module));
        copy[at] ^= 0x10;
        GIVES(PUMICE_FILE_ERROR, pumice_module_load(device, copy, at, &module));
    }
    FAILS(PUMICE_FILE_ERROR, "should have",
          pumice_module_load(device, copy, file.bytes - 1, &module));
    copy[offsetof(struct bundle_header, version)] = 3;
    FAILS(PUMICE_FILE_ERROR, "format version 3",
          pumice_module_load(device, copy, file.bytes, &module));
    FAILS(PUMICE_FILE_ERROR, "No such file",
          pumice_module_load_file(device, "absent.pmk", &module));
    free(copy);
    file_unload(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(threads_know_their_places_and_reach_each_other),
        DEVICE_TEST(launches_reuse_their_stacks),
        DEVICE_TEST(blocks_are_numbered_on_past_the_grids_width),
        DEVICE_TEST(vectors_copy_and_convert_every_half),
        DEVICE_TEST(vectors_work_at_any_element_aligned_address),
        DEVICE_TEST(the_conversion_operation_rounds_every_half),
        DEVICE_TEST(a_wrong_name_or_size_is_refused),
        DEVICE_TEST(a_damaged_bundle_is_refused),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
