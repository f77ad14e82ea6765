/* A loop over values. On a GPU they are registers, so `count` is a constant and it is unrolled. */
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): `i` is being declared
#ifdef PUMICE_UNROLL
#define FOR_EACH(i, count) \
    PUMICE_UNROLL          \
    for (int i = 0; (i) < (count); (i)++)
#else
#define FOR_EACH(i, count) for (int64_t i = 0; (i) < (count); (i)++)
#endif
// NOLINTEND(bugprone-macro-parentheses)
