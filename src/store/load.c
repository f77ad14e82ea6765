/* Loading a store from a checkpoint, or from any model in safetensors that has its tables.
 *
 * The files are gone through twice. The first time only checks them, checksums included, so that
 * nothing has changed if they are refused. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "io/shards.h"
#include "ops/train/pause.h"
#include "store/checkpoint.h"

#define STATE_DICT_SUFFIX ".weight"

struct loader {
    pumice_queue *queue;
    pumice_store *store;
    struct shards shards;
    const char *values_suffix;
    unsigned char *piece;
};

static bool has_tensor(const struct loader *loader, const char *name)
{
    return json_members_find(shards_names(&loader->shards), name) != NULL;
}

static int64_t count_tables_named(const struct loader *loader, const char *values_suffix)
{
    struct part part;
    int64_t count = 0;
    for (int64_t number = 0; number < loader->store->count; number++) {
        describe_part(&loader->store->tables[number], 0, values_suffix, &part);
        count += has_tensor(loader, part.name);
    }
    return count;
}

/* ---- Checking ---- */

/* Version 1 had no checksums, and other programs' files have no version. */
static pumice_status check_version(const struct safetensors *file, const struct part *part)
{
    const char *version = safetensors_note(file, VERSION_NOTE, "");
    if (!version || strcmp(version, "1") == 0)
        return PUMICE_OK;
    if (strcmp(version, CHECKPOINT_VERSION) != 0)
        return BAD_FILE("it is a checkpoint of version %s, and this Pumice reads versions 1 "
                        "to " CHECKPOINT_VERSION,
                        version);
    if (!safetensors_note(file, part->name, CHECKSUM_NOTE))
        return BAD_FILE("it is damaged: tensor \"%s\" has no checksum", part->name);
    return PUMICE_OK;
}

static pumice_status check_form(const struct tensor *found, const struct part *part)
{
    const struct array_form *form = &part->form;
    struct tensor wanted = {stored_type_of(form->type), .rank = form->rank};
    memcpy(wanted.shape, form->shape, (size_t)form->rank * sizeof *form->shape);
    if (found->quantization && found->quantization != form->quantization)
        return BAD_FILE("its %s" QUANTIZATION_NOTE " is \"%s\", where \"%s\" is needed", part->name,
                        quantization_names[found->quantization],
                        quantization_names[form->quantization]);
    if (type_stored_as(found->stored) != form->type || found->rank != wanted.rank ||
        memcmp(found->shape, wanted.shape, sizeof wanted.shape) != 0)
        return BAD_FILE("its tensor \"%s\" is %s %s, and the store's is %s %s", part->name,
                        safetensors_type_name(found->stored), tensor_shape_text(found).text,
                        safetensors_type_name(wanted.stored), tensor_shape_text(&wanted).text);
    if (found->columns && found->columns != form->columns)
        return BAD_FILE("its table \"%s\" has %" PRId64 " columns, and the store's has %" PRId64,
                        part->name, found->columns, form->columns);
    return PUMICE_OK;
}

static pumice_status check_part(const struct safetensors *file, const struct part *part)
{
    struct tensor found;
    int64_t at;
    TRY(check_version(file, part));
    TRY(safetensors_describe(file, part->name, &found, &at));
    TRY(check_form(&found, part));
    return safetensors_verify(file, part->name);
}

/* An optimizer's state may start afresh, but only as a whole: Adam's moments without their count of
 * steps would be corrected as if they were new. */
static pumice_status check_whole_state(const struct loader *loader,
                                       const struct stored_table *stored)
{
    struct part first, other;
    for (int i = 2; i < stored->own_count; i++) {
        describe_part(stored, 1, "", &first);
        describe_part(stored, i, "", &other);
        bool has_first = has_tensor(loader, first.name);
        if (has_first != has_tensor(loader, other.name))
            return BAD_FILE("%s: it has \"%s\" but not \"%s\": an optimizer needs all its state, "
                            "or none",
                            loader->shards.path, has_first ? first.name : other.name,
                            has_first ? other.name : first.name);
    }
    return PUMICE_OK;
}

