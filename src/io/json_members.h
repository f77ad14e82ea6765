/* A large JSON object, held as a sorted list of its members.
 *
 * Jansson's tree takes up to 80 times the memory of its text, and a safetensors header may have
 * 100 MB. So Jansson is given one key or value at a time, and no tree is kept. */
#pragma once

#include <stdint.h>

#include "base/status.h"

struct json_member {
    char *key;
    char *string;     /* the value, if that is a string */
    const char *text; /* the value as it is written, in the caller's text */
    size_t bytes;
};

/* All zeros is an empty one. */
struct json_members {
    struct json_member *items;
    size_t count, room;
};

/* Reads an object. One member, `inner_key`, may be a large object too, and its members go to
 * `inner`. Both lists are to be freed even after a failure. */
pumice_status json_members_read(const char *text, size_t bytes, struct json_members *outer,
                                const char *inner_key, struct json_members *inner);
void json_members_free(struct json_members *members);

/* NULL if there is none. */
const struct json_member *json_members_find(const struct json_members *members, const char *key);

/* A member's value as a tree, which the caller releases. */
struct json_t *json_member_value(const struct json_member *member);

/* These make a list by hand. Both strings are copied, and the second may be NULL. Sorting gives the
 * first of two neighbours that have the same key, or NULL. */
pumice_status json_members_add(struct json_members *members, const char *key, const char *string);
const struct json_member *json_members_sort(struct json_members *members);
