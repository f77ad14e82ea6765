/* One table's description, as lookups, stores and the quantizer all check it. */
#pragma once

#include "base/status.h"
#include "pumice/embed.h"

/* Gives a table's type and stride their defaults. */
void fill_in_table(pumice_table *table);

/* Checks a table's type, quantization and columns. */
pumice_status check_table_format(const pumice_table *table);
pumice_status check_optimizer(pumice_optimizer optimizer);

/* Copies and checks a caller's table, and fills in its defaults. */
pumice_status import_table(const void *given, pumice_table *table);

/* Passes a status on. A failure gets the table's name, if a store has given it one, or else its
 * number. */
pumice_status about_table(const pumice_table *table, int64_t number, pumice_status status);

int64_t table_row_bytes(const pumice_table *table);
int64_t table_pitch(const pumice_table *table);

/* The widest access, up to 16 bytes, that divides every number in `bits`. */
static inline int widest_access_for(uint64_t bits)
{
    return 1 << __builtin_ctzll(bits | 16);
}
