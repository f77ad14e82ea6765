/* The stored formats that only the C interface opens. test_stored.py says what the folder is. */
#include "base/bundle.h"
#include "base/file.h"
#include "base/targets.h"
#include "tests/c/support.h"

#define SECOND_BUNDLE STORED "../2/kernels.pmk"
#define SECOND_CHECKPOINT STORED "../2/checkpoint.safetensors"

/* Copies a file, with one added to the byte that follows `before` in it, such as a version. */
static const char *newer_copy(const char *path, const char *before)
{
    struct file_contents file;
    OK(file_load(path, MIB, &file));
    const unsigned char *found = memmem(file.data, file.bytes, before, strlen(before));
    assert_non_null(found);
    size_t at = (size_t)(found - file.data) + strlen(before);
    FILE *copy = must_open(beside_program("newer"), "wb");
    fwrite(file.data, 1, at, copy);
    fputc(file.data[at] + 1, copy);
    fwrite(file.data + at + 1, 1, file.bytes - at - 1, copy);
    fclose(copy);
    file_unload(&file);
    return beside_program("newer");
}

static void run_bundle(const char *path)
{
    enum { THREADS = 128, COUNT = 2 * THREADS };
    uint32_t values[COUNT];
    for (uint32_t i = 0; i < COUNT; i++)
        values[i] = 1000 * i;
    void *memory = ON_DEVICE(values);
    pumice_module *module;
    const pumice_kernel *kernel;
    OK(pumice_module_load_file(device, path, &module));
    OK(pumice_module_kernel(module, "mix", &kernel));
    assert_int_equal(pumice_kernel_threads(kernel), THREADS);
    OK(pumice_launch(queue, kernel, COUNT / THREADS, &memory, sizeof memory));
    fetch(values, memory, sizeof values);
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(values[i], 1000 * (i ^ (THREADS - 1) ^ 1) + (1 << 9));
    OK(pumice_module_unload(module));
}

static void the_bundles_run(void **state)
{
    SKIP_UNLESS(info.backend != PUMICE_HIP || strstr(info.target, "gfx942"),
                "of AMD's chips, both bundles have only gfx942");
    if (!on_gpu() && target_find("cpu-aarch64")) {
        run_bundle(STORED "kernels-aarch64.pmk");
        return;
    }
    run_bundle(STORED "kernels.pmk");
    run_bundle(SECOND_BUNDLE);
}

/* The images are the CPU's, sm_75, sm_80 on that, gfx950, and gfx942 on that. */
static void a_base_is_an_earlier_image_that_has_none(void **state)
{
    enum { SM_80 = 2, GFX942 = 4 };
    struct file_contents file;
    struct bundle bundle;
    char *code;
    size_t bytes;
    OK(file_load(SECOND_BUNDLE, MIB, &file));
    OK(bundle_open(file.data, file.bytes, &bundle));
    assert_int_equal(bundle_image(&bundle, SM_80).base, 2);
    OK(bundle_unpack(&bundle, SM_80, &code, &bytes));
    assert_non_null(strstr(code, ".target sm_80\n"));
    assert_non_null(strstr(code, ".entry mix("));
    free(code);

    struct bundle_header *copy = malloc(file.bytes);
    memcpy(copy, file.data, file.bytes);
    struct bundle_image *images = (struct bundle_image *)(copy + 1) + copy->kernel_count;
    const uint32_t invalid[] = {SM_80 + 1, GFX942 + 1, GFX942 + 2, UINT32_MAX};
    for (int i = 0; i < COUNT_OF(invalid); i++) {
        images[GFX942].base = invalid[i];
        copy->checksum = bundle_checksum(copy, file.bytes);
        FAILS(PUMICE_FILE_ERROR, "image 4 has an invalid base",
              bundle_open(copy, file.bytes, &bundle));
    }
    free(copy);
    file_unload(&file);
}

static void a_newer_bundle_is_refused(void **state)
{
    pumice_module *module;
    const char *path = newer_copy(SECOND_BUNDLE, "PUMICEKB");
    assert_int_not_equal(pumice_module_load_file(device, path, &module), PUMICE_OK);
    expect_message("bundle has format version 3", __FILE__, __LINE__);
}

