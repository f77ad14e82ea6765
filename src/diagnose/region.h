/* Memory that is freed all at once, and the strings, lists and paths made in it.
 *
 * Running out is sticky: a string becomes empty, a list stays as it was, and region_status says so
 * at the end. That spares each of a diagnosis's many small steps a check of its own. */
#pragma once

#include <stdarg.h>

#include "base/status.h"

struct region {
    struct region_block *blocks;
    bool exhausted;
};

/* Zeroed memory, or NULL. */
void *region_allocate(struct region *region, size_t bytes);
pumice_status region_status(const struct region *region);
void region_free(struct region *region);

/* These never give NULL. */
__attribute__((format(printf, 2, 3), returns_nonnull)) const char *
region_print(struct region *region, const char *format, ...);
__attribute__((format(printf, 2, 0), returns_nonnull)) const char *
region_vprint(struct region *region, const char *format, va_list arguments);
__attribute__((returns_nonnull)) const char *region_copy(struct region *region, const char *text);

#define LIST(type)   \
    struct {         \
        type *items; \
        int count;   \
    }

/* Gives room for one more item, or NULL. */
void *region_grow(struct region *region, void *items, int count, size_t item_bytes);

/* Pointers into the list do not survive this. */
#define APPEND(region, list, item)                                            \
    do {                                                                      \
        void *grown = region_grow(region, (void *)(list).items, (list).count, \
                                  sizeof(__typeof__(*(list).items)));         \
        if (grown) {                                                          \
            (list).items = (__typeof__((list).items))grown;                   \
            (list).items[(list).count] = (item);                              \
            (list).count++;                                                   \
        }                                                                     \
    } while (0)

#define FOR_EACH(item, list)                               \
    for (__typeof__(*(list).items) *(item) = (list).items; \
         (item) && (item) < (list).items + (list).count; (item)++)

typedef LIST(const char *) strings;

bool strings_have(strings list, const char *text);

/* Adds a copy, unless the list has the text already. */
void strings_add(struct region *region, strings *list, const char *text);

/* Appends all of `more`, without copying the texts. */
void strings_extend(struct region *region, strings *list, strings more);

/* Sorts with numbers by value, so that gfx906 comes before gfx1030. */
void strings_sort(strings list);
const char *strings_join(struct region *region, strings list, const char *separator);

/* Empty parts are kept. */
strings strings_split(struct region *region, const char *text, char separator);

bool starts_with(const char *text, const char *start);
bool ends_with(const char *text, const char *end);

/* Either may be NULL, which is the same only as NULL. */
bool same_text(const char *text, const char *other);

/* Whether it is one of the words, which have a space between each two. */
bool is_among(const char *word, const char *words);

/* The text as one word of a POSIX shell, quoted only if it must be. */
const char *shell_word(struct region *region, const char *text);

const char *path_join(struct region *region, const char *folder, const char *name);
const char *path_folder(struct region *region, const char *path);
const char *path_name(const char *path);
bool path_exists(const char *path);

/* A folder's entries, sorted. It has none if it cannot be read, and errno, else 0, says why. */
strings folder_names(struct region *region, const char *path);
strings folder_select(struct region *region, const char *path,
                      bool (*wanted)(const char *name, const void *context), const void *context);

/* The paths under `folder` that match a shell pattern, sorted. `folder` is taken literally. */
strings folder_glob(struct region *region, const char *folder, const char *pattern);

/* A regular file's first `most` bytes with a NUL after them, or NULL with errno set. */
char *read_text(struct region *region, const char *path, size_t most);
