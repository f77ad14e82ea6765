/* The names by which the command, Python and checkpoints know the values of some enums. Each list
 * goes by value, and NULL ends it. It is no part of the interface. */
#pragma once

#include <stddef.h>

static const char *const pooling_names[] = {"sum", "mean", "max", "none", NULL};
static const char *const placement_names[] = {"auto", "device", "host", NULL};
static const char *const quantization_names[] = {"none",     "int8_fused", "int4_fused",
                                                 "int8_tbe", "int4_tbe",   NULL};
