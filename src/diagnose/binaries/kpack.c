/* kpack, which moves a library's GPU code into archives, one for each chip, and leaves the library
 * a reference to them. Both are described in MessagePack.
 *
 * Only strings are wanted, so values are stepped over in place. A MessagePack library would build
 * the whole tree, in memory of whatever size a damaged file claims. */
#include <stdlib.h>
#include <unistd.h>

#include "diagnose/binaries/reader.h"

enum { LARGEST_TABLE = 128 << 20, LARGEST_REFERENCE = 1 << 20, MOST_SEARCH_PATHS = 64 };

struct cursor {
    const unsigned char *at, *end;
    bool failed; /* and stays so: every later value is OTHER */
};

struct value {
    enum { OTHER, STRING, ARRAY, MAP } type;
    uint64_t count; /* of bytes, items or pairs */
    const char *text;
};

static const unsigned char *take(struct cursor *cursor, uint64_t bytes)
{
    cursor->failed |= bytes > (uint64_t)(cursor->end - cursor->at);
    if (cursor->failed)
        return NULL;
    cursor->at += bytes;
    return cursor->at - bytes;
}

static uint64_t take_number(struct cursor *cursor, unsigned bytes)
{
    const unsigned char *data = take(cursor, bytes);
    uint64_t number = 0;
    for (unsigned i = 0; data && i < bytes; i++)
        number = number << 8 | data[i];
    return number;
}

/* Reads a scalar, or the head of an array or a map. */
static struct value next(struct cursor *cursor)
{
    unsigned tag = (unsigned)take_number(cursor, 1);
    struct value value = {OTHER};
    if (tag >= 0x80 && tag <= 0x9f)
        value = (struct value){tag < 0x90 ? MAP : ARRAY, tag & 15};
    else if (tag >= 0xa0 && tag <= 0xbf)
        value = (struct value){STRING, tag & 31};
    else if (tag >= 0xc4 && tag <= 0xc6) /* bytes */
        take(cursor, take_number(cursor, 1U << (tag - 0xc4)));
    else if (tag >= 0xc7 && tag <= 0xc9) /* an extension */
        take(cursor, take_number(cursor, 1U << (tag - 0xc7)) + 1);
    else if (tag >= 0xca && tag <= 0xd3) /* floats and integers */
        take(cursor, 1U << (tag & 3));
    else if (tag >= 0xd4 && tag <= 0xd8) /* an extension of fixed size */
        take(cursor, (1U << (tag - 0xd4)) + 1);
    else if (tag >= 0xd9 && tag <= 0xdb)
        value = (struct value){STRING, take_number(cursor, 1U << (tag - 0xd9))};
    else if (tag >= 0xdc && tag <= 0xdf)
        value = (struct value){tag < 0xde ? ARRAY : MAP, take_number(cursor, 2U << (tag & 1))};
    if (value.type == STRING)
        value.text = (const char *)take(cursor, value.count);
    return cursor->failed ? (struct value){OTHER} : value;
}

static void skip(struct cursor *cursor)
{
    for (uint64_t pending = 1; pending && !cursor->failed; pending--) {
        struct value value = next(cursor);
        pending += value.type == MAP ? 2 * value.count : value.type == ARRAY ? value.count : 0;
    }
}

/* Finds `key` in the map at `map`, and reads the head of its value, which must be of that type. */
static pumice_status member(struct cursor map, const char *key, unsigned type, struct cursor *rest,
                            struct value *value)
{
    struct value head = next(&map);
    for (uint64_t i = 0; head.type == MAP && i < head.count && !map.failed; i++) {
        struct value name = next(&map);
        if (name.text && name.count == strlen(key) && memcmp(name.text, key, name.count) == 0) {
            *value = next(&map);
            *rest = map;
            if (value->type == type)
                return PUMICE_OK;
            break;
        }
        skip(&map);
    }
    return DAMAGED("kpack's table is cut short, or lacks `%s`", key);
}

static pumice_status load(struct region *region, struct span span, uint64_t most,
                          struct cursor *cursor)
{
    char *data;
    TRY(span_load(region, span, most, "kpack's table", &data));
    *cursor = (struct cursor){(unsigned char *)data, (unsigned char *)data + span.bytes};
    return PUMICE_OK;
}

static pumice_status add_target_value(struct reader *reader, struct value value)
{
    return value.text ? add_target(reader, value.text, value.count)
                      : DAMAGED("kpack's table is cut short, or has a target that is no string");
}

static pumice_status add_all_chips(struct reader *reader, struct cursor table)
{
    struct value chips;
    TRY(member(table, "gfx_arches", ARRAY, &table, &chips));
    for (uint64_t i = 0; i < chips.count; i++)
        TRY(add_target_value(reader, next(&table)));
    return PUMICE_OK;
}

