/* Elements whose type is known only at run time. For reference loops and checks, not for speed. */
#pragma once

#include "pumice/detail/names.h"
#include "pumice/detail/type_table.h"

/* "f16", "i64" and so on. */
const char *type_name(pumice_type type);

/* The type with that name, or PUMICE_DEFAULT_TYPE. */
pumice_type type_from_name(const char *name);

double element_get(const void *array, pumice_type type, int64_t i);

/* Stores `value`, rounded once, to nearest even. Types of 8 bits saturate. */
void element_set(void *array, pumice_type type, int64_t i, double value);
