/* pumice._native.Store: a pumice_store, and the features that read its tables. */
#pragma once

#include "call.h"

/* Points the lookup at the features' tables, if the store is on the call's device. */
bool store_lend_tables(PyObject *store, struct call *call, pumice_embed_params *lookup);
