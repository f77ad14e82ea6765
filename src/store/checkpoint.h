/* What saving and loading a checkpoint share. docs/formats.md has the format. */
#pragma once

#include "base/util.h"
#include "io/safetensors.h"
#include "store/store.h"

#define VERSION_NOTE "pumice.version"
#define CHECKPOINT_VERSION "2"
#define PIECE_BYTES (8 * MIB) /* that go between a file and a table at a time */

enum { LONGEST_NAME = 1024 };

/* One of a table's tensors, as the file has it. */
struct part {
    const struct stored_tensor *tensor;
    char name[LONGEST_NAME + 32];
    struct array_form form;
};

/* The table's values are called by its name, and then `values_suffix`. */
static inline void describe_part(const struct stored_table *stored, int number,
                                 const char *values_suffix, struct part *part)
{
    const struct stored_tensor *tensor = part->tensor = &stored->tensors[number];
    const char *slot = tensor->slot.name;
    snprintf(part->name, sizeof part->name, "%s%s%s", stored->name, slot ? "." : "",
             slot ? slot : values_suffix);
    part->form = (struct array_form){tensor->slot.type, tensor->shape.rank, tensor->shape.sizes,
                                     slot ? 0 : stored->table.quantization, stored->table.columns};
}
