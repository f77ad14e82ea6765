/* Reads MessagePack, as far as a code object's metadata uses it. A missing member is 0 or empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

uint32_t metadata_number(const uint8_t *map, const char *key);
void metadata_text(const uint8_t *map, const char *key, char *text, size_t room);

/* Returns the number of items in the list. */
int metadata_list(const uint8_t *map, const char *key, const uint8_t **first);

/* Moves to the next item. */
void metadata_skip(const uint8_t **at);

#pragma GCC visibility pop