/* The table of contents maps "lib/libx.so#N", for each bundle N, to a map whose keys are chips. */
static pumice_status add_chips_of(struct reader *reader, struct cursor table, struct value owner)
{
    struct value contents;
    TRY(member(table, "toc", MAP, &table, &contents));
    for (uint64_t i = 0; i < contents.count && !table.failed; i++) {
        struct value key = next(&table);
        if (!key.text || key.count < owner.count ||
            memcmp(key.text, owner.text, owner.count) != 0 ||
            (key.count > owner.count && key.text[owner.count] != '#')) {
            skip(&table);
            continue;
        }
        struct value chips = next(&table);
        for (uint64_t k = 0; chips.type == MAP && k < chips.count; k++, skip(&table))
            TRY(add_target_value(reader, next(&table)));
    }
    return table.failed ? DAMAGED("kpack's table of contents is cut short") : PUMICE_OK;
}

/* Adds the chips for which the archive holds code of `owner` or, given none, of anyone. */
static pumice_status read_archive(struct reader *reader, struct span span, struct value owner)
{
    struct {
        char magic[4];
        uint32_t version;
        uint64_t table_at;
    } header;
    TRY(span_read(span, 0, &header, sizeof header, "kpack's header"));
    if (memcmp(header.magic, "KPAK", sizeof header.magic) != 0)
        return DAMAGED("it is no kpack archive");
    if (header.version != 1)
        return FAILURE(PUMICE_UNSUPPORTED,
                       "the kpack archive has version %" PRIu32 ", and Pumice reads 1",
                       header.version);
    uint64_t bytes = header.table_at < span.bytes ? span.bytes - header.table_at : 1;
    TRY(span_part(span, header.table_at, bytes, "kpack's table", &span));
    struct region held = {0};
    struct cursor table;
    pumice_status status = load(&held, span, LARGEST_TABLE, &table);
    if (status == PUMICE_OK)
        status = owner.text ? add_chips_of(reader, table, owner) : add_all_chips(reader, table);
    region_free(&held);
    return status;
}

pumice_status read_kpack_archive(struct reader *reader, struct span span)
{
    return read_archive(reader, span, (struct value){OTHER});
}

/* Adds the files that a path stands for, in which @GFXARCH@ is any chip. */
static void add_matches(struct region *region, strings *archives, const char *path)
{
    static const char hole[] = "@GFXARCH@";
    const char *found = strstr(path, hole);
    if (!found) {
        strings_add(region, archives, path);
        return;
    }
    const char *start = region_print(region, "%.*s", (int)(found - path), path);
    const char *folder = path_folder(region, start), *prefix = path_name(start);
    const char *after = found + strlen(hole), *deeper = strchrnul(after, '/');
    const char *suffix = region_print(region, "%.*s", (int)(deeper - after), after);
    strings names = folder_names(region, folder);
    FOR_EACH (name, names)
        if (starts_with(*name, prefix) && starts_with(*name + strlen(prefix), "gfx") &&
            ends_with(*name, suffix))
            strings_add(region, archives, region_print(region, "%s/%s%s", folder, *name, deeper));
}

static pumice_status find_archives(struct reader *reader, struct cursor reference,
                                   strings *archives)
{
    struct region *scratch = &reader->scratch;
    struct kpack_search search = reader->options.kpack;
    bool replaced = search.path && *search.path;
    if (replaced || search.prefix)
        *archives = strings_split(scratch, replaced ? search.path : search.prefix, ':');
    if (replaced)
        return PUMICE_OK;

    struct value paths;
    TRY(member(reference, "kpack_search_paths", ARRAY, &reference, &paths));
    if (paths.count > MOST_SEARCH_PATHS)
        return DAMAGED("its kpack reference claims %" PRIu64 " search paths", paths.count);
    char *real = realpath(reader->path, NULL);
    const char *folder = path_folder(scratch, real ? real : reader->path);
    free(real);
    for (uint64_t i = 0; i < paths.count; i++) {
        struct value value = next(&reference);
        if (!value.text)
            return DAMAGED("its kpack reference is cut short");
        const char *path = region_print(scratch, "%.*s", (int)value.count, value.text);
        add_matches(scratch, archives, *path == '/' ? path : path_join(scratch, folder, path));
    }
    return PUMICE_OK;
}

pumice_status read_kpack_reference(struct reader *reader, struct span section)
{
    struct cursor reference, rest;
    struct value owner;
    strings archives = {0};
    reader->binary->uses_kpack = true;
    TRY(load(&reader->scratch, section, LARGEST_REFERENCE, &reference));
    TRY(member(reference, "kernel_name", STRING, &rest, &owner));
    TRY(find_archives(reader, reference, &archives));
    FOR_EACH (path, archives) {
        struct span archive;
        if (span_open(*path, &archive) != PUMICE_OK)
            continue; /* as the runtime does: only some chips' archives are installed */
        pumice_status status = read_archive(reader, archive, owner);
        close(archive.descriptor);
        if (status != PUMICE_OK)
            return FAILURE(status, "its archive %s: %s", *path, pumice_last_error());
    }
    return PUMICE_OK;
}
