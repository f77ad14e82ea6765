/* The tables of stores, by their addresses: their names for messages, and their pauses.
 *
 * A call numbers its features, which says little to a user who has named their tables. A kernel's
 * report may also be read long after its call, or come from a graph. So a name is looked up only
 * once something has failed, by the address of the table's rows. */
#pragma once

#include <stdint.h>

/* Its owner keeps it, and the text, while it is listed. */
struct table_name {
    struct table_name *next, *previous;
    const void *rows;    /* as kernels address them; NULL while it is not listed */
    const char *text;    /* NULL if the table has no name */
    struct mutex *pause; /* see ops/train/pause.h */
};

void table_name_add(struct table_name *name);

/* Does nothing if it is not listed. */
void table_name_remove(struct table_name *name);

/* `table "users"`, cut to fit; or `table 3` if there is no `name`. */
struct table_label {
    char text[128];
};

struct table_label table_label(const char *name, int64_t number);

/* The same, with the name that is listed for those rows. */
struct table_label table_label_at(const void *rows, int64_t number);

/* The `pause` that is listed for those rows, or NULL. */
struct mutex *table_pause_at(const void *rows);
