/* Telling, with no lock and no system call, that memory is the process's own and no driver's. */
#pragma once

#include <stdbool.h>

/* Whether it is in the main heap, in the program's variables, or on the calling thread's stack. A
 * driver maps what it hands out, so none of that lies there. False proves nothing. */
bool is_own_memory(const void *pointer);
