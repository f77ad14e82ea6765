/* For comparing Pumice's declarations with a vendor's. See tests/python/test_driver_tables.py. */
#pragma once

#include "backends/gpu/driver.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours " is not " #theirs)
#define SAME_MEMBER(our_type, ours, their_type, theirs) \
    SAME(offsetof(our_type, ours), offsetof(their_type, theirs))

/* Makes the compiler declare the vendor's function, and beside it ours_NAME, of our slot's type. */
#define DECLARE_BOTH(table, slot, name, theirs)         \
    __typeof__(*((struct table *)0)->slot) ours_##name; \
    void *both_##name[] = {(void *)ours_##name, (void *)(theirs)};
