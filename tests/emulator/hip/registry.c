/* The allocations, streams and events that exist, in a tree ordered by address. */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "tests/emulator/hip/hip.h"

static void *objects;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Objects that overlap count as equal. */
static int compare(const void *first, const void *second)
{
    const struct object *a = first, *b = second;
    if ((uintptr_t)a->start + a->size <= (uintptr_t)b->start)
        return -1;
    return (uintptr_t)b->start + b->size <= (uintptr_t)a->start;
}

static struct object *overlapping(const void *start, size_t size)
{
    struct object key = {.start = (void *)start, .size = size};
    struct object **found = tfind(&key, &objects, compare);
    return found ? *found : NULL;
}

struct object object_find(const void *start, size_t size)
{
    pthread_mutex_lock(&lock);
    struct object *found = overlapping(start, size),
                  copy = found ? *found : (struct object){ABSENT};
    pthread_mutex_unlock(&lock);
    return copy;
}

bool object_add(struct object object)
{
    pthread_mutex_lock(&lock);
    bool is_free = !overlapping(object.start, object.size);
    if (is_free) {
        struct object *kept = zeroed(sizeof *kept);
        *kept = object;
        tsearch(kept, &objects, compare);
    }
    pthread_mutex_unlock(&lock);
    return is_free;
}

bool object_remove(void *start, enum object_kind kind)
{
    pthread_mutex_lock(&lock);
    struct object *found = overlapping(start, 1);
    bool matches = found && found->start == start && found->kind == kind;
    if (matches) {
        tdelete(found, &objects, compare);
        free(found);
    }
    pthread_mutex_unlock(&lock);
    return matches;
}

struct range allocation_at(uint64_t address, size_t bytes)
{
    struct object object = object_find((void *)address, bytes);
    return (struct range){(uintptr_t)object.start, object.kind < STREAM ? object.size : 0};
}
