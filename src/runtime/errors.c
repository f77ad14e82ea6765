#include "runtime/errors.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/queue.h"
#include "runtime/table_names.h"

enum { SLAB_SLOTS = 256, RECORD_BYTES = REPORT_WORDS * sizeof(uint64_t) };

struct error_slab {
    struct error_slab *next;
    void *records, *mirrors;
    struct error_slot slots[SLAB_SLOTS];
};

static pumice_status allocate_slab(pumice_device *device, struct error_slab *slab,
                                   struct location *mirrors)
{
    const struct backend_ops *ops = device->ops;
    struct chip *chip = device->chip;
    uint64_t record_bytes = (uint64_t)SLAB_SLOTS * RECORD_BYTES;
    uint64_t mirror_bytes = SLAB_SLOTS * sizeof(struct error_mirror);
    void *memory;
    TRY(ops->alloc(chip, PUMICE_MEMORY_DEVICE, record_bytes, &memory));
    slab->records = memory;
    TRY(ops->alloc(chip, PUMICE_MEMORY_PINNED, mirror_bytes, &memory));
    slab->mirrors = memset(memory, 0, mirror_bytes);
    TRY(ops->locate(chip, slab->mirrors, mirrors));
    TRY(ops->clear(chip, device->streams.service, slab->records, record_bytes));
    return device_is_gpu(device) ? ops->stream_synchronize(chip, device->streams.service)
                                 : PUMICE_OK;
}

static pumice_status add_slab(pumice_device *device)
{
    struct error_slab *slab = calloc(1, sizeof *slab);
    if (!slab)
        return OUT_OF_HOST_MEMORY();
    struct location mirrors = {0};
    pumice_status status = allocate_slab(device, slab, &mirrors);
    if (status != PUMICE_OK) {
        struct outcome outcome = {0};
        outcome_note(&outcome, status);
        device->ops->free(device->chip, true, slab->mirrors);
        device->ops->free(device->chip, false, slab->records);
        free(slab);
        outcome_return(&outcome); /* puts the message back */
        return status;
    }
    for (int64_t i = 0; i < SLAB_SLOTS; i++) {
        struct error_slot *slot = &slab->slots[i];
        slot->sink.record = (uint64_t *)slab->records + i * REPORT_WORDS;
        slot->sink.dirty = &((struct error_mirror *)mirrors.address)[i].dirty;
        slot->mirror = (struct error_mirror *)slab->mirrors + i;
        error_slot_give_back(device, slot);
    }
    slab->next = device->error_slots.slabs;
    device->error_slots.slabs = slab;
    return PUMICE_OK;
}

pumice_status error_slot_take(pumice_device *device, struct error_slot **slot)
{
    while (!device->error_slots.free)
        TRY(add_slab(device));
    *slot = device->error_slots.free;
    device->error_slots.free = (*slot)->next_free;
    return PUMICE_OK;
}

void error_slot_give_back(pumice_device *device, struct error_slot *slot)
{
    slot->next_free = device->error_slots.free;
    device->error_slots.free = slot;
}

static int64_t join_pieces(const uint64_t *words, int count)
{
    uint64_t field = 0;
    for (int i = 0; i < count; i++)
        field |= (uint64_t)(uint16_t)words[i] << i * REPORT_PIECE_BITS;
    return (int64_t)field;
}

static pumice_status fetch_and_clear(pumice_queue *queue)
{
    const struct backend_ops *ops = queue->device->ops;
    struct error_slot *slot = queue->errors;
    struct copy copy = flat_copy(slot->mirror->record, slot->sink.record, RECORD_BYTES);
    TRY(ops->copy(queue->device->chip, queue->stream, &copy));
    TRY(ops->clear(queue->device->chip, queue->stream, slot->sink.record, RECORD_BYTES));
    return queue_drain(queue);
}

/* The flag is lowered first. A kernel still running may raise it again for a report that this call
 * collects, and then the next finds an empty record, which is harmless; no report is missed. */
pumice_status errors_collect(pumice_queue *queue)
{
    struct error_mirror *mirror = queue->errors->mirror;
    if (!__atomic_exchange_n(&mirror->dirty, 0, __ATOMIC_SEQ_CST))
        return PUMICE_OK;
    pumice_status status = fetch_and_clear(queue);
    if (status != PUMICE_OK) {
        __atomic_store_n(&mirror->dirty, 1, __ATOMIC_RELAXED);
        return status;
    }
    uint64_t rank = mirror->record[0] >> REPORT_PIECE_BITS;
    if (!rank)
        return PUMICE_OK;
    uint64_t kind = rank >> REPORT_POSITION_BITS;
    const pumice_bad_data details = {
        .kind = kind == REPORT_INDEX    ? PUMICE_BAD_INDEX
                : kind == REPORT_OFFSET ? PUMICE_BAD_OFFSET
                                        : PUMICE_BAD_COUNT,
        .position = REPORT_LAST_POSITION - (int64_t)(rank & REPORT_LAST_POSITION),
        .value = join_pieces(mirror->record, 4),
        .limit = join_pieces(mirror->record + 4, 4),
        .table = (int32_t)join_pieces(mirror->record + 12, 2),
    };
    const void *rows = (const void *)join_pieces(mirror->record + 8, 4);
    return bad_data_failure(&details, table_label_at(rows, details.table).text);
}
