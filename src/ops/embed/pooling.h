/* Pooling a window's tables. Those that one kernel can serve form a class, and share its launches.
 */
#pragma once

#include "kernels/batch/fetch.h"
#include "ops/embed/plan.h"

struct table_class {
    uint8_t type, quantization;
    uint8_t pooling; /* a sum stands for a mean too */
    uint8_t values;  /* of a GPU thread */
    enum __attribute__((packed)) {
        GENERAL, /* kernels/embed/portable.c */
        PLAIN,   /* kernels/embed/plain.c */
        FETCHED, /* portable.c, on rows that have been fetched */
    } form;
};

enum { MOST_CLASSES = 256 }; /* a format makes at most 20: four widths in five kernels */

struct pooling_plan {
    int count;
    struct table_class classes[MOST_CLASSES];
    uint8_t class_of[MOST_FEATURES];
};

void plan_pooling(const struct batch_plan *batch, struct pooling_plan *plan);

/* Appends to a public plan's reason how the rows are loaded. */
void explain_pooling(const struct pooling_plan *plan, pumice_plan *explained);

/* Enqueues the pooling. `fetched` says where the rows of the fetched tables are, if there are any.
 */
pumice_status pool_tables(const struct launcher *launcher, const struct batch_plan *batch,
                          const struct pooling_plan *plan, const fetch_args *fetched);
