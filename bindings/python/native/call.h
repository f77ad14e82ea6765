/* One call from Python: it borrows its operands, finds its queue, and makes its result.
 *
 * What differs between array libraries is left to a `Library`, from pumice/_libraries.py. */
#pragma once

#include "array.h"

enum { MOST_HELD = 64 };

/* Starts as zeros but for its library, and ends in call_end. */
struct call {
    PyObject *library;
    const struct dl_exchange *exchange; /* the library's, or NULL */
    PyObject *first;                    /* the operand that has set the device */
    const char *first_name;
    struct dl_device device;
    pumice_queue *queue;
    bool capturing;
    pumice_plan plan;
    PyObject *held[MOST_HELD]; /* until the call ends */
    int held_count;
};

/* The first array that a call borrows chooses its device and its queue. A NULL `object`
 * passes on the exception that came with it. */
bool call_borrow(struct call *call, PyObject *object, const char *name, enum layout layout,
                 struct array *array);

/* Lets go of all but the first `count` things that the call holds. */
void call_let_go(struct call *call, int count);

/* Host memory that lasts until the call ends. */
void *call_scratch(struct call *call, size_t bytes);

/* For messages: an array's `dtype`, or failing that None. */
PyObject *call_dtype(struct call *call, PyObject *object);

/* Makes an array of that type, rank and shape, and fills in its `data`. The call holds it. */
PyObject *call_allocate(struct call *call, struct array *array);

/* Enqueues an operation. Under graph capture Pumice cannot allocate, but the library can. So then,
 * and only then, this first plans the operation and gives `params` a workspace from the library. */
#define CALL_ENQUEUE(call, operation, make_plan, params)                           \
    ((!(call)->capturing ||                                                        \
      (WITHOUT_GIL(make_plan((call)->queue, params, &(call)->plan)) &&             \
       call_workspace(call, &(params)->workspace, &(params)->workspace_bytes))) && \
     WITHOUT_GIL(operation((call)->queue, params)))
bool call_workspace(struct call *call, void **workspace, uint64_t *bytes);

/* Raises the bad data that the queue has met so far. On a GPU it does not wait for this call's. */
bool call_check(struct call *call);

/* Lets go of everything, and gives the result as the library's own array. NULL stays NULL. */
PyObject *call_end(struct call *call, PyObject *result);
