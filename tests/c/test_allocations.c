/* A repeated call takes nothing from the host's heap. The linker routes Pumice's requests here. */
#include <stdatomic.h>

#include "runtime/device.h"
#include "tests/c/support.h"

static atomic_int requests;

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);

void *__wrap_malloc(size_t bytes)
{
    requests++;
    return __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    requests++;
    return __real_calloc(count, bytes);
}
// NOLINTEND(bugprone-reserved-identifier)

static void repeated_calls_allocate_nothing(void **state)
{
    SKIP_UNLESS(!device->chip->emulated, "emulation allocates its fibers at the first launch");
    static const int32_t indices[4096];
    void *halves = on_device(NULL, MIB), *output = on_device(NULL, MIB);
    pumice_table table = {sizeof table, halves, 1, 128, .type = PUMICE_F16};
    pumice_embed_params lookup = {
        sizeof lookup,   &table, 1, 1024, ON_DEVICE(indices), 4096, .index_type = PUMICE_I32,
        .output = output};
    pumice_gemm_params product = {sizeof product, 133,         135,         137,
                                  PUMICE_BF16,    .a = halves, .b = halves, .c = output};
    pumice_gemm_group groups[] = {{sizeof *groups, 5, 6, 7},
                                  {sizeof *groups, 9, 8, 7, .c_offset = 30}};
    pumice_gemm_params grouped = {sizeof grouped, .type = PUMICE_BF16, .a = halves,     .b = halves,
                                  .c = output,    .groups = groups,    .group_count = 2};
    pumice_backward_params backward = {sizeof backward, &lookup, output, .optimizer = PUMICE_SGD};
    OK(pumice_embed_prepare(queue, &lookup));
    OK(pumice_embed_backward_prepare(queue, &backward));
    OK(pumice_gemm_prepare(queue, &product));
    OK(pumice_gemm_prepare(queue, &grouped));
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));

    int heap = requests;
    int64_t on_the_device = counters_of(NULL).allocations;
    assert_true(heap > 0);
    for (int i = 0; i < 5; i++) {
        OK(pumice_embed(queue, &lookup));
        OK(pumice_embed_backward(queue, &backward));
        OK(pumice_gemm(queue, &product));
        OK(pumice_gemm(queue, &grouped));
        OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    }
    assert_int_equal(requests, heap);
    assert_int_equal(counters_of(NULL).allocations, on_the_device);
}

/* More tables than a call keeps on its stack. */
static void repeated_calls_on_many_tables_allocate_nothing(void **state)
{
    SKIP_UNLESS(!device->chip->emulated, "emulation allocates its fibers at the first launch");
    enum { TABLES = 300 };
    static const int32_t indices[TABLES];
    static pumice_table tables[TABLES];
    void *row = on_device(NULL, 16), *output = on_device(NULL, INT64_C(16) * TABLES);
    for (int i = 0; i < TABLES; i++)
        tables[i] = (pumice_table){sizeof *tables, row, 1, 4, .type = PUMICE_F32};
    pumice_embed_params lookup = {
        sizeof lookup,   tables, TABLES, 1, ON_DEVICE(indices), TABLES, .index_type = PUMICE_I32,
        .output = output};
    pumice_backward_params backward = {sizeof backward, &lookup, output, .optimizer = PUMICE_SGD};
    OK(pumice_embed_prepare(queue, &lookup));
    OK(pumice_embed_backward_prepare(queue, &backward));
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));

    int heap = requests;
    for (lookup.table_count = TABLES; lookup.table_count > 0; lookup.table_count -= 100) {
        lookup.index_count = lookup.table_count;
        OK(pumice_embed(queue, &lookup));
        OK(pumice_embed_backward(queue, &backward));
        OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    }
    assert_int_equal(requests, heap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {DEVICE_TEST(repeated_calls_allocate_nothing),
                                       DEVICE_TEST(repeated_calls_on_many_tables_allocate_nothing)};
    return run_on_devices(tests, COUNT_OF(tests));
}
