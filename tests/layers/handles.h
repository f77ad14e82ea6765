/* What the two halves of the vendors' stand-in share. */
#pragma once

#include <stdbool.h>

#define ALSO(name, function) __typeof__(function)(name) __attribute__((alias(#function)))

/* Every handle that the program creates is this one. */
extern struct handle {
    void *stream;
    int pointer_mode;
    bool size_query;
} the_handle;
