/* The CPU's embedding bags beside the reference, bit for bit: at every width, and on ragged and
 * one-hot batches that many tasks share. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/number.h"
#include "conformance/bags.h"
#include "tests/c/support.h"

static const struct format {
    pumice_type type;
    pumice_quantization quantization;
} formats[] = {{PUMICE_F32},
               {PUMICE_F16},
               {PUMICE_BF16},
               {PUMICE_U8, PUMICE_INT8_FUSED},
               {PUMICE_U8, PUMICE_INT4_FUSED},
               {PUMICE_U8, PUMICE_INT8_TBE},
               {PUMICE_U8, PUMICE_INT4_TBE}};

enum { ROWS = 4, MOST_OUTPUT_BYTES = 4 << 20 };

static uint32_t draw(uint32_t below)
{
    static uint64_t state;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 33) % below;
}

static int64_t row_bytes(struct format format, int32_t columns)
{
    return format.quantization ? pumice_quantized_row_bytes(format.quantization, columns)
                               : (int64_t)columns * pumice_type_bytes(format.type);
}

/* Floats have all their bits drawn, so a sum shows its order. Quantized rows hold small multiples
 * of a power of two, whose sums are exact, as the reference adds a row's bias at another time. */
static pumice_table draw_table(char *data, struct format format, int32_t columns)
{
    int64_t bytes = row_bytes(format, columns);
    for (char *row = data; row < data + ROWS * bytes; row += bytes) {
        if (!format.quantization) {
            for (int32_t column = 0; column < columns; column++)
                element_set(row, format.type, column, draw(1 << 30) * 0x1p-29 - 1);
            continue;
        }
        for (int64_t at = 0; at < bytes; at++)
            row[at] = (char)draw(256);
        struct quantized_row layout = quantized_row(format.quantization, columns);
        float scaling[2];
        element_set(scaling, layout.scale_type, 0, draw(4) / 2.0);
        element_set(scaling, layout.scale_type, 1, draw(9) - 4.0);
        memcpy(row + layout.scale_at, scaling, 2 * (size_t)pumice_type_bytes(layout.scale_type));
    }
    return (pumice_table){sizeof(pumice_table),
                          data,
                          ROWS,
                          columns,
                          .type = format.type,
                          .quantization = format.quantization};
}

struct result {
    pumice_status status;
    int64_t skipped;
    _Alignas(64) char output[MOST_OUTPUT_BYTES];
};

static void run(pumice_embed_params params, const char *kernel, size_t bytes, struct result *result)
{
    memset(result->output, 0xff, bytes);
    result->skipped = 0;
    params.kernel = kernel;
    params.output = result->output;
    params.index_policy = PUMICE_SKIP_BAD_INDICES;
    params.skipped = &result->skipped;
    OK(pumice_embed(queue, &params));
    result->status = pumice_queue_wait(queue, PUMICE_FOREVER);
}

/* Compares `bytes` of the output, which may run past what is written. */
static const struct result *every_kernel_agrees(const pumice_embed_params *params, size_t bytes)
{
    static struct result expected, found;
    assert_true(bytes <= MOST_OUTPUT_BYTES);
    run(*params, "reference", bytes, &expected);
    for (int index = 0; pumice_embed_kernel(device, index + 1); index++) {
        const char *kernel = pumice_embed_kernel(device, index);
        run(*params, kernel, bytes, &found);
        if (memcmp(found.output, expected.output, bytes) != 0)
            fail_msg("%s differs: pooling %d of %d columns of type %d, quantization %d", kernel,
                     params->pooling, (int)params->tables->columns, params->tables->type,
                     params->tables->quantization);
        assert_int_equal(found.status, expected.status);
        assert_int_equal(found.skipped, expected.skipped);
    }
    return &expected;
}

static void pool_in_every_mode(const pumice_table *table)
{
    static const pumice_type output_types[] = {PUMICE_F32, PUMICE_F16, PUMICE_BF16};
    static const int32_t narrow[] = {3, 1, 0, 2, -1, 3, 0}, offsets[] = {0, 1, 1, 7};
    static const int64_t wide[] = {3, 1, 0, 2, INT64_C(1) << 32, 3, 0};
    static const float weights[] = {2, 1, -0.5F, 4, 1, 1, -1}; /* no product is rounded */
    for (pumice_pooling pooling = PUMICE_POOL_SUM; pooling <= PUMICE_POOL_NONE; pooling++) {
        bool is_wide = draw(2);
        pumice_embed_params params = {sizeof params,
                                      table,
                                      1,
                                      3,
                                      is_wide ? (const void *)wide : narrow,
                                      7,
                                      offsets,
                                      4,
                                      is_wide ? PUMICE_I64 : PUMICE_I32,
                                      PUMICE_I32,
                                      pooling <= PUMICE_POOL_MEAN && draw(2) ? weights : NULL,
                                      .output_type = output_types[draw(3)],
                                      .pooling = pooling};
        size_t bytes = 8 * sizeof(float) * (size_t)table->columns;
        assert_int_equal(every_kernel_agrees(&params, bytes)->skipped, 1);

        static const int32_t one_hot[] = {0, 1, 2, 3};
        params.offsets = one_hot;
        params.index_count = 3;
        assert_int_equal(every_kernel_agrees(&params, bytes)->skipped, 0);
    }
}

