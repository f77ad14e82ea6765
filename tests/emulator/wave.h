/* The state of a running kernel, which instructions work on. */
#pragma once

#include <setjmp.h>

#include "tests/emulator/device.h"
#include "tests/emulator/instruction.h"
#include "tests/emulator/launch.h"
#include "tests/emulator/support.h"

#pragma GCC visibility push(hidden)

enum { LANES = 64 };

struct counts {
    uint64_t waves, issued[CLASSES], lanes, loaded, stored, lds_bytes, conflicts;
};

struct launch {
    const struct device *chip;
    struct kernel *kernel;
    struct grid grid;
    uint32_t group[3]; /* the workgroup that is running */
    uint32_t lds_bytes, stack_bytes;
    int vgprs, agprs;
    uint8_t *lds;
    uint32_t *writers, *readers; /* of each byte of LDS, in strict mode: see addresses.c */
    uint32_t phase;              /* rises at every barrier and every new workgroup */
    struct range arguments, packet;
    struct range recent; /* the allocation that was touched last */
    struct counts counts;
    jmp_buf failure;
};

struct wave {
    _Alignas(64) uint32_t v[VGPRS][LANES];
    uint32_t s[SGPRS];
    uint64_t pc;
    int lanes, index;
    enum { RUNNING, AT_BARRIER, ENDED } state;
    struct launch *launch;
    const struct instruction *current;
    uint8_t *stack;
    uint32_t issued[QUEUES], arrived[QUEUES]; /* see waits.c */
    struct {
        uint32_t ticket;
        enum queue queue;
    } awaited[SGPRS + VGPRS];
};

/* Says what went wrong and where, and fails the launch. */
_Noreturn PRINTF(2) void fault(struct wave *w, const char *format, ...);

/* Appends the launch's line to $EMULATED_COUNTS. */
void write_counts(const struct launch *launch);

/* ---- Registers ---- */

static inline uint64_t read_scalar(const struct wave *w, const struct operand *o)
{
    if (o->kind != SCALAR)
        return o->value;
    return w->s[o->reg] | (o->count > 1 ? (uint64_t)w->s[o->reg + 1] << 32 : 0);
}

static inline void write_scalar(struct wave *w, const struct operand *o, uint64_t value)
{
    int reg = o->kind == SCALAR ? o->reg : DISCARD;
    w->s[reg] = (uint32_t)value;
    if (o->count > 1)
        w->s[reg + 1] = (uint32_t)(value >> 32);
}

/* EXEC or VCC, with a bit for each lane. */
static inline struct operand mask_register(int reg)
{
    return (struct operand){.kind = SCALAR, .reg = reg, .count = device()->wave / 32};
}

static inline uint64_t active_lanes(const struct wave *w)
{
    return w->s[EXEC] | (w->lanes == 64 ? (uint64_t)w->s[EXEC + 1] << 32 : 0);
}

/* The first active lane that is `from` or later, or LANES. */
static inline int next_active_lane(const struct wave *w, int from)
{
    uint64_t left = from < LANES ? active_lanes(w) >> from : 0;
    return left ? from + __builtin_ctzll(left) : LANES;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FOR_EACH_ACTIVE_LANE(lane, w) \
    for (int lane = next_active_lane(w, 0); lane < LANES; lane = next_active_lane(w, lane + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- Where the bytes at an address lie, once it has been checked (addresses.c) ---- */

uint8_t *in_global(struct wave *w, uint64_t address, unsigned bytes, bool writes);
/* `flag` is the value of a store of one byte, and else -1. */
uint8_t *in_lds(struct wave *w, uint32_t address, unsigned bytes, bool stores, int flag);
uint8_t *in_stack(struct wave *w, int lane, uint32_t address, unsigned bytes);

/* Adds an LDS instruction's bank conflicts to the counts, before it runs (banks.c). */
void count_conflicts(struct wave *w, const struct access *a, unsigned bytes);

/* ---- Outstanding loads (waits.c) ---- */

void expect(struct wave *w, enum queue queue, const struct operand *destination);
void check_arrived(struct wave *w, const struct instruction *in);

#pragma GCC visibility pop