static pumice_status check_table(struct loader *loader, const struct stored_table *stored)
{
    TRY(check_whole_state(loader, stored));
    struct safetensors *file = NULL;
    for (int i = 0; i < stored->tensor_count; i++) {
        struct part part;
        describe_part(stored, i, loader->values_suffix, &part);
        if (i == 0 || has_tensor(loader, part.name)) {
            TRY(shards_find(&loader->shards, part.name, &file));
            TRY(WITH_CONTEXT(check_part(file, &part), "%s", file->input.path));
        } else if (safetensors_note(file, part.name, CHECKSUM_NOTE)) {
            return BAD_FILE("%s: it is damaged: it has a checksum for \"%s\", but no such tensor",
                            file->input.path, part.name);
        }
    }
    return PUMICE_OK;
}

/* ---- Loading ---- */

static pumice_status read_part(const struct loader *loader, const struct safetensors *file,
                               const struct part *part)
{
    struct tensor found;
    int64_t at;
    TRY(safetensors_describe(file, part->name, &found, &at));
    for (int64_t done = 0; done < part->tensor->bytes; done += PIECE_BYTES) {
        int64_t bytes = MIN(PIECE_BYTES, part->tensor->bytes - done);
        TRY(input_read(&file->input, at + done, loader->piece, bytes));
        TRY(pumice_copy(loader->queue, (char *)*part->tensor->memory + done, loader->piece,
                        (uint64_t)bytes));
    }
    return PUMICE_OK;
}

static pumice_status load_part(struct loader *loader, int64_t number, const struct part *part)
{
    if (!has_tensor(loader, part->name))
        return store_reset(loader->queue, loader->store, number, part->tensor);
    struct safetensors *file;
    TRY(shards_find(&loader->shards, part->name, &file));
    return WITH_CONTEXT(read_part(loader, file, part), "%s", file->input.path);
}

static pumice_status load_tables(struct loader *loader)
{
    pumice_store *store = loader->store;
    TRY(pumice_store_evict(loader->queue, store));
    TRY(store_drain(loader->queue, store));
    for (int64_t number = 0; number < store->count; number++)
        for (int i = 0; i < store->tables[number].tensor_count; i++) {
            struct part part;
            describe_part(&store->tables[number], i, loader->values_suffix, &part);
            TRY(load_part(loader, number, &part));
        }
    TRY(store_drain(loader->queue, store));
    return shards_check_unchanged(&loader->shards);
}

static pumice_status load(struct loader *loader, const char *path)
{
    pumice_store *store = loader->store;
    TRY(store_drain(loader->queue, store));
    TRY(shards_open(path, &loader->shards));
    bool is_state_dict =
        count_tables_named(loader, STATE_DICT_SUFFIX) > count_tables_named(loader, "");
    loader->values_suffix = is_state_dict ? STATE_DICT_SUFFIX : "";
    for (int64_t number = 0; number < store->count; number++)
        TRY(check_table(loader, &store->tables[number]));
    TRY(shards_check_unchanged(&loader->shards));
    if (!(loader->piece = malloc(PIECE_BYTES)))
        return OUT_OF_HOST_MEMORY();

    pumice_status status = pause_begin(store->device, &store->pause);
    if (status == PUMICE_OK && (status = load_tables(loader)) != PUMICE_OK)
        set_message("%s; the tables are partly loaded", pumice_last_error());
    pause_end(&store->pause);
    return status;
}

pumice_status pumice_store_load(pumice_queue *queue, pumice_store *store, const char *path)
{
    REQUIRE(path);
    file_note_errno(0);
    struct loader loader = {queue, store};
    pumice_status status = load(&loader, path);
    shards_close(&loader.shards);
    free(loader.piece);
    errno = file_noted_errno();
    return status;
}
