/* Memory of Pumice's own, lent to array libraries through DLPack. */
#pragma once

#include <stdatomic.h>

#include "array.h"

/* What some memory belongs to. A library may let go of it on any thread, without the GIL. */
struct owner {
    atomic_int users;
    void (*destroy)(struct owner *owner);
};

void owner_release(struct owner *owner);

/* A Memory object, which becomes one more of the owner's users. `array` has no gaps. */
PyObject *memory_lend(struct owner *owner, struct dl_device device, const struct array *array);

/* The same for new memory on the queue's device. It fills in the array's `data`. */
PyObject *memory_allocate(pumice_queue *queue, struct dl_device device, struct array *array);
