/* Telling in a few nanoseconds that a product's arrays are the host's, without asking a driver. */
#pragma once

#include "base/own_memory.h"

/* Set once a GPU backend has devices, whose drivers then answer for every pointer. */
extern atomic_bool gpus_are_open;

/* The slower tests, in device.c. */
bool look_for_host(const void *a, const void *b, const void *c);

/* False proves nothing. */
static inline bool are_surely_on_host(const void *a, const void *b, const void *c)
{
    return !gpus_are_open && ((is_in_main_heap(a) && is_in_main_heap(b) && is_in_main_heap(c)) ||
                              look_for_host(a, b, c));
}
