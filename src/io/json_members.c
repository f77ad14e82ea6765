#include "io/json_members.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "io/formats.h"

enum { LONGEST_TREE = 16 * 1024 }; /* of text; a tensor's entry has about 80 bytes */

#define ONE_VALUE (JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES)

/* ---- The list ---- */

pumice_status json_members_add(struct json_members *members, const char *key, const char *string)
{
    if (members->count == members->room) {
        size_t room = 2 * members->room + 16;
        struct json_member *items = realloc(members->items, room * sizeof *items);
        if (!items)
            return OUT_OF_HOST_MEMORY();
        members->items = items, members->room = room;
    }
    struct json_member *added = &members->items[members->count++];
    *added = (struct json_member){strdup(key), string ? strdup(string) : NULL};
    return added->key && (added->string || !string) ? PUMICE_OK : OUT_OF_HOST_MEMORY();
}

static int by_key(const void *left, const void *right)
{
    return strcmp(((const struct json_member *)left)->key,
                  ((const struct json_member *)right)->key);
}

const struct json_member *json_members_sort(struct json_members *members)
{
    if (members->count)
        qsort(members->items, members->count, sizeof *members->items, by_key);
    for (size_t i = 1; i < members->count; i++)
        if (by_key(&members->items[i - 1], &members->items[i]) == 0)
            return &members->items[i - 1];
    return NULL;
}

const struct json_member *json_members_find(const struct json_members *members, const char *key)
{
    const struct json_member wanted = {(char *)key};
    return members->count ? bsearch(&wanted, members->items, members->count, sizeof wanted, by_key)
                          : NULL;
}

json_t *json_member_value(const struct json_member *member)
{
    return json_loadb(member->text, member->bytes, ONE_VALUE | JSON_ALLOW_NUL, NULL);
}

void json_members_free(struct json_members *members)
{
    for (size_t i = 0; i < members->count; i++) {
        free(members->items[i].key);
        free(members->items[i].string);
    }
    free(members->items);
    *members = (struct json_members){0};
}

/* ---- Reading ---- */

struct reader {
    const char *start, *at, *end;
};

/* Skips blanks, and gives the next byte, or 0 at the end. */
static char peek(struct reader *reader)
{
    while (reader->at < reader->end && *reader->at && strchr(" \t\r\n", *reader->at))
        reader->at++;
    return (char)(reader->at < reader->end ? *reader->at : 0);
}

static bool accept(struct reader *reader, char mark)
{
    bool found = peek(reader) == mark;
    reader->at += found;
    return found;
}

static pumice_status not_json(const struct reader *reader, const char *problem)
{
    return BAD_FILE("not valid JSON, at byte %td: %s", reader->at - reader->start, problem);
}

/* A string takes no more memory than its text, so it may have any length. */
static pumice_status read_value(struct reader *reader, size_t flags, json_t **value)
{
    bool is_string = peek(reader) == '"';
    size_t left = (size_t)(reader->end - reader->at);
    size_t offered = is_string ? left : MIN(left, LONGEST_TREE);
    json_error_t error;
    *value = json_loadb(reader->at, offered, ONE_VALUE | flags, &error);
    if (!*value && offered < left && (size_t)error.position >= offered)
        return BAD_FILE("not usable, since the value at byte %td is over %d bytes long",
                        reader->at - reader->start, LONGEST_TREE);
    reader->at += MAX(error.position, 0);
    return *value ? PUMICE_OK : not_json(reader, error.text);
}

static pumice_status read_key(struct reader *reader, json_t **key)
{
    if (peek(reader) != '"')
        return not_json(reader, "a key was expected");
    TRY(read_value(reader, 0, key));
    return accept(reader, ':') ? PUMICE_OK : not_json(reader, "':' was expected");
}

static pumice_status read_member(struct reader *reader, const char *key,
                                 struct json_members *members)
{
    const char *text = reader->at;
    json_t *value;
    TRY(read_value(reader, JSON_ALLOW_NUL, &value));
    pumice_status status = json_members_add(members, key, json_string_value(value));
    json_decref(value);
    TRY(status);
    members->items[members->count - 1].text = text;
    members->items[members->count - 1].bytes = (size_t)(reader->at - text);
    return PUMICE_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): only once, as the inner object has no `inner_key`
static pumice_status read_object(struct reader *reader, struct json_members *members,
                                 const char *inner_key, struct json_members *inner)
{
    if (!accept(reader, '{'))
        return not_json(reader, "'{' was expected");
    for (bool more = peek(reader) != '}'; more; more = accept(reader, ',')) {
        json_t *key = NULL, *ignored = NULL;
        pumice_status status = read_key(reader, &key);
        if (status == PUMICE_OK && (!inner_key || strcmp(json_string_value(key), inner_key) != 0))
            status = read_member(reader, json_string_value(key), members);
        else if (status == PUMICE_OK) /* it may be null */
            status = peek(reader) == '{' ? read_object(reader, inner, NULL, NULL)
                                         : read_value(reader, 0, &ignored);
        json_decref(key);
        json_decref(ignored);
        TRY(status);
    }
    return accept(reader, '}') ? PUMICE_OK : not_json(reader, "',' or '}' was expected");
}

pumice_status json_members_read(const char *text, size_t bytes, struct json_members *outer,
                                const char *inner_key, struct json_members *inner)
{
    struct reader reader = {text, text, text + bytes};
    TRY(read_object(&reader, outer, inner_key, inner));
    if (peek(&reader) || reader.at < reader.end)
        return not_json(&reader, "the end was expected");
    const struct json_member *twice = json_members_sort(outer);
    if (twice || (twice = json_members_sort(inner)))
        return BAD_FILE("ambiguous, since it has the key \"%s\" twice", twice->key);
    return PUMICE_OK;
}
