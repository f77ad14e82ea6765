/* Saving a store to a safetensors file, and loading it. docs/formats.md has the format. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "io/safetensors.h"
#include "store/store.h"

#define VERSION_KEY "pumice.version"
#define VERSION "1"
#define OPTIMIZER_KEY "pumice.optimizer"
#define QUANTIZATION_SUFFIX ".quantization"
#define PIECE_BYTES (64 * MIB)

enum { LONGEST_NAME = 1024 };

/* One of a table's tensors, as the file has it. */
struct part {
    const struct stored_tensor *tensor;
    char name[LONGEST_NAME + 32];
    struct tensor_entry entry;
};

static void describe_part(const struct stored_table *stored, int number, struct part *part)
{
    const struct stored_tensor *tensor = part->tensor = &stored->tensors[number];
    const char *slot = tensor->slot.name;
    snprintf(part->name, sizeof part->name, "%s%s%s", stored->name, slot ? "." : "",
             slot ? slot : "");
    part->entry = (struct tensor_entry){part->name,
                                        stored_type_of(tensor->slot.type),
                                        tensor->shape.rank,
                                        {tensor->shape.sizes[0], tensor->shape.sizes[1]}};
}

typedef pumice_status part_visitor(void *context, const struct part *part);

/* In the file's order: the widest elements first, which keeps them all aligned. */
static pumice_status visit_parts(const pumice_store *store, part_visitor *visit, void *context)
{
    struct part part;
    for (int bytes = 8; bytes > 0; bytes /= 2)
        for (int64_t number = 0; number < store->count; number++)
            for (int i = 0; i < store->tables[number].tensor_count; i++) {
                describe_part(&store->tables[number], i, &part);
                if (pumice_type_bytes(part.tensor->slot.type) == bytes)
                    TRY(visit(context, &part));
            }
    return PUMICE_OK;
}

static void quantization_key(const struct stored_table *stored, char key[LONGEST_NAME + 32])
{
    snprintf(key, LONGEST_NAME + 32, "%s" QUANTIZATION_SUFFIX, stored->name);
}

/* ---- Saving ---- */

static pumice_status add_to_header(void *header, const struct part *part)
{
    return safetensors_add(header, &part->entry);
}

static pumice_status make_header(const pumice_store *store, struct safetensors *header)
{
    for (int64_t i = 0; i < store->count; i++)
        if (strlen(store->tables[i].name) > LONGEST_NAME)
            return about_stored(store, i,
                                INVALID("its name is longer than %d bytes", LONGEST_NAME));
    TRY(visit_parts(store, add_to_header, header));
    TRY(safetensors_add_note(header, VERSION_KEY, VERSION));
    TRY(safetensors_add_note(header, OPTIMIZER_KEY, optimizer_info(store->optimizer).name));
    for (const struct stored_table *stored = store->tables; stored < store->tables + store->count;
         stored++) {
        char key[LONGEST_NAME + 32];
        quantization_key(stored, key);
        if (stored->table.quantization)
            TRY(safetensors_add_note(header, key, quantization_names[stored->table.quantization]));
    }
    return PUMICE_OK;
}

pumice_status checkpoint_check_names(const pumice_store *store)
{
    struct safetensors header = {0};
    pumice_status status = make_header(store, &header);
    safetensors_close(&header);
    return status;
}

struct writer {
    pumice_queue *queue;
    FILE *out;
    char *piece;
};

/* A failed write ends it early, and is reported when the file is committed. */
static pumice_status write_part(void *context, const struct part *part)
{
    const struct writer *writer = context;
    const struct stored_tensor *tensor = part->tensor;
    bool on_host = tensor->on_host || !device_is_gpu(writer->queue->device);
    for (int64_t done = 0; done < tensor->bytes && !ferror(writer->out); done += PIECE_BYTES) {
        size_t bytes = (size_t)MIN(PIECE_BYTES, tensor->bytes - done);
        const char *from = (const char *)*tensor->memory + done;
        if (!on_host)
            TRY(pumice_copy(writer->queue, writer->piece, from, bytes));
        fwrite(on_host ? from : writer->piece, 1, bytes, writer->out);
    }
    return PUMICE_OK;
}

static pumice_status write_file(pumice_queue *queue, const pumice_store *store, FILE *out)
{
    struct writer writer = {queue, out, malloc(PIECE_BYTES)};
    struct safetensors header = {0};
    pumice_status status = writer.piece ? make_header(store, &header) : OUT_OF_HOST_MEMORY();
    if (status == PUMICE_OK)
        status = safetensors_write_header(&header, out);
    if (status == PUMICE_OK)
        status = visit_parts(store, write_part, &writer);
    safetensors_close(&header);
    free(writer.piece);
    return status;
}

