#include "runtime/table_names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/mutex.h"

enum { LONGEST_SHOWN = 100 }; /* bytes of a name */

static struct mutex lock;
static struct table_name names = {&names, &names}; /* the head of a ring */

void table_name_add(struct table_name *name)
{
    MUTEX_GUARD(&lock);
    fork_block();
    name->next = names.next;
    name->previous = &names;
    names.next->previous = name;
    names.next = name;
    fork_unblock();
}

void table_name_remove(struct table_name *name)
{
    if (!name->rows)
        return;
    MUTEX_GUARD(&lock);
    fork_block();
    name->previous->next = name->next;
    name->next->previous = name->previous;
    fork_unblock();
    name->rows = NULL;
}

struct table_label table_label(const char *name, int64_t number)
{
    struct table_label label;
    if (!name) {
        snprintf(label.text, sizeof label.text, "table %" PRId64, number);
        return label;
    }
    int length = (int)strnlen(name, LONGEST_SHOWN);
    while (length && (name[length] & 0xc0) == 0x80) /* no character of UTF-8 is cut in two */
        length--;
    snprintf(label.text, sizeof label.text, "table \"%.*s%s\"", length, name,
             name[length] ? "..." : "");
    return label;
}

/* Gives the head of the ring, which has neither a text nor a pause, if they are not listed. */
static const struct table_name *find(const void *rows)
{
    const struct table_name *name = names.next;
    while (name != &names && name->rows != rows)
        name = name->next;
    return name;
}

struct table_label table_label_at(const void *rows, int64_t number)
{
    MUTEX_GUARD(&lock);
    return table_label(find(rows)->text, number);
}

struct mutex *table_pause_at(const void *rows)
{
    MUTEX_GUARD(&lock);
    return find(rows)->pause;
}
