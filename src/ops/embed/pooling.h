/* Pooling a window's tables on a GPU. Those of one format form a class, and share a launch. */
#pragma once

#include "kernels/batch/fetch.h"
#include "ops/embed/plan.h"

struct table_class {
    uint8_t type, quantization;
    bool fetched;
    uint8_t values; /* a bit for each count of columns that a lane takes of some table */
};

enum { MOST_CLASSES = 16 }; /* seven formats, fetched or not */

struct pooling_plan {
    int count;
    struct table_class classes[MOST_CLASSES];
    uint8_t class_of[MOST_FEATURES], values_of[MOST_FEATURES];
};

void plan_pooling(const struct batch_plan *batch, struct pooling_plan *plan);

/* Appends to a public plan's reason how the rows are loaded. */
void explain_pooling(const struct pooling_plan *plan, pumice_plan *explained);

/* Enqueues the pooling. `fetched` says where the rows of the fetched tables are, if there are any.
 */
pumice_status pool_tables(const struct launcher *launcher, const struct batch_plan *batch,
                          const struct pooling_plan *plan, const fetch_args *fetched);