/* A table starts just after a page that cannot be read, or ends just before one. */
static void every_width_is_right_and_reads_only_its_rows(void **state)
{
    SKIP_UNLESS(!on_gpu() && !is_emulated(), "it is about the CPU's own loops");
    enum { WIDEST = 300 }; /* with any vectors, more than one strip */
    size_t page = (size_t)sysconf(_SC_PAGESIZE), room = 2 * page;
    char *mapped = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(mapped != MAP_FAILED);
    assert_int_equal(mprotect(mapped + page, room, PROT_READ | PROT_WRITE), 0);
    for (int32_t columns = 1; columns <= WIDEST; columns++)
        for (const struct format *format = formats; format < formats + COUNT_OF(formats);
             format++) {
            int64_t gap = draw(2) ? 0 : (int64_t)room - ROWS * row_bytes(*format, columns);
            pumice_table table = draw_table(mapped + page + gap, *format, columns);
            table.has_padding = draw(2);
            table.padding_index = 1;
            pool_in_every_mode(&table);
        }
    munmap(mapped, room + 2 * page);
}

/* The reference is cut into the same tasks, so a count and the output's being written show that
 * they cover each bag once. */
static void ragged_bags_are_each_pooled_once(void **state)
{
    SKIP_UNLESS(!on_gpu() && !is_emulated(), "it is about the CPU's own loops");
    enum { TABLES = 150, BATCH = 70, BAGS = TABLES * BATCH, WIDEST = 40, LONG_BAG = 3000 };
    static float data[TABLES][ROWS * WIDEST];
    static pumice_table tables[TABLES];
    static int32_t offsets[BAGS + 1], indices[3 * BAGS + 4 * LONG_BAG];
    int64_t width = 0, bad = 0;
    for (int t = 0; t < TABLES; width += tables[t++].columns)
        tables[t] = draw_table((char *)data[t], formats[t % COUNT_OF(formats)], 1 + t % WIDEST);
    for (int bag = 0; bag < BAGS; bag++)
        offsets[bag + 1] = offsets[bag] + (bag % 3001 == 0 ? LONG_BAG : (int32_t)draw(4));
    for (int at = 0; at < offsets[BAGS]; at++) {
        indices[at] = (int32_t)draw(ROWS + 1);
        bad += indices[at] == ROWS;
    }
    pumice_embed_params params = {
        sizeof params, tables,  TABLES,   BATCH,      indices,
        offsets[BAGS], offsets, BAGS + 1, PUMICE_I32, .output_type = PUMICE_F32};
    size_t bytes = (size_t)(BATCH * width) * sizeof(float);
    assert_int_equal(every_kernel_agrees(&params, bytes)->skipped, bad);

    for (int bag = 0; bag < BAGS; bag += 1 + (int)draw(200))
        offsets[bag] += draw(2) ? -60 : 60 * COUNT_OF(indices);
    const struct result *result = every_kernel_agrees(&params, bytes);
    assert_int_equal(result->status, PUMICE_BAD_DATA);
    assert_null(memmem(result->output, bytes, "\xff\xff\xff\xff", 4));
}

enum { LARGE_TABLES = COUNT_OF(formats), LARGE_WIDEST = 320 };

/* Some bags have two entries or none, and some indices are bad. */
static void pool_a_large_batch(const int32_t widths[LARGE_TABLES], pumice_type output_type)
{
    enum { MOST_BAGS = 200000 };
    static float data[LARGE_TABLES][ROWS * LARGE_WIDEST];
    static int64_t offsets[MOST_BAGS], indices[MOST_BAGS];
    pumice_table tables[LARGE_TABLES];
    int64_t sample_bytes = 0, bad = 0;
    for (int t = 0; t < LARGE_TABLES; t++) {
        struct format format = formats[(t + 2 * (int)output_type) % LARGE_TABLES];
        tables[t] = draw_table((char *)data[t], format, widths[t]);
        sample_bytes += (int64_t)widths[t] * pumice_type_bytes(output_type);
    }
    int64_t batch = MOST_OUTPUT_BYTES / sample_bytes, bags = LARGE_TABLES * batch;
    assert_true(bags <= MOST_BAGS);
    for (int64_t at = 0; at < bags; at++) {
        offsets[at] = at + (at && !draw(300));
        indices[at] = draw(300) ? draw(ROWS) : ROWS;
        bad += indices[at] == ROWS;
    }
    pumice_embed_params params = {
        sizeof params, tables,  LARGE_TABLES, batch,      indices,
        bags,          offsets, bags,         PUMICE_I64, .output_type = output_type};
    size_t bytes = (size_t)(batch * sample_bytes);
    const struct result *result = every_kernel_agrees(&params, bytes);
    assert_int_equal(result->skipped, bad);
    assert_null(memmem(result->output, bytes, "\xff\xff\xff\xff", 4));
}

/* So large an output is streamed if its bags are whole cache lines, and else cut into blocks. */
static void large_one_hot_batches_are_right(void **state)
{
    SKIP_UNLESS(!on_gpu() && !is_emulated(), "it is about the CPU's own loops");
    static const int32_t whole_lines[] = {128, 64, 32, 32, 96, 160, LARGE_WIDEST};
    static const int32_t narrow[] = {16, 16, 32, 24, 9, 64, 3};
    FOR_EACH_TYPE (type)
        if (is_float_or_half(type)) {
            pool_a_large_batch(whole_lines, type);
            pool_a_large_batch(narrow, type);
        }
}

int main(void)
{
    setenv("PUMICE_THREADS", "3", 1); /* an output streams only if it is large for each thread */
    const struct CMUnitTest tests[] = {DEVICE_TEST(every_width_is_right_and_reads_only_its_rows),
                                       DEVICE_TEST(ragged_bags_are_each_pooled_once),
                                       DEVICE_TEST(large_one_hot_batches_are_right)};
    return run_on_devices(tests, COUNT_OF(tests));
}
