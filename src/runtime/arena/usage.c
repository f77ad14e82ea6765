#include "runtime/arena/usage.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

enum { MOST_NAMES = 1 << 20 };

static int by_name(const void *left, const void *right)
{
    const struct account *a = left, *b = right;
    return strcmp(a->name, b->name);
}

struct account *ledger_find(const struct ledger *ledger, const char *name)
{
    struct account **found = tfind(&(struct account){name}, &ledger->by_name, by_name);
    return found ? *found : NULL;
}

static pumice_status make_room(struct ledger *ledger)
{
    if (ledger->count < ledger->room)
        return PUMICE_OK;
    if (ledger->count == MOST_NAMES)
        return INVALID("an arena keeps the usage of at most %d names: reuse them", MOST_NAMES);
    int room = MAX(16, 2 * ledger->room);
    struct account **accounts = realloc(ledger->accounts, (size_t)room * sizeof(struct account *));
    if (!accounts)
        return OUT_OF_HOST_MEMORY();
    ledger->accounts = accounts;
    ledger->room = room;
    return PUMICE_OK;
}

pumice_status ledger_open(struct ledger *ledger, const char *name, struct account **account)
{
    if ((*account = ledger_find(ledger, name)))
        return PUMICE_OK;
    TRY(make_room(ledger));
    size_t name_bytes = strlen(name) + 1;
    struct account *opened = calloc(1, sizeof *opened + name_bytes);
    if (opened)
        opened->name = memcpy(opened + 1, name, name_bytes);
    if (!opened || !tsearch(opened, &ledger->by_name, by_name)) {
        free(opened);
        return OUT_OF_HOST_MEMORY();
    }
    *account = ledger->accounts[ledger->count++] = opened;
    return PUMICE_OK;
}

/* Before a step, deaths come first. */
static int by_time(const void *left, const void *right)
{
    const struct posting *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static void add(struct tally *tally, uint64_t plan, int64_t bytes)
{
    tally->live += bytes;
    tally->most = MAX(tally->plan == plan ? tally->most : 0, tally->live);
    tally->peak = MAX(tally->peak, tally->most);
    tally->plan = plan;
}

void ledger_record(struct ledger *ledger, struct posting *postings, int count)
{
    ledger->plan++;
    if (!count)
        return;
    qsort(postings, (size_t)count, sizeof *postings, by_time);
    for (const struct posting *posting = postings; posting < postings + count; posting++) {
        add(&posting->account->by_class[posting->memory_class], ledger->plan, posting->bytes);
        add(&ledger->total.by_class[posting->memory_class], ledger->plan, posting->bytes);
    }
}

void ledger_read(const struct ledger *ledger, const struct tally *tally, uint64_t *bytes,
                 uint64_t *peak_bytes)
{
    *bytes = tally->plan == ledger->plan ? (uint64_t)tally->most : 0;
    *peak_bytes = (uint64_t)tally->peak;
}

void ledger_close(struct ledger *ledger)
{
    tdestroy(ledger->by_name, free);
    free(ledger->accounts);
}
