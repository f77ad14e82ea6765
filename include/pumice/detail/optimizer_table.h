/* The table of optimizers, which the kernels, the library and its bindings all read. Like
 * type_table.h, it is no part of the public interface, and is not installed.
 *
 * A row names the slots of an optimizer's state. The store allocates them, checkpoints save them,
 * and the backward pass checks them and hands them to kernels, all from the row alone. What an
 * optimizer computes is chosen by switches over pumice_optimizer with no `default`, so one that is
 * missing from this table, or from any of those, fails to compile. */
#pragma once

#include <pumice/detail/type_table.h>
#include <pumice/embed.h>

/* What a slot has one value for. */
enum slot_extent { PER_TABLE, PER_ROW, PER_ELEMENT };

/* An array of state beside a table, with no gaps. */
struct state_slot {
    const char *name; /* of its pointer in pumice_table, and of its tensor after the table's name */
    size_t offset;    /* of that pointer */
    pumice_type type;
    enum slot_extent extent;
};

/* clang-format off */
#define STATE_SLOT(member, type, extent) {#member, offsetof(pumice_table, member), type, extent}

/* A row gives the optimizer; its name in checkpoints and Python, which is also its GPU kernel's;
 * and its slots, which start as zeros. Those for each element come first, then the row's. A count of
 * steps is the last of MOST_SLOTS. */
#define OPTIMIZER_TABLE(ROW) \
    ROW(PUMICE_SGD,                  sgd,                  {0}) \
    ROW(PUMICE_ADAGRAD,              adagrad,              STATE_SLOT(optimizer_state, PUMICE_F32, PER_ELEMENT)) \
    ROW(PUMICE_ROWWISE_ADAGRAD,      rowwise_adagrad,      STATE_SLOT(optimizer_state, PUMICE_F32, PER_ROW)) \
    ROW(PUMICE_ADAM,                 adam,                 STATE_SLOT(exp_avg,         PUMICE_F32, PER_ELEMENT), \
                                                           STATE_SLOT(exp_avg_sq,      PUMICE_F32, PER_ELEMENT), \
                                                           STATE_SLOT(step,            PUMICE_I64, PER_TABLE)) \
    ROW(PUMICE_PARTIAL_ROWWISE_ADAM, partial_rowwise_adam, STATE_SLOT(exp_avg,         PUMICE_F32, PER_ELEMENT), \
                                                           STATE_SLOT(exp_avg_sq,      PUMICE_F32, PER_ROW), \
                                                           STATE_SLOT(step,            PUMICE_I64, PER_TABLE))
/* clang-format on */

enum { MOST_SLOTS = 3, MOST_ELEMENT_SLOTS = 2 }; /* in any row */

/* Stochastic rounding keeps this whatever the optimizer, and starts it from a seed. */
#define RANDOM_STATE_SLOT ((struct state_slot)STATE_SLOT(random_state, PUMICE_I64, PER_TABLE))

struct optimizer_info {
    const char *name;
    struct state_slot slots[MOST_SLOTS]; /* those past the last have no name */
};

#define OPTIMIZER_INFO_CASE(id, name, ...) \
    case id: return (struct optimizer_info){#name, {__VA_ARGS__}};

/* An optimizer's row. What names no optimizer has no name. */
static inline __attribute__((always_inline)) struct optimizer_info
optimizer_info(pumice_optimizer optimizer)
{
    switch (optimizer) {
        OPTIMIZER_TABLE(OPTIMIZER_INFO_CASE)
    case PUMICE_NO_OPTIMIZER: return (struct optimizer_info){"none"};
    }
    return (struct optimizer_info){0};
}

#define OPTIMIZER_ID(id, ...) id,

/* Runs the statement that follows once for each optimizer, in the table's order. */
#define FOR_EACH_OPTIMIZER(optimizer)                                                        \
    for (pumice_optimizer optimizer##_list[] = {OPTIMIZER_TABLE(OPTIMIZER_ID) 0},            \
                          *optimizer##_at = optimizer##_list, (optimizer) = *optimizer##_at; \
         optimizer; (optimizer) = *++optimizer##_at)

static inline __attribute__((always_inline)) int slot_count(pumice_optimizer optimizer)
{
    const struct optimizer_info info = optimizer_info(optimizer);
    int count = 0;
    while (count < MOST_SLOTS && info.slots[count].name)
        count++;
    return count;
}

static inline __attribute__((always_inline)) struct state_slot slot_of(pumice_optimizer optimizer,
                                                                       int number)
{
    return optimizer_info(optimizer).slots[number];
}

/* How many of an optimizer's slots have that extent. Only PER_ELEMENT has more than one. */
static inline __attribute__((always_inline)) int slots_with(pumice_optimizer optimizer,
                                                            enum slot_extent extent)
{
    const struct optimizer_info info = optimizer_info(optimizer);
    int count = 0;
    for (int slot = 0; slot < MOST_SLOTS; slot++)
        count += info.slots[slot].name && info.slots[slot].extent == extent;
    return count;
}

/* The member of a table that points to the slot's array. */
static inline void **slot_member(pumice_table *table, struct state_slot slot)
{
    return (void **)((char *)table + slot.offset);
}

static inline void *slot_data(const pumice_table *table, struct state_slot slot)
{
    return *(void *const *)((const char *)table + slot.offset);
}

/* A slot as a tensor. `sizes` past the rank are 1. */
struct slot_shape {
    int rank;
    int64_t sizes[2];
};

static inline struct slot_shape slot_shape(const pumice_table *table, struct state_slot slot)
{
    switch (slot.extent) {
    case PER_TABLE:   return (struct slot_shape){1, {1, 1}};
    case PER_ROW:     return (struct slot_shape){1, {table->rows, 1}};
    case PER_ELEMENT: return (struct slot_shape){2, {table->rows, table->columns}};
    }
    __builtin_unreachable();
}
