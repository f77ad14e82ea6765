/* Reading a `Lookup`, from pumice/_records.py, into the parameters of pumice_embed. */
#pragma once

#include "call.h"

/* Starts as zeros but for its call's library. */
struct lookup {
    struct call call;
    pumice_embed_params params;
    pumice_table table;  /* if there is only one */
    struct array output; /* only its rank and shape */
};

bool lookup_borrow(struct lookup *lookup, PyObject *given);

/* Borrows an operand that may be None, which gives an array without data. */
bool borrow_typed(struct call *call, PyObject *object, const char *name, type_test *takes,
                  enum layout layout, struct array *array);

bool borrow_table(struct call *call, PyObject *weight, type_test *takes, pumice_table *table);

/* The types of tables, outputs and gradients. */
bool is_real(pumice_type type);
