/* Saving a store to a safetensors file.
 *
 * The header comes first and holds the checksums, so the tables are read twice. The second reading
 * must give the same sums, which also shows whether anything changed the tables meanwhile. */
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/new_file.h"
#include "ops/train/pause.h"
#include "store/checkpoint.h"

#define OPTIMIZER_NOTE "pumice.optimizer"

typedef pumice_status part_visitor(void *context, const struct part *part);

/* In the file's order: the widest elements first, which keeps them all aligned. */
static pumice_status visit_parts(const pumice_store *store, part_visitor *visit, void *context)
{
    struct part part;
    for (int bytes = 8; bytes > 0; bytes /= 2)
        for (int64_t number = 0; number < store->count; number++)
            for (int i = 0; i < store->tables[number].tensor_count; i++) {
                describe_part(&store->tables[number], i, "", &part);
                if (pumice_type_bytes(part.form.type) == bytes)
                    TRY(visit(context, &part));
            }
    return PUMICE_OK;
}

/* ---- The header ---- */

static pumice_status add_to_header(void *header, const struct part *part)
{
    return header_add_tensor(header, part->name, &part->form);
}

/* All of it but the checksums. */
static pumice_status make_header(const pumice_store *store, struct safetensors_header *header)
{
    for (int64_t i = 0; i < store->count; i++)
        if (strlen(store->tables[i].name) > LONGEST_NAME)
            return about_stored(store, i,
                                INVALID("its name is longer than %d bytes", LONGEST_NAME));
    TRY(header_add_note(header, VERSION_NOTE, "", CHECKPOINT_VERSION));
    TRY(header_add_note(header, OPTIMIZER_NOTE, "", optimizer_info(store->optimizer).name));
    return visit_parts(store, add_to_header, header);
}

pumice_status checkpoint_check_names(const pumice_store *store)
{
    struct safetensors_header header = {0};
    pumice_status status = make_header(store, &header);
    header_free(&header);
    return status;
}

/* ---- The tensors ---- */

struct writer {
    pumice_queue *queue;
    struct safetensors_header header;
    unsigned char *piece;
    uint32_t *checksums; /* in the file's order */
    int64_t parts_done;
    FILE *out; /* NULL in the first reading */
};

/* What is written is a copy, so that it is exactly what was summed. A failed write ends it early.
 */
static pumice_status read_part(const struct writer *writer, const struct stored_tensor *tensor,
                               uint32_t *checksum)
{
    bool on_host = tensor->on_host || !device_is_gpu(writer->queue->device);
    *checksum = 0;
    for (int64_t done = 0; done < tensor->bytes; done += PIECE_BYTES) {
        size_t bytes = (size_t)MIN(PIECE_BYTES, tensor->bytes - done);
        const unsigned char *from = (const unsigned char *)*tensor->memory + done;
        if (!on_host)
            TRY(pumice_copy(writer->queue, writer->piece, from, bytes));
        else if (writer->out)
            memcpy(writer->piece, from, bytes);
        if (!on_host || writer->out)
            from = writer->piece;
        *checksum = (uint32_t)crc32(*checksum, from, (unsigned)bytes);
        if (writer->out && fwrite(from, 1, bytes, writer->out) != bytes)
            break;
    }
    return PUMICE_OK;
}

static pumice_status sum_part(void *context, const struct part *part)
{
    struct writer *writer = context;
    uint32_t *checksum = &writer->checksums[writer->parts_done++];
    TRY(read_part(writer, part->tensor, checksum));
    return header_add_checksum(&writer->header, part->name, *checksum);
}

/* A failed write is reported when the file is committed. */
static pumice_status write_part(void *context, const struct part *part)
{
    struct writer *writer = context;
    uint32_t checksum;
    if (ferror(writer->out))
        return PUMICE_OK;
    TRY(read_part(writer, part->tensor, &checksum));
    if (ferror(writer->out) || checksum == writer->checksums[writer->parts_done++])
        return PUMICE_OK;
    return INVALID("\"%s\" changed while it was being saved, so no checkpoint was made; only "
                   "updates wait for a save, and a graph's replays or other writes do not",
                   part->name);
}

static pumice_status write_tables(struct writer *writer, pumice_store *store, FILE *out)
{
    TRY(pumice_store_flush(writer->queue, store));
    TRY(store_drain(writer->queue, store));
    TRY(make_header(store, &writer->header));
    TRY(visit_parts(store, sum_part, writer));
    TRY(header_write(&writer->header, out));
    writer->out = out;
    writer->parts_done = 0;
    return visit_parts(store, write_part, writer);
}

/* Updates go on again before the file is synced, which may take longer than the rest. */
static pumice_status write_while_paused(pumice_queue *queue, pumice_store *store, FILE *out)
{
    size_t most_parts = (size_t)store->count * COUNT_OF(store->tables->tensors);
    struct writer writer = {queue, .piece = malloc(PIECE_BYTES),
                            .checksums = calloc(most_parts, sizeof *writer.checksums)};
    pumice_status status = pause_begin(store->device, &store->pause);
    if (status == PUMICE_OK)
        status = writer.piece && writer.checksums ? write_tables(&writer, store, out)
                                                  : OUT_OF_HOST_MEMORY();
    pause_end(&store->pause);
    header_free(&writer.header);
    free(writer.checksums);
    free(writer.piece);
    return status;
}

/* ---- The file ---- */

static pumice_status check_contents(const char *path)
{
    struct safetensors old = {0};
    TRY(input_open(path, &old.input));
    bool is_checkpoint =
        safetensors_read_header(&old) == PUMICE_OK && safetensors_note(&old, VERSION_NOTE, "");
    safetensors_close(&old);
    return is_checkpoint ? PUMICE_OK : refuse_to_replace(path, "a checkpoint of Pumice's");
}

static pumice_status save(pumice_queue *queue, pumice_store *store, const char *path)
{
    TRY(store_drain(queue, store)); /* which is refused under capture, as the flush is not */
    TRY(new_file_check(path, NULL));
    if (path_has_contents(path))
        TRY(check_contents(path));
    struct new_file file;
    TRY(new_file_open(path, NULL, &file));
    pumice_status status = write_while_paused(queue, store, file.stream);
    if (status == PUMICE_OK)
        return new_file_commit(&file);
    new_file_discard(&file);
    return status;
}

pumice_status pumice_store_save(pumice_queue *queue, pumice_store *store, const char *path)
{
    REQUIRE(path);
    file_note_errno(0);
    pumice_status status = save(queue, store, path);
    errno = file_noted_errno();
    return status;
}
