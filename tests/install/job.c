/* The main job, as a user of the installed library writes it: two bags, and then a dense layer. */
#include <pumice/pumice.h>
#include <stdio.h>

/* Pumice has functions of these names inside it, and so do its helpers. */
int file_load, pool_run, crc32, ZSTD_decompress, json_loadb;

struct operands {
    float table[4][2], layer[2][3], pooled[2][2], scores[2][3];
    int32_t indices[5], offsets[3];
};

int main(void)
{
    pumice_device *device;
    pumice_queue *queue;
    struct operands *all;
    if (pumice_device_open(NULL, &device) || pumice_queue_create(device, NULL, &queue) ||
        pumice_alloc(device, PUMICE_MEMORY_UNIFIED, sizeof *all, (void **)&all))
        return puts(pumice_last_error()), 1;
    *all = (struct operands){.table = {{1, 2}, {3, 4}, {5, 6}, {7, 8}},
                             .layer = {{1, 2, 3}, {4, 5, 6}},
                             .indices = {0, 3, 1, 1, 2},
                             .offsets = {0, 2, 5}};

    pumice_table table = {sizeof table, all->table, .rows = 4, .columns = 2, .type = PUMICE_F32};
    pumice_embed_params bags = {sizeof bags,
                                &table,
                                .table_count = 1,
                                .batch = 2,
                                .indices = all->indices,
                                .index_count = 5,
                                .offsets = all->offsets,
                                .offset_count = 3,
                                .index_type = PUMICE_I32,
                                .output = all->pooled};
    pumice_gemm_params layer = {
        sizeof layer,       .m = 2,           .n = 3,          .k = 2,
        .type = PUMICE_F32, .a = all->pooled, .b = all->layer, .c = all->scores};
    if (pumice_embed(queue, &bags) || pumice_gemm(queue, &layer) ||
        pumice_queue_wait(queue, PUMICE_FOREVER))
        return puts(pumice_last_error()), 1;
    for (int i = 0; i < 6; i++)
        printf("%g\n", all->scores[i / 3][i % 3]);
    return pumice_free(device, all) || pumice_queue_destroy(queue);
}
