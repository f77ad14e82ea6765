#include "base/thread_buffer.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

struct buffer {
    size_t bytes;
    max_align_t data[];
};

static pthread_key_t key;
static bool has_key;

static void create_key(void)
{
    has_key = pthread_key_create(&key, free) == 0;
}

void *thread_buffer(size_t bytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    if (!has_key)
        return NULL;
    struct buffer *buffer = pthread_getspecific(key);
    if (buffer && buffer->bytes >= bytes)
        return buffer->data;
    struct buffer *larger = malloc(sizeof *larger + bytes);
    if (!larger || pthread_setspecific(key, larger) != 0) {
        free(larger);
        return NULL;
    }
    free(buffer);
    larger->bytes = bytes;
    return larger->data;
}
