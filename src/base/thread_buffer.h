/* Host memory for a call whose arguments are too many for the stack. */
#pragma once

#include <stddef.h>

/* The calling thread's buffer, with room for `bytes`, or NULL if there is no memory. It is valid
 * until the thread's next call of this. The thread keeps it until it ends, so that a call which is
 * repeated allocates only the first time. */
void *thread_buffer(size_t bytes);