pumice_status pumice_store_save(pumice_queue *queue, pumice_store *store, const char *path)
{
    REQUIRE(path);
    TRY(store_drain(queue, store)); /* which is refused under capture, as the flush is not */
    TRY(pumice_store_flush(queue, store));
    TRY(store_drain(queue, store));
    struct new_file file;
    TRY(new_file_open(path, &file));
    pumice_status status = write_file(queue, store, file.stream);
    if (status == PUMICE_OK)
        return new_file_commit(&file);
    new_file_discard(&file);
    return status;
}

/* ---- Loading ---- */

static pumice_status check_note(const struct safetensors *file, const char *key,
                                const char *expected)
{
    const char *found = safetensors_note(file, key);
    if (found && strcmp(found, expected) != 0)
        return BAD_FILE("its %s is \"%s\", where \"%s\" is needed", key, found, expected);
    return PUMICE_OK;
}

/* Gives the part's bytes in the file, or NULL if it is state and the file lacks it. */
static pumice_status find_in_file(const struct safetensors *file, const struct part *part,
                                  const void **data)
{
    *data = NULL;
    if (part->tensor->slot.name && !safetensors_has(file, part->name))
        return PUMICE_OK;
    struct tensor found, wanted = {part->entry.stored, .rank = part->entry.rank};
    memcpy(wanted.shape, part->entry.shape, sizeof part->entry.shape);
    TRY(safetensors_find(file, part->name, &found));
    if (found.stored.kind != wanted.stored.kind || found.stored.bytes != wanted.stored.bytes ||
        found.rank != wanted.rank ||
        memcmp(found.shape, wanted.shape, (size_t)found.rank * sizeof *found.shape) != 0)
        return BAD_FILE("its tensor \"%s\" is %s %s, and the store's is %s %s", part->name,
                        safetensors_type_name(found.stored), tensor_shape_text(&found).text,
                        safetensors_type_name(wanted.stored), tensor_shape_text(&wanted).text);
    *data = found.data;
    return PUMICE_OK;
}

/* An optimizer's state may start afresh, but only as a whole: Adam's moments without their count of
 * steps would be corrected as if they were new. */
static pumice_status check_whole_state(const struct stored_table *stored,
                                       const struct safetensors *file)
{
    struct part first, other;
    for (int i = 2; i < stored->own_count; i++) {
        describe_part(stored, 1, &first);
        describe_part(stored, i, &other);
        bool has_first = safetensors_has(file, first.name);
        if (has_first != safetensors_has(file, other.name))
            return BAD_FILE(
                "it has \"%s\" but not \"%s\": an optimizer needs all its state, or none",
                has_first ? first.name : other.name, has_first ? other.name : first.name);
    }
    return PUMICE_OK;
}

/* With no `queue`, it only checks. */
static pumice_status load_table(pumice_queue *queue, const pumice_store *store, int64_t number,
                                const struct safetensors *file)
{
    const struct stored_table *stored = &store->tables[number];
    char key[LONGEST_NAME + 32];
    quantization_key(stored, key);
    TRY(check_note(file, key, quantization_names[stored->table.quantization]));
    TRY(check_whole_state(stored, file));
    for (int i = 0; i < stored->tensor_count; i++) {
        struct part part;
        const void *data;
        describe_part(stored, i, &part);
        TRY(find_in_file(file, &part, &data));
        if (queue && data)
            TRY(pumice_copy(queue, *part.tensor->memory, data, (uint64_t)part.tensor->bytes));
        else if (queue)
            TRY(store_reset(queue, store, number, part.tensor));
    }
    return PUMICE_OK;
}

static pumice_status load_file(pumice_queue *queue, pumice_store *store,
                               const struct safetensors *file)
{
    const char *version = safetensors_note(file, VERSION_KEY);
    if (version && strcmp(version, VERSION) != 0)
        return BAD_FILE("it is a checkpoint of version %s, and this Pumice reads version " VERSION,
                        version);
    for (int64_t number = 0; number < store->count; number++)
        TRY(load_table(NULL, store, number, file));
    TRY(pumice_store_evict(queue, store));
    TRY(store_drain(queue, store));
    for (int64_t number = 0; number < store->count; number++)
        TRY(load_table(queue, store, number, file));
    return store_drain(queue, store);
}

pumice_status pumice_store_load(pumice_queue *queue, pumice_store *store, const char *path)
{
    REQUIRE(path);
    TRY(store_drain(queue, store));
    struct mapped_file mapped;
    struct safetensors file = {0};
    TRY(file_map(path, &mapped));
    pumice_status status = safetensors_open(mapped.data, mapped.bytes, &file);
    if (status == PUMICE_OK)
        status = load_file(queue, store, &file);
    safetensors_close(&file);
    file_unmap(&mapped);
    return WITH_CONTEXT(status, "%s", path);
}