static pumice_store *empty_store(pumice_optimizer optimizer)
{
    const pumice_store_table tables[] = {
        {sizeof *tables, "users", 3, 2, PUMICE_F32},
        {sizeof *tables, "items", 2, 2, PUMICE_F16},
        {sizeof *tables, "words", 1, 2, .quantization = PUMICE_INT8_FUSED},
    };
    pumice_store_options options = {sizeof options, tables, COUNT_OF(tables),
                                    .optimizer = optimizer};
    pumice_store *store;
    OK(pumice_store_create(queue, &options, &store));
    return store;
}

static void expect_bytes(const void *memory, const void *expected, size_t bytes)
{
    char found[64];
    fetch(found, memory, (int64_t)bytes);
    assert_memory_equal(found, expected, bytes);
}

#define EXPECT(memory, type, ...) \
    expect_bytes(memory, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

static void load_checkpoint(const char *path)
{
    pumice_store *store = empty_store(PUMICE_ROWWISE_ADAGRAD);
    OK(pumice_store_load(queue, store, path));
    pumice_table users = {sizeof users}, items = users, words = users;
    OK(pumice_store_get(store, 0, &users));
    OK(pumice_store_get(store, 1, &items));
    OK(pumice_store_get(store, 2, &words));
    EXPECT(users.data, float, 1, 2, 3, 4, 5, 6);
    EXPECT(users.optimizer_state, float, 10, 20, 30);
    EXPECT(items.data, uint16_t, 0xb800, 0xbe00, 0xc100, 0xc300); /* -0.5 to -3.5 */
    EXPECT(items.optimizer_state, float, 0.25F, 0.75F);
    EXPECT(items.random_state, uint64_t, 0x0123456789abcdef);
    EXPECT(words.data, uint8_t, 0, 255, 0, 0, 0x80, 0x3f, 0, 0, 0x80, 0xbf); /* scale 1, bias -1 */
    OK(pumice_store_destroy(store));
}

static void the_checkpoint_loads(void **state)
{
    load_checkpoint(STORED "checkpoint.safetensors");
    load_checkpoint(SECOND_CHECKPOINT);
}

/* The older file has the same tables and none of Adam's state, which then starts afresh. */
static void the_checkpoint_of_adam_loads(void **state)
{
    pumice_store *store = empty_store(PUMICE_PARTIAL_ROWWISE_ADAM);
    OK(pumice_store_load(queue, store, STORED "checkpoint-adam.safetensors"));
    pumice_table users = {sizeof users};
    OK(pumice_store_get(store, 0, &users));
    EXPECT(users.data, float, 1, 2, 3, 4, 5, 6);
    EXPECT(users.exp_avg, float, -1, -2, -3, -4, -5, -6);
    EXPECT(users.exp_avg_sq, float, 10, 20, 30);
    EXPECT(users.step, int64_t, 1234);

    const char *path = newer_copy(STORED "checkpoint-adam.safetensors", "\"users.ste");
    FAILS(PUMICE_FILE_ERROR, "but not \"users.step\"", pumice_store_load(queue, store, path));
    EXPECT(users.step, int64_t, 1234);

    OK(pumice_store_load(queue, store, STORED "checkpoint.safetensors"));
    EXPECT(users.data, float, 1, 2, 3, 4, 5, 6);
    EXPECT(users.exp_avg, float, 0, 0, 0, 0, 0, 0);
    EXPECT(users.step, int64_t, 0);
    OK(pumice_store_destroy(store));
}

static void a_newer_checkpoint_is_refused(void **state)
{
    pumice_store *store = empty_store(PUMICE_ROWWISE_ADAGRAD);
    const char *path = newer_copy(SECOND_CHECKPOINT, "\"pumice.version\":\"");
    FAILS(PUMICE_FILE_ERROR, "checkpoint of version 3", pumice_store_load(queue, store, path));
    OK(pumice_store_destroy(store));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(the_bundles_run),
        DEVICE_TEST(a_base_is_an_earlier_image_that_has_none),
        DEVICE_TEST(a_newer_bundle_is_refused),
        DEVICE_TEST(the_checkpoint_loads),
        DEVICE_TEST(the_checkpoint_of_adam_loads),
        DEVICE_TEST(a_newer_checkpoint_is_refused),
    };
    return run_on_devices(tests, COUNT_OF(tests));
}
