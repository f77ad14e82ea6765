#include "tests/emulator/metadata.h"

#include <stdio.h>
#include <string.h>

struct item {
    enum { NUMBER, TEXT, LIST, MAP } kind;
    uint64_t n; /* the number, or how many bytes, items or pairs there are */
    const char *text;
};

static uint64_t big_endian(const uint8_t **at, int bytes)
{
    uint64_t n = 0;
    while (bytes--)
        n = n << 8 | *(*at)++;
    return n;
}

static struct item text_item(const uint8_t **at, uint64_t bytes)
{
    *at += bytes;
    return (struct item){TEXT, bytes, (const char *)*at - bytes};
}

/* Moves past a number or a text, or past the head of a list or a map. Booleans count as numbers. */
static struct item next_item(const uint8_t **at)
{
    unsigned tag = *(*at)++;
    switch (tag) {
    case 0x00 ... 0x7f: return (struct item){NUMBER, tag};
    case 0x80 ... 0x8f: return (struct item){MAP, tag & 15};
    case 0x90 ... 0x9f: return (struct item){LIST, tag & 15};
    case 0xa0 ... 0xbf: return text_item(at, tag & 31);
    case 0xcc ... 0xd3: return (struct item){NUMBER, big_endian(at, 1 << (tag & 3))};
    case 0xd9 ... 0xdb: return text_item(at, big_endian(at, 1 << (tag - 0xd9)));
    case 0xdc ... 0xdd: return (struct item){LIST, big_endian(at, 2 << (tag & 1))};
    case 0xde ... 0xdf: return (struct item){MAP, big_endian(at, 2 << (tag & 1))};
    default:            return (struct item){NUMBER, tag == 0xc3};
    }
}

void metadata_skip(const uint8_t **at)
{
    struct item item = next_item(at);
    for (uint64_t left = item.kind == MAP    ? 2 * item.n
                         : item.kind == LIST ? item.n
                                             : 0;
         left; left--)
        metadata_skip(at);
}

/* Where a map's value for the key starts. */
static const uint8_t *member(const uint8_t *map, const char *key)
{
    static const uint8_t nil = 0xc0;
    for (uint64_t pairs = next_item(&map).n; pairs; pairs--) {
        struct item name = next_item(&map);
        if (name.kind == TEXT && name.n == strlen(key) && memcmp(name.text, key, name.n) == 0)
            return map;
        metadata_skip(&map);
    }
    return &nil;
}

uint32_t metadata_number(const uint8_t *map, const char *key)
{
    const uint8_t *at = member(map, key);
    return (uint32_t)next_item(&at).n;
}

void metadata_text(const uint8_t *map, const char *key, char *text, size_t room)
{
    const uint8_t *at = member(map, key);
    struct item item = next_item(&at);
    snprintf(text, room, "%.*s", item.text ? (int)item.n : 0, item.text ? item.text : "");
}

int metadata_list(const uint8_t *map, const char *key, const uint8_t **first)
{
    *first = member(map, key);
    return (int)next_item(first).n;
}
