/* The names that an arena has been given, and the bytes that each has had live. */
#pragma once

#include "runtime/memory.h"

struct tally {
    uint64_t plan; /* the plan that `most` is about */
    int64_t live, most, peak;
};

struct account {
    const char *name;
    struct tally by_class[MEMORY_CLASSES];
};

struct ledger {
    struct account total;
    struct account **accounts; /* in the order of their opening */
    int count, room;
    void *by_name; /* a tree */
    uint64_t plan; /* the latest that was recorded */
};

/* Bytes that come to life before a step or, if negative, die before it. */
struct posting {
    int64_t step, bytes;
    struct account *account;
    pumice_memory_class memory_class;
};

/* The account of that name, or NULL. */
struct account *ledger_find(const struct ledger *ledger, const char *name);

/* Finds the account, or opens it. */
pumice_status ledger_open(struct ledger *ledger, const char *name, struct account **account);

/* Records a plan, given its postings in any order, which it changes. */
void ledger_record(struct ledger *ledger, struct posting *postings, int count);

/* The most that a tally had live in the latest plan, and in any. */
void ledger_read(const struct ledger *ledger, const struct tally *tally, uint64_t *bytes,
                 uint64_t *peak_bytes);

void ledger_close(struct ledger *ledger);
