/* A checked embedding call, on its way to kernels. */
#pragma once

#include "kernels/embed/args.h"
#include "pumice/embed.h"
#include "runtime/queue.h"

/* Checks a caller's parameters, tables included, and fills in their defaults. */
pumice_status embed_check(const pumice_embed_params *given, pumice_embed_params *params);

/* One of the tables of a call that has passed the check, with its defaults filled in. */
pumice_table embed_table(const pumice_embed_params *params, int64_t number);

/* The specification, as a CPU task. */
bag_task bag_task_reference;
