/* A queue's error record, and how a kernel or a CPU thread writes to it.
 *
 * Many threads may find bad indices at once, and the first in the batch should be reported. But a
 * report is longer than any atomic, and a kernel may not wait on a lock. Each thread therefore
 * writes its report by an atomic maximum, in 16-bit pieces tagged with a priority that falls as the
 * position rises. Whatever the interleaving, every word ends up with its piece of the same report.
 *
 *     a word:   | kind: 2 bits | position, counted backwards: 46 | piece: 16 |
 *               |<------------------ priority ----------------->|             */
#pragma once

#include <stdint.h>

enum { REPORT_WORDS = 14, REPORT_PIECE_BITS = 16, REPORT_POSITION_BITS = 46 };

enum report_kind { REPORT_INDEX = 1, REPORT_OFFSET = 2, REPORT_COUNT = 3 }; /* the higher wins */

#define REPORT_LAST_POSITION ((INT64_C(1) << REPORT_POSITION_BITS) - 1)

struct report_sink {
    uint64_t *record; /* REPORT_WORDS in device memory; zero is clean */
    uint32_t *dirty;  /* in pinned memory, so that a wait can look without a copy */
};

/* Pieces 0 to 3 are the value, 4 to 7 the limit, 8 to 11 the address of the table's rows, by which
 * the host finds its name, and 12 and 13 its number. */
static inline __attribute__((always_inline)) void
report_about(struct report_sink sink, enum report_kind kind, int64_t position, int64_t value,
             int64_t limit, int table, const void *rows)
{
    uint64_t priority =
        (uint64_t)kind << REPORT_POSITION_BITS | (uint64_t)(REPORT_LAST_POSITION - position);
#if defined(__clang__)
#pragma nounroll
#endif
    for (int i = 0; i < REPORT_WORDS; i++) {
        uint64_t field = i < 4    ? (uint64_t)value
                         : i < 8  ? (uint64_t)limit
                         : i < 12 ? (uintptr_t)rows
                                  : (uint64_t)table;
        uint64_t word =
            priority << REPORT_PIECE_BITS | (uint16_t)(field >> i % 4 * REPORT_PIECE_BITS);
        uint64_t old = __atomic_load_n(&sink.record[i], __ATOMIC_RELAXED);
        do {
            if (old >> REPORT_PIECE_BITS >= priority)
                return; /* whoever wrote that writes the other words too */
        } while (!__atomic_compare_exchange_n(&sink.record[i], &old, word, 0, __ATOMIC_RELAXED,
                                              __ATOMIC_RELAXED));
    }
    __atomic_store_n(sink.dirty, 1, __ATOMIC_RELAXED);
}

/* The same, where no table is to be named. */
static inline __attribute__((always_inline)) void report(struct report_sink sink,
                                                         enum report_kind kind, int64_t position,
                                                         int64_t value, int64_t limit, int table)
{
    report_about(sink, kind, position, value, limit, table, (const void *)0);
}
